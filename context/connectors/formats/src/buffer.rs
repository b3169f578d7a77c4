use std::io::{self, Read};

/// A split of this size is about a millisecond of work, and stays in the second-level cache.
pub const SPLIT_BYTES: usize = 128 << 10;

/// Bytes that were read and not yet used.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    offset: u64,
}

impl Buffer {
    /// The bytes that wait.
    #[inline]
    pub fn unused(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Where the unused bytes begin in the input.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Marks the first `length` unused bytes as used.
    #[inline]
    pub fn consume(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }

    /// Reads once, up to [`SPLIT_BYTES`], and returns how many bytes came.
    pub fn fill(&mut self, reader: &mut impl Read) -> io::Result<usize> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        self.bytes.resize(self.end + SPLIT_BYTES, 0);
        // This gives back the memory that one very long record took.
        self.bytes.shrink_to(4 * self.bytes.len());
        let length = reader.read(&mut self.bytes[self.end..])?;
        self.end += length;
        Ok(length)
    }
}
