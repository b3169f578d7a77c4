use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// How much of a line that is too long is kept for its dead letter.
pub const EXCERPT_BYTES: usize = 1024;

/// Where records end in a run of bytes.
///
/// Every slice that is given to these methods must start at a multiple of [`unit`](Self::unit).
#[derive(Clone, Copy, Debug)]
pub enum Framing {
    /// Each record ends in a line feed.
    Lines {
        /// The encoding of the text.
        encoding: &'static Encoding,
        /// The longest line, in bytes without its end.
        max_line: usize,
    },
    /// Each record has this many bytes.
    Fixed(usize),
}

impl Framing {
    /// If an input of lines begins with a byte-order mark: its framing, and the length of the mark.
    pub fn for_bom(self, head: &[u8]) -> Option<(Self, usize)> {
        let Self::Lines { max_line, .. } = self else { return None };
        let (encoding, length) = Encoding::for_bom(head)?;
        Some((Self::Lines { encoding, max_line }, length))
    }

    pub(crate) fn encoding(self) -> &'static Encoding {
        match self {
            Self::Lines { encoding, .. } => encoding,
            Self::Fixed(_) => UTF_8,
        }
    }

    pub(crate) fn with_encoding(self, encoding: &'static Encoding) -> Self {
        match self {
            Self::Lines { max_line, .. } => Self::Lines { encoding, max_line },
            Self::Fixed(_) => self,
        }
    }

    /// In every encoding but UTF-16, the byte of a line feed is part of no other character.
    pub(crate) fn line_feed(self) -> &'static [u8] {
        match self.encoding() {
            encoding if encoding == UTF_16LE => b"\n\0",
            encoding if encoding == UTF_16BE => b"\0\n",
            _ => b"\n",
        }
    }

    pub(crate) fn carriage_return(self) -> &'static [u8] {
        match self.encoding() {
            encoding if encoding == UTF_16LE => b"\r\0",
            encoding if encoding == UTF_16BE => b"\0\r",
            _ => b"\r",
        }
    }

    /// The size of a code unit, or of a fixed record. Every record ends at a multiple of it.
    pub fn unit(self) -> usize {
        match self {
            Self::Lines { .. } => self.line_feed().len(),
            Self::Fixed(length) => length,
        }
    }

    /// The most bytes that can pass without an end: the longest record, its CR and part of its LF.
    pub fn limit(self) -> usize {
        match self {
            Self::Lines { max_line, .. } => max_line.saturating_add(2 * self.unit()),
            Self::Fixed(length) => length,
        }
    }

    /// The offset just after each whole record.
    pub fn ends(self, bytes: &[u8]) -> Box<dyn DoubleEndedIterator<Item = usize> + '_> {
        let unit = self.unit();
        let unit_ends = (1..=bytes.len() / unit).map(move |count| count * unit);
        match self {
            Self::Fixed(_) => Box::new(unit_ends),
            Self::Lines { .. } if unit == 1 => {
                Box::new(memchr::memchr_iter(b'\n', bytes).map(|at| at + 1))
            }
            Self::Lines { .. } => {
                let line_feed = self.line_feed();
                Box::new(unit_ends.filter(move |&end| bytes[..end].ends_with(line_feed)))
            }
        }
    }

    /// The number of whole records.
    pub fn count(self, bytes: &[u8]) -> u64 {
        let count = match self {
            // memchr counts much faster than it iterates.
            Self::Lines { .. } if self.unit() == 1 => memchr::memchr_iter(b'\n', bytes).count(),
            _ => self.ends(bytes).count(),
        };
        count as u64
    }

    /// The offset after the last whole record, or after `max_records` of them if there are more.
    pub fn last_end(self, bytes: &[u8], max_records: Option<u64>) -> Option<usize> {
        match max_records {
            Some(max) => self.ends(bytes).take(max as usize).last(),
            None => self.ends(bytes).next_back(),
        }
    }

    /// The cause to give for a line that is too long.
    pub fn too_long(self) -> String {
        let (Self::Lines { max_line: max, .. } | Self::Fixed(max)) = self;
        format!("the line is longer than the limit of {max} bytes, which `Format::max_line` sets")
    }

    /// What messages call the record with this number, counted from 1.
    pub fn position(self, number: u64) -> String {
        match self {
            Self::Lines { .. } => format!("line {number}"),
            Self::Fixed(_) => format!("record {number}"),
        }
    }
}
