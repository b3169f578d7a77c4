//! Notices files that come, change and go, at a cost that stays small beside the time between looks.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use microbeat_dstream::codec::CodecError;
use microbeat_dstream::{Backlog, Changes, NoticeKind, SourceContext};

use crate::cursor::{Cursor, Tracked};
use crate::listing::{FileId, Found, Pattern};

pub(crate) const POLL: Duration = Duration::from_millis(50);
/// A scan is followed by a pause of this many times its length.
const PAUSE_FACTOR: u32 = 40;
/// Between scans, the files that changed last are still looked at.
const HOT_FILES: usize = 64;
/// So few can be listed for every batch.
const FEW_FILES: usize = 256;
/// A watermark stands still for any waiting file that is unread, so there is no need to name all.
const MAX_PARTITIONS: usize = 64;

#[derive(Default)]
pub(crate) struct Tracker {
    files: HashMap<FileId, Tracked>,
    settle: [Duration; 2],
    /// To be opened, oldest first.
    queue: VecDeque<FileId>,
    hot: Vec<FileId>,
    /// Files that may have changed since the last save, with their cursor as it was saved.
    unsaved: HashMap<FileId, Option<Cursor>>,
    next_scan: Option<Instant>,
    next_poll: Option<Instant>,
}

fn is_due(time: Option<Instant>) -> bool {
    time.is_none_or(|time| time <= Instant::now())
}

impl Tracker {
    pub(crate) fn new(saved: Vec<(FileId, Cursor)>, settle: [Duration; 2]) -> Self {
        Self {
            files: saved.into_iter().map(|(id, cursor)| (id, Tracked::new(cursor))).collect(),
            settle,
            ..Self::default()
        }
    }

    /// A file that is known, for a change of its cursor.
    pub(crate) fn touch(&mut self, id: FileId) -> &mut Tracked {
        let tracked =
            self.files.get_mut(&id).expect("files are forgotten only while none is open or queued");
        self.unsaved.entry(id).or_insert_with(|| Some(tracked.cursor.clone()));
        tracked
    }

    /// A reader found a change that the cursor's fingerprint may not cover. Unless that is old news,
    /// this spoils the fingerprint, so that the file is read from its start, after a crash too.
    pub(crate) fn distrust(&mut self, id: FileId, rewrites: u32) {
        if self.files.get(&id).is_some_and(|tracked| tracked.rewrites == rewrites) {
            let tracked = self.touch(id);
            tracked.cursor.print = !tracked.cursor.print;
            (tracked.rewrites, tracked.is_examined) = (rewrites + 1, false);
        }
    }

    pub(crate) fn next_changed(&mut self) -> Option<(FileId, &mut Tracked)> {
        self.queue.pop_front().map(|id| (id, self.touch(id)))
    }

    /// Fills the queue, which must be empty.
    pub(crate) fn look(
        &mut self,
        pattern: &Pattern,
        is_thorough: bool,
        context: &SourceContext,
    ) -> io::Result<()> {
        if is_thorough || is_due(self.next_scan) {
            return self.scan(pattern, context);
        } else if is_due(self.next_poll) {
            for id in &self.hot {
                let tracked = self.files.get_mut(id).expect("each scan renews the hot files");
                // One that has moved is left to the next scan.
                let metadata = std::fs::metadata(pattern.root.join(&tracked.cursor.name)).ok();
                metadata
                    .iter()
                    .filter(|metadata| FileId::of(metadata) == *id)
                    .for_each(|metadata| tracked.observe(metadata));
            }
            self.enqueue(self.hot.clone());
        }
        Ok(())
    }

    pub(crate) fn scan(&mut self, pattern: &Pattern, context: &SourceContext) -> io::Result<()> {
        let began = Instant::now();
        let mut missing: HashSet<FileId> = self.files.keys().copied().collect();
        self.list(pattern, &mut missing)?;
        if !missing.is_empty() {
            // A listing can miss a file that is being renamed, which would then be read again.
            self.list(pattern, &mut missing)?;
        }
        for (id, gone) in missing.into_iter().filter_map(|id| self.files.remove_entry(&id)) {
            let path = pattern.root.join(&gone.cursor.name);
            let loss = match gone.unread() {
                0 => "after all that was seen of it was read".into(),
                unread => format!("with {unread} bytes unread"),
            };
            context.notify(
                NoticeKind::FileVanished,
                format_args!("the file that was {} is gone, {loss}", path.display()),
            );
            self.unsaved.entry(id).or_insert(Some(gone.cursor));
        }
        let mut by_age: Vec<_> = self
            .files
            .iter()
            .map(|(&id, tracked)| (std::cmp::Reverse(tracked.modified), id))
            .collect();
        if by_age.len() > HOT_FILES {
            by_age.select_nth_unstable_by_key(HOT_FILES, |(age, _)| *age);
        }
        self.hot = by_age.iter().take(HOT_FILES).map(|(_, id)| *id).collect();
        self.enqueue(by_age.into_iter().map(|(_, id)| id).collect());
        if !context.is_durable() {
            self.unsaved.clear();
        }
        self.pause_after(began);
        Ok(())
    }

    fn pause_after(&mut self, began: Instant) {
        self.next_scan = Some(Instant::now() + POLL.max(began.elapsed() * PAUSE_FACTOR));
    }

    fn list(&mut self, pattern: &Pattern, missing: &mut HashSet<FileId>) -> io::Result<()> {
        let inodes: HashSet<u64> = missing.iter().map(|id| id.inode).collect();
        pattern.list(&|inode| inodes.contains(&inode), &mut |Found { name, metadata, matches }| {
            let id = FileId::of(&metadata);
            if matches && !self.files.contains_key(&id) {
                self.files.insert(id, Tracked::new(Cursor::default()));
                self.unsaved.entry(id).or_insert(None);
            }
            if let Some(tracked) = self.files.get_mut(&id) {
                missing.remove(&id);
                tracked.cursor.name = name.into();
                tracked.observe(&metadata);
            }
        })
    }

    fn enqueue(&mut self, mut candidates: Vec<FileId>) {
        candidates.retain(|id| {
            let tracked = &self.files[id];
            !tracked.is_examined || tracked.has_tail && tracked.has_settled(self.settle)
        });
        candidates.sort_by_cached_key(|id| (self.files[id].modified, &self.files[id].cursor.name));
        (self.queue, self.next_poll) = (candidates.into(), Some(Instant::now() + POLL));
    }

    pub(crate) fn backlog(&mut self, pattern: &Pattern, is_reading: bool) -> Backlog {
        let mut backlog = Backlog::default();
        if !is_reading && self.queue.is_empty() {
            return backlog;
        }
        // Files come and grow while the queue is worked through, and a watermark must wait for those too.
        if self.files.len() <= FEW_FILES || is_due(self.next_scan) {
            let began = Instant::now();
            // The next scan meets the same error, and reports it.
            let _ = self.list(pattern, &mut self.files.keys().copied().collect());
            self.pause_after(began);
        }
        for (id, tracked) in self.files.iter().filter(|(_, tracked)| !tracked.has_tail) {
            let unread @ 1.. = tracked.unread() else { continue };
            backlog.amount += unread;
            match backlog.partitions.len() {
                ..MAX_PARTITIONS => backlog.partitions.push(id.inode),
                MAX_PARTITIONS => backlog.partitions.push(u64::MAX),
                _ => {}
            }
        }
        backlog
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) -> Result<(), CodecError> {
        for (id, saved) in std::mem::take(&mut self.unsaved) {
            match self.files.get(&id).map(|tracked| &tracked.cursor) {
                now if now == saved.as_ref() => {}
                Some(cursor) => changes.put(&id, cursor)?,
                None => changes.remove(&id)?,
            }
        }
        Ok(())
    }
}
