//! Notices files that come, change and go, at a cost that stays small beside the time between looks.
//!
//! A look is either a scan, which lists all files, or a poll of the few that changed last.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{fs, io};

use foldhash::{HashMap, HashSet};
use microbeat_dstream::codec::CodecError;
use microbeat_dstream::{Backlog, Changes, NoticeKind, SourceContext};

use crate::cursor::Cursor;
use crate::file_id::FileId;
use crate::pattern::Pattern;
use crate::tracked::{SettleTimes, TrackedFile};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A scan is followed by a pause of this many times its length.
const PAUSE_FACTOR: u32 = 40;
/// This many of the files that changed last are polled between scans.
const HOT_FILES: usize = 64;
/// Up to this many files are cheap enough to list for every batch.
const FEW_FILES: usize = 256;

#[derive(Default)]
pub(crate) struct Tracker {
    files: HashMap<FileId, TrackedFile>,
    /// A file's partition is its inode.
    by_partition: HashMap<u64, FileId>,
    settle_times: SettleTimes,
    /// The files to open, oldest first.
    queue: VecDeque<FileId>,
    /// How much was unread in those files when the queue was filled.
    queued_bytes: u64,
    hot: Vec<FileId>,
    /// The files that may have changed since the last save, each with its saved cursor if it has one.
    unsaved: HashMap<FileId, Option<Cursor>>,
    next_scan: Option<Instant>,
    next_poll: Option<Instant>,
}

fn is_due(time: Option<Instant>) -> bool {
    time.is_none_or(|time| time <= Instant::now())
}

impl Tracker {
    pub(crate) fn new(saved: Vec<(FileId, Cursor)>, settle_times: SettleTimes) -> Self {
        let files = saved.into_iter().map(|(id, cursor)| (id, TrackedFile::new(cursor))).collect();
        Self { files, settle_times, ..Self::default() }
    }

    /// A known file, whose cursor the caller may move.
    pub(crate) fn file_mut(&mut self, id: FileId) -> &mut TrackedFile {
        let tracked =
            self.files.get_mut(&id).expect("files are forgotten only while none is open or queued");
        self.unsaved.entry(id).or_insert_with(|| Some(tracked.cursor.clone()));
        tracked
    }

    pub(crate) fn file(&self, id: FileId) -> &TrackedFile {
        &self.files[&id]
    }

    pub(crate) fn file_of_partition(&self, partition: u64) -> Option<&TrackedFile> {
        self.files.get(self.by_partition.get(&partition)?)
    }

    /// The partitions of the files that are empty or not read to their end.
    pub(crate) fn unfinished_partitions(&self) -> Vec<u64> {
        let mut partitions = Vec::new();
        for (id, tracked) in &self.files {
            if tracked.cursor.offset == 0 || tracked.unread_bytes() > 0 {
                partitions.push(id.inode);
            }
        }
        partitions
    }

    pub(crate) fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(crate) fn queued_bytes(&self) -> u64 {
        self.queued_bytes
    }

    pub(crate) fn next_in_queue(&mut self) -> Option<FileId> {
        self.queue.pop_front()
    }

    /// Has a file read from its start, because a reader found a change that the cursor's fingerprint
    /// may not cover. The count of rewrites tells whether that change is known already.
    pub(crate) fn distrust(&mut self, id: FileId, rewrites_at_cut: u32) {
        if self.files.get(&id).is_none_or(|tracked| tracked.rewrites != rewrites_at_cut) {
            return;
        }
        let tracked = self.file_mut(id);
        tracked.cursor.spoil_fingerprint();
        tracked.rewrites += 1;
        tracked.is_examined = false;
    }

    /// Fills the queue, which must be empty.
    pub(crate) fn look(
        &mut self,
        pattern: &Pattern,
        is_thorough: bool,
        context: &SourceContext,
    ) -> io::Result<()> {
        if is_thorough || is_due(self.next_scan) {
            self.scan(pattern, context)?;
        } else if is_due(self.next_poll) {
            self.poll_hot_files(pattern);
        }
        Ok(())
    }

    fn poll_hot_files(&mut self, pattern: &Pattern) {
        for id in &self.hot {
            let tracked = self.files.get_mut(id).expect("each scan renews the hot files");
            // A file that has moved is left to the next scan.
            if let Ok(metadata) = fs::metadata(pattern.root.join(&tracked.cursor.name))
                && FileId::of(&metadata) == *id
            {
                tracked.observe(&metadata);
            }
        }
        self.fill_queue(self.hot.clone());
    }

    pub(crate) fn scan(&mut self, pattern: &Pattern, context: &SourceContext) -> io::Result<()> {
        self.scan_while_reading(pattern, context, |_| false).map(drop)
    }

    /// A file that `is_open` is not forgotten, since it can be read to its end even if it was
    /// removed. Returns the files that were forgotten.
    pub(crate) fn scan_while_reading(
        &mut self,
        pattern: &Pattern,
        context: &SourceContext,
        is_open: impl Fn(FileId) -> bool,
    ) -> io::Result<HashSet<FileId>> {
        let began = Instant::now();
        let mut missing = self.files.keys().copied().collect();
        self.list(pattern, &mut missing)?;
        if !missing.is_empty() {
            // A listing can miss a file that is being renamed, which would then be read again.
            self.list(pattern, &mut missing)?;
        }
        missing.retain(|&id| !is_open(id));
        for &id in &missing {
            self.forget(id, pattern, context);
        }
        self.renew_hot_files();
        self.fill_queue(self.files.keys().copied().collect());
        if !context.is_durable() {
            self.unsaved.clear();
        }
        self.schedule_next_scan(began.elapsed());
        Ok(missing)
    }

    /// Observes every file that is listed, and takes it out of `missing`.
    fn list(&mut self, pattern: &Pattern, missing: &mut HashSet<FileId>) -> io::Result<()> {
        let followed: HashSet<u64> = missing.iter().map(|id| id.inode).collect();
        pattern.list(
            |inode| followed.contains(&inode),
            |listed| {
                let id = FileId::of(&listed.metadata);
                if listed.matches && !self.files.contains_key(&id) {
                    self.files.insert(id, TrackedFile::new(Cursor::default()));
                    self.unsaved.entry(id).or_insert(None);
                }
                if let Some(tracked) = self.files.get_mut(&id) {
                    missing.remove(&id);
                    self.by_partition.insert(id.inode, id);
                    tracked.cursor.name = listed.name.into();
                    tracked.observe(&listed.metadata);
                }
            },
        )
    }

    fn forget(&mut self, id: FileId, pattern: &Pattern, context: &SourceContext) {
        let Some(gone) = self.files.remove(&id) else { return };
        // A new file may have taken over the inode.
        if self.by_partition.get(&id.inode) == Some(&id) {
            self.by_partition.remove(&id.inode);
        }
        let path = pattern.root.join(&gone.cursor.name);
        let loss = match gone.unread_bytes() {
            0 => "after all that was seen of it was read".to_owned(),
            unread => format!("with {unread} bytes unread"),
        };
        let message = format!("the file that was {} is gone, {loss}", path.display());
        context.notify(NoticeKind::FileVanished, message);
        self.unsaved.entry(id).or_insert(Some(gone.cursor));
    }

    fn renew_hot_files(&mut self) {
        let mut files: Vec<_> = self.files.iter().collect();
        if files.len() > HOT_FILES {
            files.select_nth_unstable_by_key(HOT_FILES, |(_, tracked)| Reverse(tracked.modified));
        }
        self.hot = files.iter().take(HOT_FILES).map(|(id, _)| **id).collect();
    }

    fn fill_queue(&mut self, mut candidates: Vec<FileId>) {
        candidates.retain(|id| self.files[id].may_have_input(self.settle_times));
        candidates.sort_by_cached_key(|id| {
            let tracked = &self.files[id];
            (tracked.modified, &tracked.cursor.name)
        });
        self.queued_bytes = candidates.iter().map(|id| self.files[id].unread_bytes()).sum();
        self.queue = candidates.into();
        self.next_poll = Some(Instant::now() + POLL_INTERVAL);
    }

    fn schedule_next_scan(&mut self, listing_took: Duration) {
        self.next_scan = Some(Instant::now() + POLL_INTERVAL.max(listing_took * PAUSE_FACTOR));
    }

    /// Whether to list the files for a batch that ends with a backlog.
    pub(crate) fn is_listing_due(&self) -> bool {
        self.files.len() <= FEW_FILES || is_due(self.next_scan)
    }

    /// Notices files that have come or grown, and leaves the queue as it is.
    pub(crate) fn list_again(&mut self, pattern: &Pattern) -> io::Result<()> {
        let began = Instant::now();
        let listed = self.list(pattern, &mut self.files.keys().copied().collect());
        self.schedule_next_scan(began.elapsed());
        listed
    }

    pub(crate) fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        for (id, tracked) in &self.files {
            let unread = tracked.unread_bytes();
            if unread > 0 && !tracked.has_tail {
                backlog.amount += unread;
                backlog.partitions.push(id.inode);
            }
        }
        backlog
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) -> Result<(), CodecError> {
        for (id, saved) in std::mem::take(&mut self.unsaved) {
            let current = self.files.get(&id).map(|tracked| &tracked.cursor);
            if current == saved.as_ref() {
                continue;
            }
            match current {
                Some(cursor) => changes.put(&id, cursor)?,
                None => changes.remove(&id)?,
            }
        }
        Ok(())
    }
}
