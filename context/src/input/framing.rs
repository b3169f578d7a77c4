//! Where records end in a run of bytes.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// How much of a line that is too long is kept for its dead letter.
pub(super) const EXCERPT: usize = 1024;

/// Every slice given to these methods starts where a record, or at least a code unit, does.
#[derive(Clone, Copy, Debug)]
pub(super) enum Framing {
    Lines { encoding: &'static Encoding, max: usize },
    Fixed(usize),
}

impl Framing {
    /// The framing of an input that begins with `head`, and the length of its byte-order mark.
    pub(super) fn for_input(self, head: &[u8]) -> (Self, usize) {
        match (self, Encoding::for_bom(head)) {
            (Self::Lines { max, .. }, Some((encoding, length))) => {
                (Self::Lines { encoding, max }, length)
            }
            _ => (self, 0),
        }
    }

    pub(super) fn encoding(self) -> &'static Encoding {
        if let Self::Lines { encoding, .. } = self { encoding } else { UTF_8 }
    }

    /// A line feed. In every encoding but UTF-16, that byte is part of no other character.
    pub(super) fn newline(self) -> &'static [u8] {
        match self.encoding() {
            encoding if encoding == UTF_16LE => b"\n\0",
            encoding if encoding == UTF_16BE => b"\0\n",
            _ => b"\n",
        }
    }

    /// A search for the end of a record can start only at a multiple of this.
    pub(super) fn unit(self) -> usize {
        if let Self::Fixed(length) = self { length } else { self.newline().len() }
    }

    /// More bytes than this without an end are too many for a record, its CR and part of its LF.
    pub(super) fn limit(self) -> usize {
        match self {
            Self::Lines { max, .. } => max.saturating_add(2 * self.unit()),
            Self::Fixed(length) => length,
        }
    }

    /// The offset just after each whole record.
    pub(super) fn ends(self, bytes: &[u8]) -> Box<dyn DoubleEndedIterator<Item = usize> + '_> {
        let units = bytes.chunks_exact(self.unit()).enumerate();
        match (self, self.newline()) {
            (Self::Fixed(length), _) => Box::new(units.map(move |(index, _)| (index + 1) * length)),
            (_, [byte]) => Box::new(memchr::memchr_iter(*byte, bytes).map(|at| at + 1)),
            (_, newline) => Box::new(
                units.filter(move |(_, unit)| *unit == newline).map(|(index, _)| 2 * index + 2),
            ),
        }
    }

    pub(super) fn count(self, bytes: &[u8]) -> u64 {
        match (self, self.newline()) {
            (Self::Lines { .. }, [byte]) => memchr::memchr_iter(*byte, bytes).count() as u64,
            _ => self.ends(bytes).count() as u64,
        }
    }

    /// The offset after the last whole record, or after `max_records` if there are more.
    pub(super) fn cut(self, bytes: &[u8], max_records: Option<u64>) -> Option<usize> {
        match max_records {
            Some(max) => self.ends(bytes).take(max as usize).last(),
            None => self.ends(bytes).next_back(),
        }
    }

    pub(super) fn too_long(self) -> String {
        let (Self::Lines { max, .. } | Self::Fixed(max)) = self;
        format!("the line is longer than the limit of {max} bytes, which `Format::max_line` sets")
    }

    /// What to call record `number`, from 1.
    pub(super) fn position(self, number: u64) -> String {
        format!("{} {number}", if let Self::Fixed(_) = self { "record" } else { "line" })
    }
}
