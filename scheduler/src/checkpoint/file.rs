//! The names and the framing of checkpoint files. See `docs/checkpoint-format.md`.

use std::fmt;

use microbeat_dstream::codec::{self, CodecError};
use serde::{Serialize, de::DeserializeOwned};

const MAGIC: [u8; 8] = *b"MICROBT\n";
const VERSION: u32 = 1;
/// The magic, the version, the file's number, the body's length and checksum, and their checksum.
const HEADER: usize = 8 + 4 + 8 + 8 + 4 + 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Name {
    /// One record. They are numbered from 1, without gaps.
    Log(u64),
    /// All records up to this one, folded.
    Snapshot(u64),
}

impl Name {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let number = name.split_once('.')?.0.parse().ok().filter(|&number| number < u64::MAX)?;
        [Self::Log(number), Self::Snapshot(number)]
            .into_iter()
            .find(|known| known.to_string() == name)
    }

    pub(super) fn number(self) -> u64 {
        let (Self::Log(number) | Self::Snapshot(number)) = self;
        number
    }
}

impl fmt::Display for Name {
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

pub(super) fn encode(name: Name, body: &impl Serialize) -> Result<Vec<u8>, CodecError> {
    let mut file = vec![0; HEADER];
    codec::encode(body, &mut file)?;
    let (header, body) = file.split_at_mut(HEADER);
    let (length, sum) = ((body.len() as u64).to_le_bytes(), crc32fast::hash(body).to_le_bytes());
    let fields =
        [&MAGIC[..], &VERSION.to_le_bytes(), &name.number().to_le_bytes(), &length, &sum].concat();
    header.copy_from_slice(&[&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat());
    Ok(file)
}

pub(super) fn decode<T: DeserializeOwned>(name: Name, file: &[u8]) -> Result<T, Flaw> {
    let damaged = |problem: &str| Err(Flaw::Damaged(problem.to_owned()));
    if !file.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic) {
        return damaged("does not begin as a checkpoint file does");
    }
    let (header, body) = file.split_at_checked(HEADER).ok_or(Flaw::Torn)?;
    let field = |at: usize, len: usize| {
        header[at..at + len].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    if field(32, 4) != u64::from(crc32fast::hash(&header[..32])) {
        damaged("has a wrong checksum in its header")
    } else if field(8, 4) != u64::from(VERSION) {
        Err(Flaw::Version(field(8, 4) as u32))
    } else if field(12, 8) != name.number() {
        damaged("was written under another number")
    } else if (body.len() as u64) < field(20, 8) {
        Err(Flaw::Torn)
    } else if field(28, 4) != u64::from(crc32fast::hash(body)) {
        damaged("has a wrong checksum")
    } else {
        codec::decode(body).or_else(|error| damaged(&format!("cannot be decoded: {error}")))
    }
}
