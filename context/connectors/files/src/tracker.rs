//! Notices files that come, change and go, at a cost that stays small beside the time between looks.
//!
//! A look is either a scan, which lists all files, or a poll of the few that changed last.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use foldhash::HashSet;
use microbeat_dstream::{Backlog, NoticeKind, SourceContext};
use microbeat_formats::Framing;
use rustix::process::{Resource, getrlimit};

use crate::compression::Compression;
use crate::cursor::{Cursor, CursorState, Missed};
use crate::file_id::{FileId, Inode};
use crate::io::failed_to;
use crate::known_files::KnownFiles;
use crate::listing::{Leftovers, OldDirs};
use crate::olddir;
use crate::pattern::{Pattern, is_ignored};
use crate::scan::{Scan, Vacated, supersede};
use crate::stat::Stat;
use crate::stranger::open_inode;
use crate::succession;
use crate::tracked::TrackedFile;
use crate::undecided::Undecided;

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A scan is followed by a pause of this many times its length.
const PAUSE_FACTOR: u32 = 40;
/// Between scans that are further apart than this, a log may well be written and rotated unseen.
const PAUSE: Duration = Duration::from_millis(500);
/// This many of the files that changed last are polled between scans.
const HOT_FILES: usize = 64;
/// Up to this many files are cheap enough to list for every batch.
const FEW_FILES: usize = 256;

/// How many files a source may keep open for one purpose.
pub(crate) fn descriptor_share() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit / 8).min(256) as usize
}

pub(crate) struct Tracker {
    pub(crate) pattern: Pattern,
    pub(crate) files: KnownFiles,
    framing: Framing,
    /// As the program set it.
    pub(crate) settle_after: Option<Duration>,
    /// The files to open, in the order that they were found to have changed.
    queue: VecDeque<FileId>,
    /// How much was unread in those files when the queue was filled.
    queued_bytes: u64,
    hot: Vec<FileId>,
    vacated: Vacated,
    undecided: Undecided,
    pub(crate) olddirs: OldDirs,
    /// Links and folders that cannot be read, and have yet to become bad records.
    pub(crate) unreadable: Vec<(PathBuf, io::Error)>,
    /// Those of the last scan, and the folders that have had their notice.
    reported: HashSet<PathBuf>,
    scans: u64,
    last_scan_began: Option<Instant>,
    last_scan_took: Duration,
    next_scan: Option<Instant>,
    next_poll: Option<Instant>,
}

fn is_due(time: Option<Instant>) -> bool {
    time.is_none_or(|time| time <= Instant::now())
}

impl Tracker {
    pub(crate) fn new(pattern: Pattern, framing: Framing) -> Self {
        Self {
            pattern,
            files: KnownFiles::default(),
            framing,
            settle_after: None,
            queue: VecDeque::new(),
            queued_bytes: 0,
            hot: Vec::new(),
            vacated: Vacated::default(),
            undecided: Undecided::default(),
            olddirs: OldDirs::default(),
            unreadable: Vec::new(),
            reported: HashSet::default(),
            scans: 0,
            last_scan_began: None,
            last_scan_took: Duration::ZERO,
            next_scan: None,
            next_poll: None,
        }
    }

    pub(crate) fn restore(&mut self, mut saved: Vec<(FileId, Cursor)>) {
        let mut vacated = Vacated::default();
        for (_, cursor) in saved.iter_mut().filter(|(_, cursor)| cursor.has_just_left) {
            vacated.note(cursor);
        }
        let mut olddirs = OldDirs::default();
        saved.sort_by_key(|(_, cursor)| cursor.first_modified);
        for (_, cursor) in &saved {
            olddir::recall(&mut olddirs, cursor.name.as_ref(), cursor.log_name());
        }
        *self = Self {
            olddirs,
            files: KnownFiles::new(saved),
            settle_after: self.settle_after,
            vacated,
            ..Self::new(self.pattern.clone(), self.framing)
        };
    }

    pub(crate) fn path_of(&self, tracked: &TrackedFile) -> PathBuf {
        self.pattern.root.join(&tracked.cursor.name)
    }

    /// The partitions of the files that are empty or not read to their end.
    pub(crate) fn unfinished_partitions(&self) -> Vec<u64> {
        let mut partitions = Vec::new();
        for (id, tracked) in self.files.iter() {
            let is_empty =
                tracked.cursor.offset == 0 && tracked.cursor.state != CursorState::PassedOver;
            if is_empty || tracked.unread_bytes() > 0 {
                partitions.push(id.partition());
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
        loop {
            let id = self.queue.pop_front()?;
            if self.files.get(id).is_some() {
                self.files.get_mut(id).is_queued = false;
                return Some(id);
            }
        }
    }

    /// Whether files have moved since the last scan began, so that it may have missed some.
    pub(crate) fn has_seen_moves(&self) -> bool {
        self.vacated.is_fresh
    }

    pub(crate) fn has_undecided_input(&self) -> bool {
        self.undecided.may_have_input()
    }

    /// Has the range cut again, from wherever the file's bytes are by then.
    pub(crate) fn take_back(&mut self, id: FileId, missed: Missed) {
        if self.files.get(id).is_none() {
            return;
        }
        let tracked = self.files.edit(id);
        let index = tracked.cursor.missed.partition_point(|it| it.range.start < missed.range.start);
        tracked.cursor.missed.insert(index, missed);
        tracked.look_again();
        self.enqueue(vec![id]);
    }

    /// For a file that its name no longer leads to.
    pub(crate) fn note_move(&mut self, id: FileId) {
        self.files.get_mut(id).look_again();
        self.vacated.is_fresh = true;
    }

    /// For a file that cannot be opened. It is tried again once its inode changes, as at a `chmod`.
    pub(crate) fn give_up(&mut self, id: FileId, error: io::Error) {
        let tracked = self.files.get_mut(id);
        if !tracked.is_unreadable && !tracked.cursor.is_closed() {
            let path = self.pattern.root.join(&tracked.cursor.name);
            self.unreadable
                .push((tracked.cursor.name.clone().into(), failed_to("read", &path)(error)));
        }
        tracked.is_unreadable = true;
        tracked.is_examined = true;
        tracked.is_used_up = true;
    }

    /// For a file that no longer begins with what was read of it.
    pub(crate) fn supersede(&mut self, id: FileId, context: &SourceContext) {
        supersede(&mut self.files, id, &mut self.vacated, &self.pattern, context);
        if self.files.len() <= FEW_FILES {
            self.next_scan = None;
        }
    }

    /// Queues the files that have changed. None may be open.
    pub(crate) fn look(&mut self, is_thorough: bool, context: &SourceContext) -> io::Result<()> {
        if is_thorough || is_due(self.next_scan) {
            self.scan(context, &|_| false)?;
        } else if is_due(self.next_poll) {
            self.poll_hot_files();
        }
        Ok(())
    }

    /// Whether to scan for a batch that ends with a backlog.
    pub(crate) fn is_scan_due(&self) -> bool {
        self.files.len() <= FEW_FILES || is_due(self.next_scan)
    }

    fn poll_hot_files(&mut self) {
        self.hot.retain(|&id| self.files.get(id).is_some_and(|tracked| !tracked.is_gone()));
        for &id in &self.hot {
            let tracked = self.files.get_mut(id);
            let metadata = match &tracked.held {
                Some(file) => file.metadata(),
                None => fs::metadata(self.pattern.root.join(&tracked.cursor.name)),
            };
            // A file that has moved is left to the next scan.
            if let Ok(metadata) = metadata
                && Inode::of(&metadata) == tracked.inode
            {
                tracked.observe(&Stat::of(&metadata));
            }
        }
        self.enqueue(self.hot.clone());
    }

    pub(crate) fn scan(
        &mut self,
        context: &SourceContext,
        is_open: &dyn Fn(FileId) -> bool,
    ) -> io::Result<()> {
        let began = Instant::now();
        if !context.is_durable() {
            self.files.never_save();
        }
        self.vacated.is_fresh = false;
        let mut scan = Scan {
            files: &mut self.files,
            pattern: &self.pattern,
            framing: self.framing,
            context,
            is_open,
            vacated: &mut self.vacated,
            olddirs: &mut self.olddirs,
            is_after_pause: self
                .last_scan_began
                .replace(began)
                .is_none_or(|last| began - last > PAUSE),
            number: self.scans + 1,
        };
        let leftovers = succession::scan(&mut scan, &mut self.undecided);
        self.scans = scan.number;
        let leftovers = leftovers?;
        scan.release_detached();
        if !self.undecided.may_have_input() {
            scan.complete_old_cursors();
        }
        self.vacated.settle(&mut self.files, |name| self.undecided.may_concern(name));
        self.files.forget_long_gone();
        self.files.end_scan();
        self.forget_unused_olddirs();
        self.report(leftovers, context);
        self.renew_hot_files();
        self.enqueue(self.files.iter().map(|(id, _)| id).collect());

        // One scan may have been slow only because the process was paused.
        let took = began.elapsed();
        let usual = took.min(std::mem::replace(&mut self.last_scan_took, took));
        self.next_scan = Some(Instant::now() + POLL_INTERVAL.max(usual * PAUSE_FACTOR));
        Ok(())
    }

    fn forget_unused_olddirs(&mut self) {
        if self.olddirs.len() > self.files.len() {
            let logs = HashSet::from_iter(self.files.iter().map(|(_, it)| it.cursor.log_name()));
            self.olddirs.retain(|log, _| logs.contains(Path::new(log)));
        }
    }

    fn report(&mut self, leftovers: Leftovers, context: &SourceContext) {
        let reported_before = std::mem::take(&mut self.reported);
        for (name, error) in leftovers.unreadable {
            self.reported.insert(name.clone());
            if !reported_before.contains(&name) {
                self.unreadable.push((name, error));
            }
        }
        for name in leftovers.other_folders {
            let path = self.pattern.root.join(&name);
            if !reported_before.contains(&name) && !self.olddirs.values().any(|it| *it == name) {
                let mut entries = fs::read_dir(&path).into_iter().flatten().flatten();
                if entries.all(|entry| is_ignored(&entry.file_name())) {
                    continue;
                }
                let message = format!(
                    "the folder {} is not read, since it is not named `key=value`. To read all \
                     folders, end the path in `/**`. Rotations into it are followed without that",
                    path.display()
                );
                context.notify(NoticeKind::InputSkipped, message);
            }
            self.reported.insert(name);
        }
    }

    /// Chooses the files to poll and those to hold open, which are the likeliest to grow.
    fn renew_hot_files(&mut self) {
        let mut candidates = Vec::new();
        let mut detached = 0;
        for (id, tracked) in self.files.iter() {
            if tracked.detached_at.is_some() {
                detached += 1;
            } else if !tracked.is_gone() {
                let is_active = tracked.is_live_log() && tracked.unchanged_for().as_secs() < 3600;
                candidates.push((Reverse((is_active, tracked.modified)), id));
            }
        }
        let may_hold = descriptor_share().saturating_sub(detached);
        let chosen = may_hold.max(HOT_FILES).min(candidates.len());
        if chosen < candidates.len() {
            candidates.select_nth_unstable_by_key(chosen, |(rank, _)| *rank);
        }
        candidates[..chosen].sort_by_key(|(rank, _)| *rank);
        self.hot = candidates.iter().take(HOT_FILES).map(|(_, id)| *id).collect();

        for (place, (_, id)) in candidates.into_iter().enumerate() {
            let tracked = self.files.get_mut(id);
            let is_done = tracked.cursor.is_closed()
                || Compression::of_name(tracked.cursor.name.as_ref()).is_some();
            if place >= may_hold || is_done {
                tracked.held = None;
            } else if tracked.held.is_none() {
                // If this fails, the file's turn meets the same error and reports it.
                let path = self.pattern.root.join(&tracked.cursor.name);
                tracked.held = open_inode(&path, tracked.inode).unwrap_or_default();
            }
        }
    }

    /// Those that are queued already keep their places, so that no file waits for ever.
    fn enqueue(&mut self, mut candidates: Vec<FileId>) {
        let files = &mut self.files;
        candidates
            .retain(|&id| !files[id].is_queued && files[id].may_have_input(self.settle_after));
        candidates.sort_by_cached_key(|&id| {
            let tracked = &files[id];
            // A log may have the same time as the rotation that it has just replaced.
            (tracked.modified, tracked.is_live_log(), &tracked.cursor.name)
        });
        if self.queue.is_empty() {
            self.queued_bytes = 0;
        }
        for id in candidates {
            let tracked = files.get_mut(id);
            tracked.is_queued = true;
            self.queued_bytes += tracked.unread_bytes();
            self.queue.push_back(id);
        }
        self.next_poll = Some(Instant::now() + POLL_INTERVAL);
    }

    pub(crate) fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        for (id, tracked) in self.files.iter() {
            if tracked.has_input() {
                backlog.amount += tracked.unread_bytes();
                backlog.partitions.push(id.partition());
            }
        }
        backlog
    }
}
