use std::fs::Metadata;
use std::time::{Duration, Instant, SystemTime};

use microbeat_dstream::PartitionState;

use crate::cursor::{Cursor, CursorState};

/// How long a file must stay unchanged before a last line with no newline counts as complete.
#[derive(Clone, Copy)]
pub(crate) struct SettleTimes {
    /// For a file that appeared whole.
    pub(crate) whole: Duration,
    /// For a file that was seen to grow.
    pub(crate) grown: Duration,
}

impl Default for SettleTimes {
    fn default() -> Self {
        Self { whole: Duration::from_secs(60), grown: Duration::from_secs(60 * 60) }
    }
}

/// A file's cursor, and what this run has seen of the file.
pub(crate) struct TrackedFile {
    pub(crate) cursor: Cursor,
    pub(crate) size: u64,
    pub(crate) modified: SystemTime,
    /// When this run last saw `size` or `modified` change.
    change_seen_at: Instant,
    /// Whether the file was opened so long after its last change that no other change can hide
    /// behind the same modification time.
    pub(crate) is_examined: bool,
    /// Whether the file ends in part of a record, which waits for the file to settle.
    pub(crate) has_tail: bool,
    /// Whether the file has no more to give, even if the cursor is short of its end, as it is in a
    /// file that holds only a byte order mark.
    pub(crate) is_used_up: bool,
    /// How often the file was found truncated or rewritten.
    pub(crate) rewrites: u32,
}

impl TrackedFile {
    pub(crate) fn new(cursor: Cursor) -> Self {
        Self {
            cursor,
            size: 0,
            modified: SystemTime::UNIX_EPOCH,
            change_seen_at: Instant::now(),
            is_examined: false,
            has_tail: false,
            is_used_up: false,
            rewrites: 0,
        }
    }

    pub(crate) fn observe(&mut self, metadata: &Metadata) {
        let size = metadata.len();
        let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        if size == self.size && modified == self.modified {
            return;
        }
        if self.size > 0 && size > self.size {
            self.cursor.has_grown = true;
        }
        self.size = size;
        self.modified = modified;
        self.change_seen_at = Instant::now();
        self.is_examined = false;
        self.has_tail = false;
        self.is_used_up = false;
    }

    /// This goes by the system's clock, as the file system does, whatever clock the job has.
    pub(crate) fn unchanged_for(&self) -> Duration {
        let since_modified = self.modified.elapsed().unwrap_or_default();
        since_modified.max(self.change_seen_at.elapsed())
    }

    pub(crate) fn has_settled(&self, times: SettleTimes) -> bool {
        let needed = if self.cursor.has_grown { times.grown } else { times.whole };
        self.unchanged_for() >= needed
    }

    pub(crate) fn may_have_input(&self, times: SettleTimes) -> bool {
        !self.is_examined || (self.has_tail && self.has_settled(times))
    }

    /// How the file stands if it is not part of a backlog. What is unread then is a last line that
    /// is held back, or is in a file that has moved and must be found again.
    pub(crate) fn partition_state(&self) -> PartitionState {
        if self.unread_bytes() > 0 {
            PartitionState::Blocked
        } else if self.cursor.has_grown {
            PartitionState::Open
        } else {
            PartitionState::Complete { unchanged_for: self.unchanged_for() }
        }
    }

    /// A gzip file counts in full until it is done.
    pub(crate) fn unread_bytes(&self) -> u64 {
        if self.is_used_up {
            return 0;
        }
        match self.cursor.state {
            CursorState::InsideGzip => self.size,
            CursorState::Abandoned => 0,
            _ => self.size.saturating_sub(self.cursor.covered),
        }
    }
}
