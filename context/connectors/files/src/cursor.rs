//! How far a file has been read.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use crate::io::unless;

/// So many bytes at each end of what was read make up a file's fingerprint.
const PRINT: u64 = 256;

/// What the checkpoint holds of a file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// Relative to the root, as last seen.
    pub(crate) name: OsString,
    /// The bytes that were used; in a gzip file, of its content.
    pub(crate) offset: u64,
    /// The bytes of the file itself that must stay as they are, and their fingerprint.
    pub(crate) covered: u64,
    pub(crate) print: u32,
    pub(crate) at: Place,
    pub(crate) has_grown: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Place {
    #[default]
    BetweenRecords,
    /// In a line whose rest is dropped.
    Skipping,
    /// After a line that was taken without its newline.
    AfterUnendedLine,
    /// In a gzip file that has more content in the bytes that are covered.
    InsideArchive,
    /// In a gzip file that is passed over for good.
    Abandoned,
}

pub(crate) fn fingerprint(file: &File, covered: u64) -> io::Result<u32> {
    let (mut bytes, length) = ([0; 2 * PRINT as usize], covered.min(PRINT) as usize);
    file.read_exact_at(&mut bytes[..length], 0)?;
    file.read_exact_at(&mut bytes[length..2 * length], covered - length as u64)?;
    Ok(crc32fast::hash(&bytes[..2 * length]))
}

impl Cursor {
    pub(crate) fn witness(&self) -> Witness {
        Witness(self.covered, self.print)
    }
}

/// Tells whether a file still begins as it did when a cursor had covered so many bytes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Witness(u64, u32);

impl Witness {
    pub(crate) fn holds_for(self, file: &File) -> io::Result<bool> {
        Ok(self.0 == 0
            || unless(ErrorKind::UnexpectedEof, fingerprint(file, self.0))? == Some(self.1))
    }
}

/// A file's cursor, and what this run has seen of it.
pub(crate) struct Tracked {
    pub(crate) cursor: Cursor,
    pub(crate) size: u64,
    pub(crate) modified: SystemTime,
    /// When the size or the time last changed.
    pub(crate) changed: Instant,
    /// Whether it was opened, and found unchanged long enough after its last change that another
    /// change could not hide behind the same modification time.
    pub(crate) is_examined: bool,
    /// Whether it ends in part of a record, which waits for the file to settle.
    pub(crate) has_tail: bool,
    /// Goes up whenever it is found truncated or rewritten.
    pub(crate) rewrites: u32,
}

impl Tracked {
    pub(crate) fn new(cursor: Cursor) -> Self {
        Self {
            cursor,
            size: 0,
            modified: SystemTime::UNIX_EPOCH,
            changed: Instant::now(),
            is_examined: false,
            has_tail: false,
            rewrites: 0,
        }
    }

    pub(crate) fn observe(&mut self, metadata: &Metadata) {
        let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        if (metadata.len(), modified) != (self.size, self.modified) {
            self.has_tail = false;
            self.cursor.has_grown |= self.size > 0 && metadata.len() > self.size;
            (self.size, self.modified, self.changed, self.is_examined) =
                (metadata.len(), modified, Instant::now(), false);
        }
    }

    /// The file system's clock is the system's, whatever the job's is.
    pub(crate) fn unchanged_for(&self) -> Duration {
        self.modified.elapsed().unwrap_or_default().max(self.changed.elapsed())
    }

    pub(crate) fn has_settled(&self, settle: [Duration; 2]) -> bool {
        self.unchanged_for() >= settle[usize::from(self.cursor.has_grown)]
    }

    /// The bytes of the file that wait to be read. A gzip file waits whole until it is done.
    pub(crate) fn unread(&self) -> u64 {
        match self.cursor.at {
            Place::InsideArchive => self.size,
            Place::Abandoned => 0,
            _ => self.size.saturating_sub(self.cursor.covered),
        }
    }
}
