//! Walks the folders of a pattern, for its files and their rotations.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::io::{failed_to, is_unreadable, none_if};
use crate::own::OwnPlaces;
use crate::pattern::{Levels, Pattern, Place, is_ignored};
use crate::rotation::earlier_names;
use crate::stat::Stat;

/// The folder of each log's rotations if that is not its own, by the log's name.
pub(crate) type OldDirs = HashMap<OsString, PathBuf>;

pub(crate) struct ListedFile {
    /// Its path from the root. A rotation that is far from there has its whole path.
    pub(crate) name: PathBuf,
    pub(crate) stat: Stat,
    /// If this is false, the file is listed only for its inode or because it may be a rotation.
    pub(crate) matches: bool,
    /// The name of a log in another folder that it may be a rotation of.
    pub(crate) distant_log: Option<PathBuf>,
}

/// What a listing has met besides files.
#[derive(Default)]
pub(crate) struct Leftovers {
    /// Folders that lie among the input, and are not part of it.
    pub(crate) other_folders: Vec<PathBuf>,
    pub(crate) unreadable: Vec<(PathBuf, io::Error)>,
}

/// Visits the files that match, those that are named like their rotations, and any beside them whose
/// inode is followed. A folder that is missing is empty, unless it is the root. What the job itself
/// writes is passed over.
pub(crate) fn list(
    pattern: &Pattern,
    olddirs: &OldDirs,
    is_followed: &dyn Fn(u64) -> bool,
    visit: &mut dyn FnMut(ListedFile),
) -> io::Result<Leftovers> {
    let levels =
        pattern.levels.clone().map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?;
    let own = OwnPlaces::locate(&pattern.own_files);
    if own.has_target(&pattern.root, true) {
        return Ok(Leftovers::default());
    }
    let mut walk = Walk {
        own,
        root: &pattern.root,
        levels: &levels,
        is_followed,
        visit,
        distant_logs: BTreeMap::new(),
        leftovers: Leftovers::default(),
    };
    walk.folder(Path::new(""), &levels.root())?;
    for (log, olddir) in olddirs {
        let log = PathBuf::from(log);
        let name = log.file_name().unwrap_or_default().to_owned();
        walk.distant_logs.entry(olddir.clone()).or_default().insert(name, log);
    }
    for (folder, logs) in std::mem::take(&mut walk.distant_logs) {
        let listed = walk.rotations_in(&folder, &logs);
        // The folder is no input itself, so it need not be readable.
        if !listed.as_ref().is_err_and(is_unreadable) {
            none_if(ErrorKind::NotFound, listed)
                .map_err(failed_to("read the directory", &folder))?;
        }
    }
    Ok(walk.leftovers)
}

struct Walk<'a> {
    own: OwnPlaces<'a>,
    root: &'a Path,
    levels: &'a Levels,
    is_followed: &'a dyn Fn(u64) -> bool,
    visit: &'a mut dyn FnMut(ListedFile),
    /// The logs that are rotated elsewhere, by that folder and the name that they have there.
    distant_logs: BTreeMap<PathBuf, HashMap<OsString, PathBuf>>,
    leftovers: Leftovers,
}

impl Walk<'_> {
    fn folder(&mut self, relative: &Path, place: &Place) -> io::Result<()> {
        let is_root = relative.as_os_str().is_empty();
        let folder = if is_root { self.root.to_owned() } else { self.root.join(relative) };
        let failed = failed_to("read the directory", &folder);
        for entry in fs::read_dir(&folder).map_err(&failed)? {
            let entry = entry.map_err(&failed)?;
            match self.entry(&entry, relative, place) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if is_unreadable(&error) => {
                    self.leftovers.unreadable.push((relative.join(entry.file_name()), error));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn entry(&mut self, entry: &DirEntry, folder: &Path, place: &Place) -> io::Result<()> {
        let name = entry.file_name();
        let kind = entry.file_type()?;
        let matches = self.levels.takes_file(place, &name);
        let inside = if kind.is_file() {
            Place::new()
        } else {
            self.levels.enter(place, &name, kind.is_symlink())
        };
        let is_rotation = || {
            let mut names = earlier_names(name.as_ref()).into_iter();
            names.any(|earlier| self.levels.takes_file(place, earlier.as_os_str()))
        };
        if !matches && inside.is_empty() && !(self.is_followed)(entry.ino()) && !is_rotation() {
            return Ok(());
        }

        let metadata =
            if kind.is_symlink() { fs::metadata(entry.path()) } else { entry.metadata() };
        let metadata = metadata.map_err(|error| failed_to("examine", &entry.path())(error))?;
        let is_own = if kind.is_symlink() {
            self.own.has_target(&entry.path(), metadata.is_dir())
        } else {
            self.own.has_entry(|| self.root.join(folder), &name, metadata.is_dir())
        };
        if is_own {
            return Ok(());
        }
        if metadata.is_file() {
            if kind.is_symlink() && matches {
                self.note_link(&entry.path(), folder.join(&name));
            }
            (self.visit)(ListedFile {
                name: folder.join(name),
                stat: Stat::of(&metadata),
                matches,
                distant_log: None,
            });
        } else if metadata.is_dir() && !inside.is_empty() {
            self.folder(&folder.join(name), &inside)?;
        } else if metadata.is_dir()
            && self.levels.takes_every_file(place)
            && !is_ignored(&name)
            && !self.own.explains_folder(&entry.path(), &metadata)
        {
            self.leftovers.other_folders.push(folder.join(name));
        }
        Ok(())
    }

    /// A log that is read through a link is rotated where it really is.
    fn note_link(&mut self, path: &Path, name: PathBuf) {
        if let Ok(target) = fs::canonicalize(path)
            && let Some(folder) = target.parent()
            && let Some(target_name) = target.file_name()
        {
            let logs = self.distant_logs.entry(folder.to_owned()).or_default();
            logs.insert(target_name.to_owned(), name);
        }
    }

    fn rotations_in(&mut self, folder: &Path, logs: &HashMap<OsString, PathBuf>) -> io::Result<()> {
        for entry in fs::read_dir(self.root.join(folder))? {
            let entry = entry?;
            let earlier = earlier_names(entry.file_name().as_ref());
            if let Some(log) = earlier.iter().find_map(|name| logs.get(name.as_os_str()))
                && let Some(metadata) = none_if(ErrorKind::NotFound, entry.metadata())?
                && metadata.is_file()
            {
                (self.visit)(ListedFile {
                    name: folder.join(entry.file_name()),
                    stat: Stat::of(&metadata),
                    matches: false,
                    distant_log: Some(log.clone()),
                });
            }
        }
        Ok(())
    }
}

impl ListedFile {
    /// The names that it may be a rotation of, the nearest first.
    pub(crate) fn earlier_names(&self) -> Vec<PathBuf> {
        let mut names = earlier_names(&self.name);
        names.extend(self.distant_log.clone());
        names
    }
}
