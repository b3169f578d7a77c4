//! Decides what each stranger is: the continuation of an earlier file, a new file, or no input.
//!
//! A file continues an earlier one if it begins with what was read of that one, has its name or a
//! rotated form of it, and the earlier one has vanished, shrunk or been replaced. All other files
//! count, however equal they are.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use microbeat_dstream::Time;

use crate::cursor::{Cursor, CursorState};
use crate::file_id::FileId;
use crate::fingerprint::Fingerprint;
use crate::io::{failed_to, is_unreadable};
use crate::listing::{Leftovers, ListedFile};
use crate::olddir::folder_of;
use crate::pattern::is_ignored;
use crate::pursuit::find_olddirs;
use crate::scan::{Scan, is_among, supersede};
use crate::stranger::{Likeness, Stranger, open_inode};
use crate::tracked::TrackedFile;
use crate::undecided::Undecided;

/// Of the files that have had one name and are gone, only so many are remembered.
const MAX_NAMESAKES: usize = 16;

/// A stranger, and the names of the files that it may continue or be a copy of.
struct Claimant {
    listed: ListedFile,
    earlier_names: Vec<PathBuf>,
    /// The earlier files that it is a part of, as far as can be told.
    shorter_than: Vec<FileId>,
    /// Whether anything in it was held against those. An empty file is a part of any.
    has_content: bool,
}

enum Verdict {
    Wait,
    New,
    PassOver,
    /// It is a copy of this log, and was made before the last lines that were read there.
    EarlyCopyOf(FileId),
}

struct Succession<'a, 'scan> {
    scan: &'a mut Scan<'scan>,
    /// The known files by their names and their logs' names, for the names that claimants have.
    by_name: HashMap<OsString, Vec<FileId>>,
    before: Undecided,
    undecided: Undecided,
}

/// Lists the files, and gives a cursor to each stranger that need not wait.
pub(crate) fn scan(scan: &mut Scan<'_>, undecided: &mut Undecided) -> io::Result<Leftovers> {
    let mut doubts = Vec::new();
    loop {
        let mut listed = scan.list()?;
        let mut claimants =
            Vec::from_iter(add_unrelated(scan, listed.strangers).into_iter().map(|listed| {
                Claimant {
                    earlier_names: listed.earlier_names(),
                    listed,
                    shorter_than: Vec::new(),
                    has_content: false,
                }
            }));
        // A log comes before its rotations, and those before their compressed forms.
        claimants.sort_by_key(|claimant| {
            (claimant.listed.distant_log.is_some(), claimant.listed.name.as_os_str().len())
        });
        let mut succession = Succession::new(scan, &claimants);
        if succession.supersede_rewritten()? {
            scan.number += 1;
            continue;
        }
        succession.before = std::mem::take(undecided);
        let mut unclaimed = Vec::new();
        for mut claimant in claimants {
            if !succession.try_to_continue(&mut claimant)? {
                unclaimed.push(claimant);
            }
        }
        for claimant in unclaimed {
            succession.decide(claimant)?;
        }
        succession.forget_oldest_namesakes();
        *undecided = succession.undecided;
        let findings = find_olddirs(scan);
        doubts.extend(findings.doubts);
        if !findings.has_new_olddir {
            listed.leftovers.unreadable.extend(doubts);
            return Ok(listed.leftovers);
        }
        scan.number += 1;
    }
}

/// Most strangers are new files with no relative, and need no more than a cursor. Returns the others.
fn add_unrelated(scan: &mut Scan<'_>, strangers: Vec<ListedFile>) -> Vec<ListedFile> {
    let mut others = Vec::new();
    if strangers.is_empty() {
        return others;
    }
    // Hashes take less room than names, and one that collides only costs a closer look.
    let hasher = RandomState::default();
    let mut known = HashSet::from_iter(scan.vacated.names.keys().map(|name| hasher.hash_one(name)));
    for (_, TrackedFile { cursor, .. }) in scan.files.iter() {
        known.extend(cursor.log.iter().chain([&cursor.name]).map(|name| hasher.hash_one(name)));
    }
    let hash = |name: &PathBuf| hasher.hash_one(name.as_os_str());
    let new = HashSet::from_iter(strangers.iter().map(|listed| hash(&listed.name)));
    for listed in strangers {
        let is_taken = |name: &PathBuf| known.contains(&hash(name)) || new.contains(&hash(name));
        if !listed.matches
            || known.contains(&hash(&listed.name))
            || listed.earlier_names().iter().any(is_taken)
        {
            others.push(listed);
        } else {
            let id = scan.files.add(Cursor::new(listed.name.into(), None), &listed.stat);
            scan.files.get_mut(id).last_scan = scan.number;
        }
    }
    others
}

impl<'a, 'scan> Succession<'a, 'scan> {
    fn new(scan: &'a mut Scan<'scan>, claimants: &[Claimant]) -> Self {
        let mut by_name = HashMap::<OsString, Vec<FileId>>::default();
        for claimant in claimants {
            for name in claimant.earlier_names.iter().chain([&claimant.listed.name]) {
                by_name.entry(name.clone().into()).or_default();
            }
        }
        if !by_name.is_empty() {
            for (id, tracked) in scan.files.iter() {
                for name in tracked.cursor.log.iter().chain([&tracked.cursor.name]) {
                    if let Some(ids) = by_name.get_mut(name) {
                        ids.push(id);
                    }
                }
            }
        }
        Self { scan, by_name, before: Undecided::default(), undecided: Undecided::default() }
    }

    /// Says whether any of the claimants' relatives has been truncated, which makes a stranger too.
    fn supersede_rewritten(&mut self) -> io::Result<bool> {
        let scan = &mut *self.scan;
        let mut has_found_any = false;
        for &id in self.by_name.values().flatten() {
            let Some(tracked) = scan.files.get(id) else { continue };
            if tracked.is_listed()
                && !tracked.is_examined
                && !(scan.is_open)(id)
                && !scan.still_fits(id, tracked.cursor.name.as_ref())?
            {
                supersede(scan.files, id, scan.vacated, scan.pattern, scan.context);
                has_found_any = true;
            }
        }
        Ok(has_found_any)
    }

    /// The known files whose name, or whose log's name, the claimant has or has a rotated form of.
    fn relatives(&self, claimant: &Claimant) -> Vec<FileId> {
        let Claimant { listed, earlier_names, .. } = claimant;
        let mut relatives = Vec::new();
        for name in earlier_names.iter().chain([&listed.name]) {
            for &id in &self.by_name[name.as_os_str()] {
                let Some(tracked) = self.scan.files.get(id) else { continue };
                let cursor = &tracked.cursor;
                let is_related = cursor.name == listed.name.as_os_str()
                    || is_among(&cursor.name, earlier_names)
                    || cursor.log.as_ref().is_some_and(|log| is_among(log, earlier_names));
                let is_outside = listed.matches && cursor.state == CursorState::PassedOver;
                if is_related && !is_outside && !relatives.contains(&id) {
                    relatives.push(id);
                }
            }
        }
        relatives
    }

    /// Whether a file must be read further before anything can be held against what was read of it.
    fn is_busy(&self, id: FileId) -> io::Result<bool> {
        let tracked = &self.scan.files[id];
        let is_open = (self.scan.is_open)(id);
        if tracked.is_listed() {
            return Ok(is_open && !self.scan.still_fits(id, tracked.cursor.name.as_ref())?);
        }
        Ok(is_open || (tracked.held.is_some() && tracked.has_input()))
    }

    /// Gives `None` if it has moved on or cannot be read. Its first turn then finds that out.
    fn open(&self, listed: &ListedFile) -> io::Result<Option<Stranger>> {
        let root = &self.scan.pattern.root;
        match Stranger::open(root, listed, self.scan.framing) {
            Err(error) if is_unreadable(&error) => Ok(None),
            opened => opened.map_err(failed_to("read", &root.join(&listed.name))),
        }
    }

    /// Says whether the claimant is dealt with for this scan.
    fn try_to_continue(&mut self, claimant: &mut Claimant) -> io::Result<bool> {
        let mut relatives = self.relatives(claimant);
        if !self.before.has(&claimant.listed.name) {
            self.note_replaced(&claimant.listed, &relatives);
        }
        for &id in &relatives {
            if self.is_busy(id)? {
                self.wait(&claimant.listed);
                return Ok(true);
            }
        }
        relatives.retain(|&id| !self.scan.files[id].is_listed());
        if relatives.is_empty() {
            return Ok(false);
        }
        let Some(stranger) = self.open(&claimant.listed)? else { return Ok(false) };
        claimant.has_content = stranger.has_content();
        relatives.sort_by_key(|&id| Reverse(self.scan.files[id].cursor.covered));
        for id in relatives {
            let tracked = &self.scan.files[id];
            let read = match &tracked.held {
                _ if tracked.cursor.covered > 0 => tracked.cursor.fingerprint(),
                // All that it has is part of a line, which must not be taken from both files.
                Some(held) if tracked.size > 0 => Fingerprint::of(held, tracked.size)?,
                _ => continue,
            };
            match stranger.compare(read, &tracked.cursor.head)? {
                Likeness::Differs => {}
                Likeness::Continues if !tracked.cursor.fits(&stranger.file)? => {}
                Likeness::Shorter => claimant.shorter_than.push(id),
                likeness => {
                    self.hand_over(id, &claimant.listed, &stranger, likeness)?;
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// A new file in the place of one that left, however long ago, may be the end of a rotation.
    fn note_replaced(&mut self, listed: &ListedFile, relatives: &[FileId]) {
        for &id in relatives {
            let tracked = &self.scan.files[id];
            if !tracked.is_listed() && tracked.cursor.name == listed.name.as_os_str() {
                let tracked = self.scan.files.edit(id);
                self.scan.vacated.note(&mut tracked.cursor);
                tracked.seek_rotation();
            }
        }
    }

    fn hand_over(
        &mut self,
        id: FileId,
        listed: &ListedFile,
        stranger: &Stranger,
        likeness: Likeness,
    ) -> io::Result<()> {
        let root = &self.scan.pattern.root;
        let cursor = &mut self.scan.files.edit(id).cursor;
        log::info!(
            "{} continues the file that was {}, of which {} bytes were read",
            root.join(&listed.name).display(),
            root.join(&cursor.name).display(),
            cursor.offset
        );
        // Where a whole folder was copied, its old rotations may look as new as this.
        if cursor.name == listed.name.as_os_str() {
            cursor.first_modified = Some(listed.stat.modified.max(SystemTime::now().into()));
        }
        if likeness != Likeness::Continues {
            cursor.cover_anew(&stranger.file, stranger.size)?;
        }
        if !cursor.is_closed() {
            match likeness {
                Likeness::ContinuesCompressed => cursor.state = CursorState::InsideArchive,
                Likeness::Shorter => cursor.state = CursorState::Abandoned,
                Likeness::Continues | Likeness::Differs => {}
            }
        }
        self.scan.move_file(id, listed);
        self.index(id, listed);
        Ok(())
    }

    fn decide(&mut self, claimant: Claimant) -> io::Result<()> {
        let listed = &claimant.listed;
        match self.judge(&claimant)? {
            Verdict::Wait => self.wait(listed),
            Verdict::New => {
                let vacated = self.scan.vacated.names.get(listed.name.as_os_str());
                let mut cursor = self.new_cursor(&claimant);
                cursor.has_grown = vacated.is_some_and(|name| name.has_grown);
                self.add(cursor, listed);
            }
            Verdict::PassOver => {
                let mut cursor = self.new_cursor(&claimant);
                cursor.state = CursorState::PassedOver;
                if let Some(stranger) = self.open(listed)? {
                    cursor.cover(&stranger.file, stranger.size)?;
                }
                self.add(cursor, listed);
            }
            Verdict::EarlyCopyOf(id) => {
                if let Some(stranger) = self.open(listed)? {
                    self.hand_over(id, listed, &stranger, Likeness::Shorter)?;
                }
            }
        }
        Ok(())
    }

    fn judge(&self, claimant: &Claimant) -> io::Result<Verdict> {
        let Claimant { listed, earlier_names, shorter_than, has_content } = claimant;
        let waits = |name: &PathBuf| self.undecided.has_content_at(name);
        let relatives = self.relatives(claimant);
        let may_continue = relatives.iter().any(|&id| !self.scan.files[id].is_listed());
        if earlier_names.iter().any(waits) || (listed.stat.size == 0 && may_continue) {
            return Ok(Verdict::Wait);
        }

        let files = &*self.scan.files;
        let mut longer = shorter_than.clone();
        longer.retain(|&id| files.get(id).is_some_and(|tracked| !tracked.is_listed()));
        for &id in &longer {
            let cursor = &files[id].cursor;
            // A log is written to between its copy and its truncation, and may be read then too.
            let was_live_log = cursor.has_grown && !cursor.head.is_empty() && cursor.log.is_none();
            if *has_content
                && was_live_log
                && cursor.has_just_left
                && is_among(&cursor.name, earlier_names)
            {
                return Ok(Verdict::EarlyCopyOf(id));
            }
        }
        if !longer.is_empty() && self.before.may_be_unfinished(listed) {
            return Ok(Verdict::Wait);
        }

        let is_copy = self.may_copy_any(claimant, &relatives)?;
        if is_copy && (self.before.may_be_unfinished(listed) || self.is_stalled_archive(listed)?) {
            return Ok(Verdict::Wait);
        }
        let is_input =
            listed.matches || (!is_copy && self.is_missed_rotation(claimant, &relatives)?);
        Ok(if is_input { Verdict::New } else { Verdict::PassOver })
    }

    fn is_stalled_archive(&self, listed: &ListedFile) -> io::Result<bool> {
        match self.open(listed)? {
            Some(stranger) if self.before.is_recent(listed) => Ok(stranger.is_archive_cut_short()),
            _ => Ok(false),
        }
    }

    /// Whether the claimant was a watched log at some time since the last look.
    fn is_missed_rotation(&self, claimant: &Claimant, relatives: &[FileId]) -> io::Result<bool> {
        let ListedFile { name, stat, distant_log, .. } = &claimant.listed;
        // An olddir is found at a rotation, so what it held before is not known to be older.
        let olddir = distant_log.as_ref().and_then(|log| self.scan.olddirs.get(log.as_os_str()));
        let is_in_olddir = olddir.is_some_and(|olddir| olddir == folder_of(name));
        let is_after = |first_modified: Option<Time>| {
            !is_in_olddir || first_modified.is_some_and(|time| time < stat.modified)
        };
        for name in &claimant.earlier_names {
            if let Some(vacated) = self.scan.vacated.names.get(name.as_os_str())
                && is_after(vacated.first_modified)
            {
                return Ok(true);
            }
        }
        for &id in relatives {
            let tracked = &self.scan.files[id];
            let cursor = &tracked.cursor;
            let is_log = cursor.knows_rotations && cursor.log.is_none() && !cursor.is_closed();
            if !is_log || !is_after(cursor.first_modified) {
                continue;
            }
            if tracked.may_hide_a_truncation() && stat.modified <= tracked.modified {
                return Ok(true);
            }
            // Nor does a truncation show if only a header was read, and the log has that again.
            if cursor.covered > 0
                && let Some(stranger) = self.open(&claimant.listed)?
                && let Likeness::Continues | Likeness::ContinuesCompressed =
                    stranger.compare(cursor.fingerprint(), &cursor.head)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the claimant may be a copy of a file whose name it has a rotated form of.
    fn may_copy_any(&self, claimant: &Claimant, relatives: &[FileId]) -> io::Result<bool> {
        for &id in relatives {
            let tracked = &self.scan.files[id];
            let name = &tracked.cursor.name;
            let is_in_transit = Path::new(name).file_name().is_some_and(is_ignored);
            if !tracked.is_listed() || !(is_in_transit || is_among(name, &claimant.earlier_names)) {
                continue;
            }
            let path = self.scan.pattern.root.join(&tracked.cursor.name);
            let original = match open_inode(&path, tracked.inode) {
                Err(error) if is_unreadable(&error) => continue,
                opened => opened.map_err(failed_to("read", &path))?,
            };
            // A file that has moved or shrunk since the listing may be in the middle of a rotation.
            let Some(original) = original else { return Ok(true) };
            let Some(stranger) = self.open(&claimant.listed)? else { return Ok(true) };
            if stranger.may_copy(&original)?
                || original.metadata()?.len() < tracked.size
                || !tracked.cursor.fits(&original)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn new_cursor(&self, claimant: &Claimant) -> Cursor {
        let is_known = |name: &&PathBuf| {
            !self.by_name[name.as_os_str()].is_empty()
                || self.scan.vacated.names.contains_key(name.as_os_str())
        };
        let log = claimant.earlier_names.iter().rfind(is_known);
        Cursor::new(claimant.listed.name.clone().into(), log.map(OsString::from))
    }

    fn add(&mut self, cursor: Cursor, listed: &ListedFile) {
        let id = self.scan.files.add(cursor, &listed.stat);
        self.scan.files.get_mut(id).last_scan = self.scan.number;
        self.index(id, listed);
    }

    fn index(&mut self, id: FileId, listed: &ListedFile) {
        self.by_name.get_mut(listed.name.as_os_str()).expect("it is a claimant's name").push(id);
    }

    fn wait(&mut self, listed: &ListedFile) {
        self.undecided.add(listed, &self.before);
    }

    /// Otherwise a file that is rewritten again and again would be held against all that it ever was.
    fn forget_oldest_namesakes(&mut self) {
        let files = &mut *self.scan.files;
        for (name, ids) in &self.by_name {
            let mut gone = ids.clone();
            gone.retain(|&id| {
                files.get(id).is_some_and(|it| it.is_gone() && it.cursor.name == *name)
            });
            gone.sort_by_key(|&id| Reverse(files[id].cursor.gone_since));
            for &id in gone.iter().skip(MAX_NAMESAKES) {
                files.forget(id);
            }
        }
    }
}
