//! Whole values to bytes and back.

use std::cell::Cell;
use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::de::Decoder;
use super::error::CodecError;
use super::ser::Encoder;

/// Appends the encoding of `value` to `out`.
#[inline]
pub fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
    value.serialize(&mut Encoder::new(out))
}

/// The encoding of `value`.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, CodecError> {
    let mut out = Vec::new();
    encode(value, &mut out)?;
    Ok(out)
}

/// The value that `bytes` holds, with nothing left over.
#[inline]
pub fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, CodecError> {
    match decode_first(bytes)? {
        (value, []) => Ok(value),
        _ => Err(CodecError::new("bytes are left over after the value")),
    }
}

/// The value that `bytes` begins with, and the bytes after it.
#[inline]
pub(crate) fn decode_first<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
) -> Result<(T, &'de [u8]), CodecError> {
    let mut decoder = Decoder::new(bytes);
    let value = T::deserialize(&mut decoder)?;
    Ok((value, decoder.rest()))
}

/// A hash of the encoding of `value`, which tells within one process whether it has changed.
pub(crate) fn digest<T: Serialize + ?Sized>(value: &T) -> Result<u64, CodecError> {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    with_scratch(|scratch| {
        encode(value, scratch)?;
        Ok(HASHER.hash_one(scratch.as_slice()))
    })
}

/// Orders two values by their bytes, which settles a tie the same way on every worker.
pub(crate) fn compare_encodings<T: Serialize>(a: &T, b: &T) -> Ordering {
    with_scratch(|scratch| {
        // A value that cannot be encoded is ordered by as much of it as can.
        let _ = encode(a, scratch);
        let middle = scratch.len();
        let _ = encode(b, scratch);
        scratch[..middle].cmp(&scratch[middle..])
    })
}

fn with_scratch<R>(work: impl FnOnce(&mut Vec<u8>) -> R) -> R {
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut scratch = SCRATCH.take();
    let result = work(&mut scratch);
    scratch.clear();
    SCRATCH.set(scratch);
    result
}
