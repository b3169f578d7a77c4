//! A range of a file. Checkpoints hold these types, so their stored form may only grow.

use std::ffi::OsString;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use microbeat_dstream::SourceContext;
use microbeat_formats::{Block, BlockInfo};
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

use crate::cursor::{Cursor, Missed};
use crate::file_id::{FileId, Inode};
use crate::fingerprint::Fingerprint;

/// This is twice the usual size, because to cut a split and check it takes eight system calls.
pub(crate) const FILE_SPLIT_BYTES: usize = 2 * microbeat_formats::SPLIT_BYTES;

pub(crate) const LINE_WENT_ON: &str = "the file had ended here with no newline, so the line was taken \
    as complete, but it has gone on. `Files::settle_after` says how long to wait for a writer";

/// Whether `rest` adds nothing to a line but its end, in any encoding.
pub(crate) fn only_ends_a_line(rest: &[u8]) -> bool {
    rest.iter().all(|byte| b"\r\n\0".contains(byte))
}

/// The most that a split may hold. It always has room for one record.
#[derive(Clone, Copy)]
pub(crate) struct Portion {
    pub(crate) max_records: Option<u64>,
    /// A compressed file ignores this, and is cut as it is inflated.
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
    /// These two are the cursor's, and help a replay to find the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) moved_to: Option<Inode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log: Option<OsString>,
    /// Where its log is known to be rotated into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) olddir: Option<OsString>,
    /// The file as it was at the cut. The reader takes this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) witness: Option<Fingerprint>,
    /// What the split held, if the reader has emptied it because the file had changed or gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) missed: Option<Missed>,
    /// Within a process, this keeps hold of a file that is renamed or removed meanwhile.
    #[serde(skip)]
    pub(crate) file: Option<Arc<File>>,
}

impl FileSplit {
    pub(crate) fn new(
        id: FileId,
        cursor: &Cursor,
        content: Content,
        file: Option<Arc<File>>,
        context: &SourceContext,
    ) -> Self {
        Self {
            id,
            name: cursor.name.clone(),
            root: None,
            content,
            checksum: if context.is_durable() { Checksum::Wanted } else { Checksum::Unwanted },
            moved_to: cursor.moved_to,
            log: cursor.log.clone(),
            olddir: None,
            witness: Some(cursor.fingerprint()),
            missed: None,
            file,
        }
    }

    /// A bad record that stands for a file or a folder that cannot be read.
    pub(crate) fn unreadable(
        id: FileId,
        name: OsString,
        info: BlockInfo,
        context: &SourceContext,
    ) -> Self {
        Self::new(id, &Cursor::new(name, None), Content::plain(0..0, info), None, context)
    }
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
    /// In a compressed file, these are offsets in its content.
    pub(crate) range: Range<u64>,
    #[serde(rename = "about")]
    pub(crate) info: BlockInfo,
    pub(crate) inflated: Option<Inflated>,
    /// The bytes themselves, if they may not be found again. A checkpoint holds these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) kept: Option<ByteBuf>,
}

impl Content {
    pub(crate) fn plain(range: Range<u64>, info: BlockInfo) -> Self {
        Self { range, info, inflated: None, kept: None }
    }

    pub(crate) fn inflated(start: u64, block: Block) -> Self {
        let Block { bytes, records_before, info } = block;
        let range = start..start + bytes.len() as u64;
        Self { range, info, inflated: Some(Inflated { records_before, bytes }), kept: None }
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    pub(crate) fn keep(&mut self, bytes: Vec<u8>) {
        self.kept = Some(bytes.into());
    }

    pub(crate) fn keep_inflated(&mut self) {
        if let Some(inflated) = &mut self.inflated {
            self.kept = Some(std::mem::take(&mut inflated.bytes).into());
        }
    }
}

/// What a split of a compressed file carries. It is stored as a pair.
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
