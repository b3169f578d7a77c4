//! Avro's numbers and lengths as bytes.

use crate::error::{Error, Result};

#[inline]
pub(crate) fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

#[inline]
pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// What is left of a record.
pub(crate) struct Input<'de>(pub(crate) &'de [u8]);

impl<'de> Input<'de> {
    #[inline]
    pub(crate) fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(Error::new("a number is longer than 64 bits"))
    }

    /// Reads an index, and returns that one of `choices`.
    #[inline]
    pub(crate) fn choice<'a, T>(&mut self, choices: &'a [T]) -> Result<&'a T> {
        let index = self.long()?;
        let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
        choice.ok_or_else(|| Error::new(format!("a union or an enum has no number {index}")))
    }

    /// Without a `size`, the bytes follow their length.
    #[inline]
    pub(crate) fn bytes(&mut self, size: Option<usize>) -> Result<&'de [u8]> {
        let length = match size {
            Some(size) => size,
            None => self.long()?.try_into().unwrap_or(usize::MAX),
        };
        self.0.split_off(..length).ok_or_else(|| Error::new("the record ends too soon"))
    }

    #[inline]
    pub(crate) fn str(&mut self) -> Result<&'de str> {
        str::from_utf8(self.bytes(None)?).map_err(Error::new)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(Some(N))?.try_into().expect("it has that length"))
    }
}
