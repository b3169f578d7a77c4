//! Tells whether a file begins with what was read of one, without keeping that.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::hole::hole_length;
use crate::io::none_if;

/// A fingerprint samples this many bytes at each end of what it covers.
const SAMPLE_BYTES: u64 = 256;
/// How much of a file's start a [`Head`] stands for.
pub(crate) const HEAD_BYTES: u64 = 1024;

/// Stands for the first `covered` bytes of a file. It is stored as a pair.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, u32)", into = "(u64, u32)")]
pub(crate) struct Fingerprint {
    pub(crate) covered: u64,
    pub(crate) crc: u32,
}

impl Fingerprint {
    pub(crate) fn of(file: &File, covered: u64) -> io::Result<Self> {
        let length = covered.min(SAMPLE_BYTES);
        let mut samples = [0; 2 * SAMPLE_BYTES as usize];
        let samples = &mut samples[..2 * length as usize];
        let (first, last) = samples.split_at_mut(length as usize);
        file.read_exact_at(first, 0)?;
        file.read_exact_at(last, covered - length)?;
        Ok(Self { covered, crc: crc32fast::hash(samples) })
    }

    /// Like `of`, for content that can only be read in order.
    pub(crate) fn of_stream(mut content: impl Read, covered: u64) -> io::Result<Self> {
        let length = covered.min(SAMPLE_BYTES);
        let mut first = vec![0; length as usize];
        content.read_exact(&mut first)?;
        let mut whole = first.as_slice().chain(content);
        io::copy(&mut whole.by_ref().take(covered - length), &mut io::sink())?;
        let mut last = vec![0; length as usize];
        whole.read_exact(&mut last)?;
        Ok(Self { covered, crc: crc32fast::hash(&[first, last].concat()) })
    }

    pub(crate) fn matches(self, file: &File) -> io::Result<bool> {
        if self.covered == 0 {
            return Ok(true);
        }
        Ok(none_if(ErrorKind::UnexpectedEof, Self::of(file, self.covered))? == Some(self))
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

/// The checksums of a file's first 1, 2, 4 and so on bytes after any hole. Unlike a fingerprint, it can be held
/// against a file that is shorter than what was read.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head(Vec<u32>);

impl Head {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in as much of the first `covered` bytes of `file` as it has room for.
    pub(crate) fn extend(&mut self, file: &File, covered: u64) -> io::Result<()> {
        if covered.min(HEAD_BYTES) >= 1 << self.0.len() {
            self.0 = checksums(&first_bytes(file, covered)?).collect();
        }
        Ok(())
    }

    /// Whether a file that starts with `bytes` has the same start, as far as both go.
    pub(crate) fn agrees_with(&self, bytes: &[u8]) -> bool {
        checksums(bytes).zip(&self.0).all(|(theirs, ours)| theirs == *ours)
    }
}

/// What a [`Head`] is made from, in the first `size` bytes of `file`.
pub(crate) fn first_bytes(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let start = hole_length(file, size)?;
    let mut bytes = vec![0; (size - start).min(HEAD_BYTES) as usize];
    let length = file.read_at(&mut bytes, start)?;
    bytes.truncate(length);
    Ok(bytes)
}

fn checksums(bytes: &[u8]) -> impl Iterator<Item = u32> {
    let lengths = (0..).map(|power| 1 << power).take_while(|&length| length <= bytes.len());
    lengths.map(|length| crc32fast::hash(&bytes[..length]))
}
