//! The names and the framing of checkpoint files.

use std::fmt;

use microbeat_dstream::codec::{self, CodecError};
use serde::Serialize;

const MAGIC: [u8; 8] = *b"MICROBT\n";

/// Where the fields of the header begin. Each is little-endian.
const VERSION_AT: usize = 8;
const NUMBER_AT: usize = 12;
const LENGTH_AT: usize = 20;
const BODY_CHECKSUM_AT: usize = 28;
const HEADER_CHECKSUM_AT: usize = 32;
const HEADER: usize = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    V1 = 1,
    V2 = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileName {
    /// One record. They are numbered from 1, without gaps.
    Log(u64),
    /// All records up to this one, folded.
    Snapshot(u64),
}

impl FileName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (number, _) = name.split_once('.')?;
        let number = number.parse().ok().filter(|&number| number < u64::MAX)?;
        [Self::Log(number), Self::Snapshot(number)]
            .into_iter()
            .find(|known| known.to_string() == name)
    }

    pub(super) fn number(self) -> u64 {
        let (Self::Log(number) | Self::Snapshot(number)) = self;
        number
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log(number) => write!(f, "{number:012}.log"),
            Self::Snapshot(number) => write!(f, "{number:012}.snapshot"),
        }
    }
}

pub(super) enum Flaw {
    /// What there is may be right, but it stops short.
    Torn,
    Damaged(String),
    Version(u32),
}

impl From<CodecError> for Flaw {
    fn from(error: CodecError) -> Self {
        Self::Damaged(format!("cannot be decoded: {error}"))
    }
}

pub(super) fn frame(name: FileName, body: &impl Serialize) -> Result<Vec<u8>, CodecError> {
    let mut file = vec![0; HEADER];
    codec::encode(body, &mut file)?;
    let body = &file[HEADER..];
    let mut header = MAGIC.to_vec();
    header.extend((Format::V2 as u32).to_le_bytes());
    header.extend(name.number().to_le_bytes());
    header.extend((body.len() as u64).to_le_bytes());
    header.extend(crc32fast::hash(body).to_le_bytes());
    header.extend(crc32fast::hash(&header).to_le_bytes());
    file[..HEADER].copy_from_slice(&header);
    Ok(file)
}

/// Checks a file, and returns its format and its body.
pub(super) fn unframe(name: FileName, file: &[u8]) -> Result<(Format, &[u8]), Flaw> {
    let damaged = |problem: &str| Err(Flaw::Damaged(problem.to_owned()));
    if !MAGIC.starts_with(&file[..file.len().min(MAGIC.len())]) {
        return damaged("does not begin as a checkpoint file does");
    }
    let (header, body) = file.split_first_chunk::<HEADER>().ok_or(Flaw::Torn)?;
    let u32_at = |at| u32::from_le_bytes(field(header, at));
    let u64_at = |at| u64::from_le_bytes(field(header, at));
    if u32_at(HEADER_CHECKSUM_AT) != crc32fast::hash(&header[..HEADER_CHECKSUM_AT]) {
        return damaged("has a wrong checksum in its header");
    }
    let format = match u32_at(VERSION_AT) {
        1 => Format::V1,
        2 => Format::V2,
        later => return Err(Flaw::Version(later)),
    };
    if u64_at(NUMBER_AT) != name.number() {
        return damaged("was written under another number");
    }
    if (body.len() as u64) < u64_at(LENGTH_AT) {
        return Err(Flaw::Torn);
    }
    if u32_at(BODY_CHECKSUM_AT) != crc32fast::hash(body) {
        return damaged("has a wrong checksum");
    }
    Ok((format, body))
}

fn field<const N: usize>(header: &[u8; HEADER], at: usize) -> [u8; N] {
    *header[at..].first_chunk().expect("the field is inside the header")
}
