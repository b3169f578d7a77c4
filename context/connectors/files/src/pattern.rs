//! Which files a path or a glob pattern stands for.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use microbeat_dstream::OwnFiles;

#[derive(Clone)]
pub(crate) struct Pattern {
    given: PathBuf,
    /// The directory that names are relative to.
    pub(crate) root: PathBuf,
    /// An invalid glob fails the first listing.
    pub(crate) levels: Result<Arc<Levels>, globset::Error>,
    /// Where the program says that logs are rotated into, from each log's folder.
    pub(crate) olddir: Option<PathBuf>,
    /// What the job itself writes, which is never input. It is known once the source has started.
    pub(crate) own_files: Vec<OwnFiles>,
}

/// The steps from the root to a file. The last two are those of any directory that the pattern names.
pub(crate) struct Levels(Vec<Level>);

enum Level {
    Glob(GlobMatcher),
    /// Any number of folders.
    AnyDepth,
    /// Any number of `key=value` folders.
    Partitions,
    AnyFile,
}

/// The levels that the entries of one folder are held against.
pub(crate) type Place = Vec<usize>;

impl Pattern {
    pub(crate) fn new(given: PathBuf) -> Self {
        let root = given.ancestors().find(|path| can_be_root(path)).unwrap_or(Path::new(""));
        let below_root = given.strip_prefix(root).unwrap_or(&given);
        let levels = Levels::new(below_root, given.is_file()).map(Arc::new);
        let root = if is_empty(root) && !is_empty(&given) { ".".into() } else { root.to_owned() };
        Self { given, root, levels, olddir: None, own_files: Vec::new() }
    }
}

impl Levels {
    fn new(glob: &Path, is_literal: bool) -> Result<Self, globset::Error> {
        let mut levels = Vec::new();
        for part in glob {
            let text = part.to_string_lossy();
            if text == "**" && !is_literal {
                levels.push(Level::AnyDepth);
                continue;
            }
            let glob = if is_literal { globset::escape(&text) } else { text.into_owned() };
            let glob = GlobBuilder::new(&glob).empty_alternates(true).build()?;
            levels.push(Level::Glob(glob.compile_matcher()));
        }
        levels.extend([Level::Partitions, Level::AnyFile]);
        Ok(Self(levels))
    }

    pub(crate) fn root(&self) -> Place {
        let mut place = Place::new();
        self.reach(0, &mut place);
        place
    }

    pub(crate) fn takes_file(&self, place: &Place, name: &OsStr) -> bool {
        !is_ignored(name)
            && place.iter().any(|&index| match &self.0[index] {
                Level::Glob(glob) => index + 3 == self.0.len() && glob.is_match(name),
                Level::AnyFile => true,
                Level::AnyDepth | Level::Partitions => false,
            })
    }

    /// Whether all files of the folder are input, so that a user may expect its folders to be too.
    pub(crate) fn takes_every_file(&self, place: &Place) -> bool {
        place.contains(&(self.0.len() - 1))
    }

    /// The place inside a folder, which is empty if that has no input. `**` follows no link, since
    /// that could lead in a circle.
    pub(crate) fn enter(&self, place: &Place, name: &OsStr, is_link: bool) -> Place {
        let mut inside = Place::new();
        if is_ignored(name) {
            return inside;
        }
        for &index in place {
            match &self.0[index] {
                Level::Glob(glob) if glob.is_match(name) => self.reach(index + 1, &mut inside),
                Level::AnyDepth if !is_link => self.reach(index, &mut inside),
                Level::Partitions if name.as_encoded_bytes().contains(&b'=') => {
                    self.reach(index, &mut inside);
                }
                _ => {}
            }
        }
        inside
    }

    /// Adds a level, and those that follow it if it can stand for no folder at all.
    fn reach(&self, index: usize, place: &mut Place) {
        if !place.contains(&index) {
            place.push(index);
            if matches!(self.0[index], Level::AnyDepth | Level::Partitions) {
                self.reach(index + 1, place);
            }
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given.display().fmt(f)
    }
}

fn is_empty(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

fn can_be_root(path: &Path) -> bool {
    // A directory that exists is meant literally, whatever its name.
    if path.is_dir() {
        return true;
    }
    let is_glob = path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte));
    !is_glob && !path.is_file()
}

pub(crate) fn is_ignored(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b".")
        || name.starts_with(b"_")
        || name.ends_with(b".tmp")
        || name.ends_with(b"._COPYING_")
}
