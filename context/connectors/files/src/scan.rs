//! Holds a listing against the known files: which have stayed, moved or gone, and which are strangers.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Instant, SystemTime};

use foldhash::{HashMap, HashSet};
use microbeat_dstream::{NoticeKind, SourceContext, Time};
use microbeat_formats::Framing;

use crate::cursor::{Cursor, CursorState};
use crate::file_id::FileId;
use crate::io::{failed_to, is_unreadable};
use crate::known_files::KnownFiles;
use crate::listing::{self, Leftovers, ListedFile, OldDirs};
use crate::olddir;
use crate::pattern::{Pattern, is_ignored};
use crate::rotation::earlier_names;
use crate::stat::Stat;
use crate::stranger::open_inode;
use crate::tracked::TrackedFile;

/// One scan names at most so many files that are gone.
const MAX_NOTICES: usize = 20;

pub(crate) struct Scan<'a> {
    pub(crate) files: &'a mut KnownFiles,
    pub(crate) pattern: &'a Pattern,
    pub(crate) framing: Framing,
    pub(crate) context: &'a SourceContext,
    /// A file that is open is left as it is until its turn is over.
    pub(crate) is_open: &'a dyn Fn(FileId) -> bool,
    pub(crate) vacated: &'a mut Vacated,
    pub(crate) olddirs: &'a mut OldDirs,
    /// Whether the last scan was long ago, or in another run.
    pub(crate) is_after_pause: bool,
    /// Counts the listings of this run, from 1.
    pub(crate) number: u64,
}

/// The names that files have left lately. Unknown rotations of those were made since the last look.
#[derive(Default)]
pub(crate) struct Vacated {
    pub(crate) names: HashMap<OsString, VacatedName>,
    /// Whether one was added since the last scan began.
    pub(crate) is_fresh: bool,
}

#[derive(Default)]
pub(crate) struct VacatedName {
    /// Whether a file there was seen to grow, as the next one then will.
    pub(crate) has_grown: bool,
    /// The earliest of those files' times.
    pub(crate) first_modified: Option<Time>,
}

impl Vacated {
    /// Call it before the file's name changes.
    pub(crate) fn note(&mut self, cursor: &mut Cursor) {
        self.is_fresh = true;
        if cursor.knows_rotations && cursor.state != CursorState::PassedOver {
            cursor.has_just_left = true;
            for name in cursor.log.iter().chain([&cursor.name]) {
                let vacated = self.names.entry(name.clone()).or_default();
                vacated.has_grown |= cursor.has_grown;
                vacated.first_modified =
                    vacated.first_modified.into_iter().chain(cursor.first_modified).min();
            }
        }
    }

    /// After a scan in which nothing has moved, drops the names that are no longer `in_question`.
    pub(crate) fn settle(&mut self, files: &mut KnownFiles, in_question: impl Fn(&OsStr) -> bool) {
        if self.is_fresh || self.names.is_empty() {
            return;
        }
        self.names.retain(|name, _| in_question(name));
        let mut settled = Vec::new();
        for (id, TrackedFile { cursor, .. }) in files.iter() {
            let mut names = cursor.log.iter().chain([&cursor.name]);
            if cursor.has_just_left && !names.any(|name| self.names.contains_key(name)) {
                settled.push(id);
            }
        }
        for id in settled {
            files.edit(id).cursor.has_just_left = false;
        }
    }
}

pub(crate) struct Listed {
    /// The files that no cursor is known for.
    pub(crate) strangers: Vec<ListedFile>,
    pub(crate) leftovers: Leftovers,
}

impl Scan<'_> {
    /// Brings the known files up to date.
    pub(crate) fn list(&mut self) -> io::Result<Listed> {
        let present = self.files.iter().filter(|(_, tracked)| !tracked.is_gone());
        let followed: HashSet<u64> = present.map(|(_, tracked)| tracked.inode.number).collect();
        let mut elsewhere = Vec::new();
        let is_followed = |inode| followed.contains(&inode);
        let listed = listing::list(self.pattern, self.olddirs, &is_followed, &mut |listed| {
            if !find_in_place(self.files, &listed, self.number) {
                elsewhere.push(listed);
            }
        });
        let leftovers = match listed {
            // Once the job runs, a root that is away is no different from an empty one.
            Err(error) if error.kind() == ErrorKind::NotFound && self.number > 1 => {
                Leftovers::default()
            }
            listed => listed?,
        };

        let logs = self.files.iter().map(|(_, tracked)| tracked.cursor.log_name());
        olddir::match_with_logs(&mut elsewhere, logs);
        // Of several names for one file, one that matches is the file's.
        elsewhere.sort_by_key(|listed| !listed.matches);
        let mut strangers = Vec::new();
        let mut inodes = HashSet::default();
        for listed in elsewhere {
            if inodes.insert(listed.stat.inode) && !self.follow_rename(&listed)? {
                strangers.push(listed);
            }
        }
        self.detach_missing();
        Ok(Listed { strangers, leftovers })
    }

    /// Says whether the file is known under another name.
    fn follow_rename(&mut self, listed: &ListedFile) -> io::Result<bool> {
        let inode = listed.stat.inode;
        let Some(id) = self.files.at_inode(inode) else { return Ok(false) };
        let tracked = &self.files[id];
        if tracked.last_scan == self.number {
            return Ok(true);
        }
        if listed.matches && tracked.cursor.state == CursorState::PassedOver {
            self.files.forget(id);
            return Ok(false);
        }
        // It may have been truncated before it was renamed, or its inode may have gone to a new file.
        if !(self.is_open)(id) && !self.still_fits(id, &listed.name)? {
            self.files.get_mut(id).held = None;
            return Ok(false);
        }
        self.move_file(id, listed);
        Ok(true)
    }

    /// Whether the file at `name` begins with what was read of `id`. It does for all we know if it
    /// cannot be opened.
    pub(crate) fn still_fits(&self, id: FileId, name: &Path) -> io::Result<bool> {
        let tracked = &self.files[id];
        let path = self.pattern.root.join(name);
        let fits = open_inode(&path, tracked.inode).and_then(|file| match file {
            Some(file) => tracked.cursor.fits(&file),
            None => Ok(true),
        });
        match fits {
            Err(error) if is_unreadable(&error) => Ok(true),
            fits => fits.map_err(failed_to("read", &path)),
        }
    }

    /// Notes that the file is now the one that is `listed`.
    pub(crate) fn move_file(&mut self, id: FileId, listed: &ListedFile) {
        let tracked = self.files.edit(id);
        if tracked.cursor.name != listed.name.as_os_str() {
            self.vacated.note(&mut tracked.cursor);
            // logrotate's `renamecopy` goes by way of a name that ends in `.tmp`.
            let is_rotated = is_among(&tracked.cursor.name, &listed.earlier_names())
                || listed.name.file_name().is_some_and(is_ignored);
            if is_rotated && tracked.cursor.log.is_none() {
                tracked.cursor.log = Some(tracked.cursor.name.clone());
            }
        }
        self.files.relocate(id, listed.name.clone().into(), listed.stat.inode);
        let tracked = self.files.get_mut(id);
        tracked.last_scan = self.number;
        tracked.observe(&listed.stat);
    }

    /// A file that is in no listing is read on for as long as it is held and may grow.
    fn detach_missing(&mut self) {
        let is_missing =
            |tracked: &TrackedFile| !tracked.is_gone() && tracked.last_scan != self.number;
        let missing = self.files.iter().filter(|(_, tracked)| is_missing(tracked));
        for id in Vec::from_iter(missing.map(|(id, _)| id)) {
            let tracked = self.files.edit(id);
            if tracked.detached_at.is_none() {
                tracked.detached_at = Some(Instant::now());
                self.vacated.note(&mut tracked.cursor);
                // Where files are simply deleted after reading, a search for each would be a waste.
                if tracked.cursor.has_grown || self.is_after_pause {
                    tracked.seek_rotation();
                }
            }
            match tracked.held.as_ref().map(|file| file.metadata()) {
                Some(Ok(metadata)) => tracked.observe(&Stat::of(&metadata)),
                _ => tracked.held = None,
            }
        }
    }

    /// Gives up the detached files that have no more to give. Call it once strangers have had the
    /// chance to continue them.
    pub(crate) fn release_detached(&mut self) {
        let mut released = Vec::new();
        for (id, tracked) in self.files.iter() {
            let is_over =
                tracked.held.is_none() || (tracked.unread_bytes() == 0 && tracked.is_forsaken());
            if tracked.detached_at.is_some() && is_over && !(self.is_open)(id) {
                released.push(id);
            }
        }
        let now = Time::from(SystemTime::now());
        let mut named = 0;
        for id in released {
            let tracked = &self.files[id];
            let unread = tracked.unread_bytes();
            if tracked.cursor.state != CursorState::PassedOver
                && (unread > 0 || named < MAX_NOTICES)
            {
                let path = self.pattern.root.join(&tracked.cursor.name);
                let loss = match unread {
                    0 => "after all that was seen of it was read".to_owned(),
                    unread => format!("with {unread} bytes unread"),
                };
                let message = format!("the file that was {} is gone, {loss}", path.display());
                self.context.notify(NoticeKind::FileVanished, message);
                named += 1;
            }
            self.files.mark_gone(id, now);
        }
    }

    /// Gives the files of a checkpoint of format 1 what a new file gets, once their rotations are known.
    pub(crate) fn complete_old_cursors(&mut self) {
        let old = self.files.iter().filter(|(_, tracked)| !tracked.cursor.knows_rotations);
        let old = Vec::from_iter(old.map(|(id, _)| id));
        if old.is_empty() {
            return;
        }
        let names: HashSet<OsString> =
            self.files.iter().map(|(_, tracked)| tracked.cursor.name.clone()).collect();
        for id in old {
            let TrackedFile { cursor, modified, .. } = self.files.edit(id);
            cursor.knows_rotations = true;
            cursor.first_modified = Some(*modified);
            let mut earlier = earlier_names(cursor.name.as_ref()).into_iter().map(OsString::from);
            cursor.log = cursor.log.take().or(earlier.rfind(|name| names.contains(name)));
        }
    }
}

/// Says whether the file is known, under that name and that inode.
fn find_in_place(files: &mut KnownFiles, listed: &ListedFile, scan: u64) -> bool {
    let inode = listed.stat.inode;
    let Some(id) = files.at_inode(inode) else { return false };
    let tracked = files.get_mut(id);
    let has_become_input = listed.matches && tracked.cursor.state == CursorState::PassedOver;
    if tracked.cursor.name != listed.name.as_os_str() || has_become_input {
        return false;
    }
    tracked.last_scan = scan;
    tracked.detached_at = None;
    tracked.observe(&listed.stat);
    if tracked.inode != inode {
        files.complete_inode(id, inode);
    }
    true
}

/// Gives up a file that no longer begins with what was read. What it holds now is a stranger.
pub(crate) fn supersede(
    files: &mut KnownFiles,
    id: FileId,
    vacated: &mut Vacated,
    pattern: &Pattern,
    context: &SourceContext,
) {
    let tracked = files.edit(id);
    if tracked.cursor.state != CursorState::PassedOver {
        let path = pattern.root.join(&tracked.cursor.name);
        let message = format!("{} was truncated or rewritten", path.display());
        context.notify(NoticeKind::FileTruncated, message);
    }
    vacated.note(&mut tracked.cursor);
    files.mark_gone(id, Time::from(SystemTime::now()));
}

pub(crate) fn is_among(name: &OsStr, names: &[impl AsRef<OsStr>]) -> bool {
    names.iter().any(|other| other.as_ref() == name)
}
