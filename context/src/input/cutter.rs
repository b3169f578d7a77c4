//! Cuts bytes that arrive in order into blocks of whole records.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::SPLIT_BYTES;
use super::format::About;
use super::framing::{EXCERPT, Framing};

/// Bytes that were read and not yet used.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// How many were used before these.
    pub(super) offset: u64,
}

impl Buffer {
    pub(super) fn unused(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    pub(super) fn consume(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }

    /// Reads once.
    pub(super) fn fill(&mut self, reader: &mut impl Read) -> io::Result<usize> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.bytes.resize(self.end + SPLIT_BYTES, 0);
        self.bytes.shrink_to(4 * self.bytes.len());
        reader.read(&mut self.bytes[self.end..]).inspect(|length| self.end += length)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Block {
    #[serde(with = "serde_bytes")]
    pub(super) bytes: Vec<u8>,
    /// How many records came before it in its input.
    pub(super) first: u64,
    pub(super) about: About,
}

pub(super) struct Cutter {
    pub(super) framing: Framing,
    /// The offset of the last block.
    pub(super) start: u64,
    records: u64,
    /// So many unused bytes are known to hold no end.
    searched: usize,
    /// The rest of a line that was too long is being dropped.
    skipping: bool,
}

impl Cutter {
    /// For the start of an input.
    pub(super) fn new(framing: Framing) -> Self {
        Self { framing, start: 0, records: 0, searched: 0, skipping: false }
    }

    /// The next block, if there is one yet. At the end of the input, a last line needs no newline.
    pub(super) fn cut(
        &mut self,
        buffer: &mut Buffer,
        max_records: Option<u64>,
        at_end: bool,
    ) -> Option<Block> {
        if buffer.offset == 0
            && let (framing, mark @ 1..) = self.framing.for_input(buffer.unused())
        {
            (self.framing, self.searched) = (framing, 0);
            buffer.consume(mark);
        }
        self.start = buffer.offset;
        let whole_units = |bytes: &[u8]| bytes.len() - bytes.len() % self.framing.unit();
        if self.skipping {
            let end = self.framing.ends(buffer.unused()).next();
            let dropped = end.unwrap_or(whole_units(buffer.unused()));
            buffer.consume(dropped);
            self.skipping = end.is_none();
            // An empty block, so that an endless line does not keep its caller for ever.
            return (dropped > 0).then(Block::default);
        }
        let (bytes, searched) = (buffer.unused(), std::mem::take(&mut self.searched));
        let (used, kept, defect) = match self.framing.cut(&bytes[searched..], max_records) {
            Some(end) => (searched + end, searched + end, None),
            None if bytes.len() > self.framing.limit() => {
                self.skipping = true;
                (whole_units(bytes), bytes.len().min(EXCERPT), Some(self.framing.too_long()))
            }
            None if at_end && !bytes.is_empty() => (bytes.len(), bytes.len(), None),
            None => {
                self.searched = whole_units(bytes);
                return None;
            }
        };
        let block = Block {
            bytes: bytes[..kept].to_vec(),
            first: self.records,
            about: About::new(self.framing, defect),
        };
        self.records += self.framing.count(&block.bytes).max(1);
        buffer.consume(used);
        Some(block)
    }

    /// A bad record for a failure of the input itself.
    pub(super) fn failure(&self, cause: String) -> Block {
        Block {
            bytes: Vec::new(),
            first: self.records,
            about: About::new(self.framing, Some(cause)),
        }
    }
}
