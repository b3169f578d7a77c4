//! A range of a file. Checkpoints hold these types, so their stored form must not change.

use std::ffi::OsString;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use microbeat_formats::{Block, BlockInfo};
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

use crate::cursor::Fingerprint;
use crate::file_id::FileId;

/// This is twice the usual size, because to cut a split and check it takes eight system calls.
pub(crate) const FILE_SPLIT_BYTES: usize = 2 * microbeat_formats::SPLIT_BYTES;

/// The most that a split may hold. It always has room for one record.
#[derive(Clone, Copy)]
pub(crate) struct Portion {
    pub(crate) max_records: Option<u64>,
    /// A gzip file ignores this, and is cut as it is inflated.
    pub(crate) max_bytes: u64,
}

impl Portion {
    pub(crate) const FULL: Self = Self { max_records: None, max_bytes: FILE_SPLIT_BYTES as u64 };

    pub(crate) fn capped(self, max_records: Option<u64>) -> Self {
        match (self.max_records, max_records) {
            (Some(own), Some(cap)) => Self { max_records: Some(own.min(cap)), ..self },
            (own, cap) => Self { max_records: own.or(cap), ..self },
        }
    }
}

/// Whole records in one file.
#[derive(Serialize, Deserialize)]
pub struct FileSplit {
    pub(crate) id: FileId,
    pub(crate) name: OsString,
    /// The directory that `name` was read in, since the program that replays may watch another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) root: Option<OsString>,
    pub(crate) content: Content,
    pub(crate) checksum: Checksum,
    /// The file as it was at the cut. The reader leaves this in place only if the file has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cut_from: Option<FileVersion>,
    /// Within a process, this keeps hold of a file that is renamed or removed meanwhile.
    #[serde(skip)]
    pub(crate) file: Option<Arc<File>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FileVersion {
    #[serde(rename = "witness")]
    pub(crate) fingerprint: Fingerprint,
    pub(crate) rewrites: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Checksum {
    /// The job has no checkpoint.
    Unwanted,
    /// The reader fills it in.
    Wanted,
    /// The split was read before, so this is a replay.
    Is(u32),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Content {
    /// In a gzip file, these are offsets in its content.
    pub(crate) range: Range<u64>,
    #[serde(rename = "about")]
    pub(crate) info: BlockInfo,
    pub(crate) inflated: Option<Inflated>,
}

impl Content {
    pub(crate) fn plain(range: Range<u64>, info: BlockInfo) -> Self {
        Self { range, info, inflated: None }
    }

    pub(crate) fn inflated(start: u64, block: Block) -> Self {
        let Block { bytes, records_before, info } = block;
        let range = start..start + bytes.len() as u64;
        Self { range, info, inflated: Some(Inflated { records_before, bytes }) }
    }
}

/// What a split of a gzip file carries. It is stored as a pair.
#[derive(Deserialize)]
#[serde(from = "(u64, ByteBuf)")]
pub(crate) struct Inflated {
    pub(crate) records_before: u64,
    /// The reader takes these, so a checkpoint does not hold them.
    pub(crate) bytes: Vec<u8>,
}

impl Serialize for Inflated {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.records_before, Bytes::new(&self.bytes)).serialize(serializer)
    }
}

impl From<(u64, ByteBuf)> for Inflated {
    fn from((records_before, bytes): (u64, ByteBuf)) -> Self {
        Self { records_before, bytes: bytes.into_vec() }
    }
}
