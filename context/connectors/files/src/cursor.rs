//! How far a file has been read. Checkpoints hold these types, so their stored form must not change.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::io::none_if;

/// A fingerprint samples this many bytes at each end of what it covers.
const SAMPLE_BYTES: usize = 256;

/// What the checkpoint holds of a file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The file's path below the root, as it was last seen.
    pub(crate) name: OsString,
    /// How many bytes were used. In a gzip file, these are bytes of its content.
    pub(crate) offset: u64,
    /// How many bytes of the file itself must stay as they are.
    pub(crate) covered: u64,
    #[serde(rename = "print")]
    covered_crc: u32,
    #[serde(rename = "at")]
    pub(crate) state: CursorState,
    pub(crate) has_grown: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum CursorState {
    #[default]
    BetweenRecords,
    /// The cursor is in a line whose rest is dropped.
    Skipping,
    /// The last line was taken without its newline.
    AfterUnendedLine,
    /// The covered bytes of this gzip file hold more content.
    #[serde(rename = "InsideArchive")]
    InsideGzip,
    /// This gzip file is passed over for good.
    Abandoned,
}

impl Cursor {
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint { covered: self.covered, crc: self.covered_crc }
    }

    /// Notes that the first `length` bytes of `file` must stay as they are now.
    pub(crate) fn cover(&mut self, file: &File, length: u64) -> io::Result<()> {
        self.covered_crc = sample_crc(file, length)?;
        self.covered = length;
        Ok(())
    }

    /// Makes the file look rewritten, so that it is read from its start, after a crash too.
    pub(crate) fn spoil_fingerprint(&mut self) {
        self.covered_crc = !self.covered_crc;
    }

    pub(crate) fn rewind(&mut self) {
        let name = std::mem::take(&mut self.name);
        *self = Self { name, has_grown: self.has_grown, ..Self::default() };
    }
}

/// Tells whether a file still begins as it did.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(u64, u32)", into = "(u64, u32)")]
pub(crate) struct Fingerprint {
    covered: u64,
    crc: u32,
}

impl Fingerprint {
    pub(crate) fn matches(self, file: &File) -> io::Result<bool> {
        if self.covered == 0 {
            return Ok(true);
        }
        let crc = none_if(ErrorKind::UnexpectedEof, sample_crc(file, self.covered))?;
        Ok(crc == Some(self.crc))
    }
}

impl From<(u64, u32)> for Fingerprint {
    fn from((covered, crc): (u64, u32)) -> Self {
        Self { covered, crc }
    }
}

impl From<Fingerprint> for (u64, u32) {
    fn from(fingerprint: Fingerprint) -> Self {
        (fingerprint.covered, fingerprint.crc)
    }
}

fn sample_crc(file: &File, covered: u64) -> io::Result<u32> {
    let length = covered.min(SAMPLE_BYTES as u64) as usize;
    let mut samples = [0; 2 * SAMPLE_BYTES];
    let samples = &mut samples[..2 * length];
    file.read_exact_at(&mut samples[..length], 0)?;
    file.read_exact_at(&mut samples[length..], covered - length as u64)?;
    Ok(crc32fast::hash(samples))
}
