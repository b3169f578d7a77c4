use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_dstream::{PartitionState, Time};

use crate::cursor::{Cursor, CursorState};
use crate::file_id::Inode;
use crate::stat::{Stat, age};

/// A file that was written where it lies is whole once it has stood still for this long.
const WRITE_PAUSE: Duration = Duration::from_secs(5);
/// A copy of a compressed file, or the writer of a log that was rotated, may pause for this long.
const LONG_PAUSE: Duration = Duration::from_secs(60);
/// The writer of a log may pause for this long in the middle of a line.
const LOG_PAUSE: Duration = Duration::from_secs(60 * 60);
/// A writer that flushes only when its buffer is full leaves a multiple of this.
const BUFFER_BYTES: u64 = 4096;
/// A file that gets its first bytes sooner than this after it was seen was simply being written.
const FIRST_WRITE: Duration = Duration::from_secs(1);

/// A file's cursor, and what this run has seen of the file.
pub(crate) struct TrackedFile {
    pub(crate) cursor: Cursor,
    pub(crate) inode: Inode,
    pub(crate) size: u64,
    pub(crate) modified: Time,
    inode_changed: Time,
    /// Whether it was moved here after its last write, and has not changed since.
    came_whole: bool,
    /// When this run last saw `size` or `modified` change.
    change_seen_at: Instant,
    /// Keeps hold of a file that may be renamed or removed before all of it is read.
    pub(crate) held: Option<Arc<File>>,
    /// Since when it is in no listing, if it can still be read through `held`.
    pub(crate) detached_at: Option<Instant>,
    /// The number of the last scan that listed it.
    pub(crate) last_scan: u64,
    /// Whether nothing had been read of it at the last scan, and whether it has changed since.
    was_unread: bool,
    has_changed: bool,
    /// How many more scans look for its rotation in other folders, while it is not listed.
    pub(crate) searches_left: u8,
    /// Whether the file was opened so long after its last change that no other change can hide
    /// behind the same modification time.
    pub(crate) is_examined: bool,
    pub(crate) is_queued: bool,
    /// Whether the file ends in part of a record, which waits for the file to settle.
    pub(crate) has_tail: bool,
    /// Whether the file has no more to give, even if the cursor is short of its end, as it is in a
    /// file that holds only a byte order mark.
    pub(crate) is_used_up: bool,
    /// Whether it could not be opened, and that was reported.
    pub(crate) is_unreadable: bool,
    pub(crate) soundness: Option<Box<Soundness>>,
}

/// What the checksums of a compressed file have shown.
pub(crate) struct Soundness {
    /// Of the file when it was checked.
    pub(crate) size: u64,
    /// How much of its content can be trusted.
    pub(crate) length: u64,
    /// What comes after that, unless it is the end.
    pub(crate) fault: Option<io::Error>,
}

impl TrackedFile {
    pub(crate) fn new(cursor: Cursor, inode: Inode) -> Self {
        Self {
            size: cursor.size,
            cursor,
            inode,
            modified: Time::MIN,
            inode_changed: Time::MIN,
            came_whole: false,
            change_seen_at: Instant::now(),
            held: None,
            detached_at: None,
            last_scan: 0,
            was_unread: false,
            has_changed: false,
            searches_left: 0,
            is_examined: false,
            is_queued: false,
            has_tail: false,
            is_used_up: false,
            is_unreadable: false,
            soundness: None,
        }
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.cursor.gone_since.is_some()
    }

    pub(crate) fn is_listed(&self) -> bool {
        !self.is_gone() && self.detached_at.is_none()
    }

    pub(crate) fn observe(&mut self, stat: &Stat) {
        let Stat { size, modified, inode_changed, .. } = *stat;
        if self.is_unreadable && inode_changed != self.inode_changed {
            self.look_again();
        }
        self.inode_changed = inode_changed;
        if size == self.size && modified == self.modified {
            return;
        }
        let earlier_size = self.size;
        let is_new = self.cursor.size == 0 && self.modified == Time::MIN;
        self.came_whole = is_new && inode_changed > modified;
        self.size = size;
        self.modified = modified;
        if size > earlier_size && (earlier_size > 0 || self.has_waited_to_write()) {
            self.cursor.has_grown = true;
        }
        self.change_seen_at = Instant::now();
        self.has_changed = true;
        self.soundness = None;
        self.look_again();
    }

    /// Whether its last write came well after it was first seen.
    pub(crate) fn has_waited_to_write(&self) -> bool {
        self.cursor.first_modified.is_some_and(|time| self.modified.since(time) > FIRST_WRITE)
    }

    pub(crate) fn seek_rotation(&mut self) {
        // One search can miss a file that is being renamed.
        self.searches_left = 2;
    }

    pub(crate) fn end_scan(&mut self) {
        self.was_unread = self.cursor.covered == 0;
        self.has_changed = false;
    }

    /// A truncation does not show in a log of which nothing had been read.
    pub(crate) fn may_hide_a_truncation(&self) -> bool {
        self.was_unread && self.has_changed && self.is_listed()
    }

    /// Has the file opened at the next look.
    pub(crate) fn look_again(&mut self) {
        self.is_examined = false;
        self.has_tail = false;
        self.is_used_up = false;
    }

    pub(crate) fn unchanged_for(&self) -> Duration {
        age(self.modified).max(self.change_seen_at.elapsed())
    }

    /// Whether it is a log that is still being written, as far as can be told.
    pub(crate) fn is_live_log(&self) -> bool {
        self.cursor.has_grown && self.cursor.log.is_none() && self.is_listed()
    }

    pub(crate) fn ends_like_a_full_buffer(&self) -> bool {
        self.size.is_multiple_of(BUFFER_BYTES)
    }

    /// Whether a last line counts without its newline. The program may have set `settle_after`.
    pub(crate) fn has_settled(&self, settle_after: Option<Duration>) -> bool {
        // What has replaced the file may have the rest of the line, and must be found first.
        if let Some(detached_at) = self.detached_at {
            return detached_at.elapsed() >= WRITE_PAUSE && self.is_forsaken();
        }
        self.unchanged_for() >= settle_after.unwrap_or_else(|| self.longest_pause())
    }

    fn longest_pause(&self) -> Duration {
        let may_be_log = self.cursor.has_grown || self.ends_like_a_full_buffer();
        if may_be_log && self.cursor.log.is_none() {
            LOG_PAUSE
        } else if self.cursor.log.is_some() || self.cursor.state == CursorState::InsideArchive {
            LONG_PAUSE
        } else if self.came_whole {
            Duration::ZERO
        } else {
            WRITE_PAUSE
        }
    }

    /// Whether it is detached, and no writer is likely to have it open any more.
    pub(crate) fn is_forsaken(&self) -> bool {
        let Some(detached_at) = self.detached_at else { return false };
        let pause = match self.held.as_ref().map(|file| file.metadata()) {
            Some(Ok(metadata)) if metadata.nlink() > 0 => LONG_PAUSE,
            _ if self.cursor.has_grown => WRITE_PAUSE,
            _ => Duration::ZERO,
        };
        self.unchanged_for().min(detached_at.elapsed()) >= pause
    }

    pub(crate) fn may_have_input(&self, settle_after: Option<Duration>) -> bool {
        !self.is_gone() && (!self.is_examined || (self.has_tail && self.has_settled(settle_after)))
    }

    /// Whether it has whole records to give now.
    pub(crate) fn has_input(&self) -> bool {
        self.unread_bytes() > 0 && !self.has_tail
    }

    /// How the file stands if it is not part of a backlog. What is unread then is a last line that
    /// is held back, or is in a file that has moved and must be found again.
    pub(crate) fn partition_state(&self) -> PartitionState {
        if self.is_gone() || self.cursor.state == CursorState::PassedOver {
            PartitionState::Gone
        } else if self.unread_bytes() > 0 {
            PartitionState::Blocked
        } else if self.is_live_log() {
            PartitionState::Open
        } else {
            PartitionState::Complete { unchanged_for: self.unchanged_for() }
        }
    }

    /// A compressed file counts in full until it is done.
    pub(crate) fn unread_bytes(&self) -> u64 {
        if self.is_used_up || self.is_gone() {
            return 0;
        }
        let missed = self.cursor.missed.iter().map(|missed| missed.range.end - missed.range.start);
        let uncut = match self.cursor.state {
            CursorState::InsideArchive => self.size,
            CursorState::Abandoned | CursorState::PassedOver => 0,
            _ => self.size.saturating_sub(self.cursor.covered),
        };
        missed.fold(uncut, u64::saturating_add)
    }
}
