//! How far a file has been read. Checkpoints hold these types, so their stored form may only grow.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use microbeat_dstream::Time;
use microbeat_formats::BlockInfo;
use serde::{Deserialize, Serialize};

use crate::file_id::Inode;
use crate::fingerprint::{Fingerprint, Head};

/// What the checkpoint holds of a file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The file's path below the root, as it was last seen.
    pub(crate) name: OsString,
    /// How many bytes were used. In a compressed file, these are bytes of its content.
    pub(crate) offset: u64,
    /// How many bytes of the file itself must stay as they are.
    pub(crate) covered: u64,
    #[serde(rename = "print")]
    covered_crc: u32,
    #[serde(rename = "at")]
    pub(crate) state: CursorState,
    pub(crate) has_grown: bool,
    /// The file's size when it was last opened, by which a later run can tell that it has grown.
    #[serde(default)]
    pub(crate) size: u64,
    #[serde(default, skip_serializing_if = "Head::is_empty")]
    pub(crate) head: Head,
    /// The inode that the file has now, if that is not the one in its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) moved_to: Option<Inode>,
    /// The name of the log that the file was rotated out of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log: Option<OsString>,
    /// Whether the older rotations of this file have cursors, so that one without is new.
    #[serde(default)]
    pub(crate) knows_rotations: bool,
    /// Its modification time when it was first seen. A rotation of it is newer than that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_modified: Option<Time>,
    /// Whether the file has left a name, and not all rotations that came with that may be known yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_just_left: bool,
    /// By the system's clock. The cursor of a file that is gone waits for one that continues it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) gone_since: Option<Time>,
    /// Splits before `offset` that were cut, and that a worker then did not find.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) missed: Vec<Missed>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum CursorState {
    #[default]
    BetweenRecords,
    /// The cursor is in a line whose rest is dropped.
    Skipping,
    /// The last line was taken without its newline.
    AfterUnendedLine,
    /// The covered bytes of this compressed file hold more content.
    InsideArchive,
    /// No more of the file is read.
    Abandoned,
    /// The file is no input, but is named like a rotation of some. It is known so that it is never
    /// taken for a new one.
    PassedOver,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Missed {
    pub(crate) range: Range<u64>,
    pub(crate) info: BlockInfo,
    /// The file as it was at the cut.
    pub(crate) witness: Fingerprint,
}

impl Cursor {
    pub(crate) fn new(name: OsString, log: Option<OsString>) -> Self {
        Self { name, log, knows_rotations: true, ..Self::default() }
    }

    /// The name of the log that it is, or was.
    pub(crate) fn log_name(&self) -> &Path {
        self.log.as_ref().unwrap_or(&self.name).as_ref()
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint { covered: self.covered, crc: self.covered_crc }
    }

    /// Notes that the first `length` bytes of `file` must stay as they are now.
    pub(crate) fn cover(&mut self, file: &File, length: u64) -> io::Result<()> {
        let fingerprint = Fingerprint::of(file, length)?;
        self.head.extend(file, length)?;
        self.covered_crc = fingerprint.crc;
        self.covered = length;
        Ok(())
    }

    /// Like `cover`, for another file than before, which may be compressed or shorter.
    pub(crate) fn cover_anew(&mut self, file: &File, length: u64) -> io::Result<()> {
        self.head = Head::default();
        for missed in &mut self.missed {
            missed.witness = Fingerprint::default();
        }
        self.cover(file, length)
    }

    /// Whether `file` still begins with all that was cut from it.
    pub(crate) fn fits(&self, file: &File) -> io::Result<bool> {
        for missed in &self.missed {
            if !missed.witness.matches(file)? {
                return Ok(false);
            }
        }
        self.fingerprint().matches(file)
    }

    /// Whether all from `offset` on is left unread.
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.state, CursorState::Abandoned | CursorState::PassedOver)
    }
}
