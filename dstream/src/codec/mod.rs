//! The self-describing encoding of everything that is stored or sent between processes.
//!
//! It has JSON's shape, so `serde_json::Value`, flattened and untagged types come back and a struct
//! can gain a defaulted field. Unlike JSON, MessagePack and CBOR, it tells `Some(None)` and
//! `Some(())` from `None`, which an outer join can produce. `docs/checkpoint-format.md` has the tags.
//!
//! ```
//! use microbeat_dstream::codec;
//!
//! let value = (String::from("key"), Some(None::<u8>));
//! assert_eq!(codec::decode(&codec::to_vec(&value)?), Ok(value));
//! # Ok::<(), codec::CodecError>(())
//! ```

mod de;
mod fields;
mod ser;

use serde::{Deserialize, Serialize};

pub(crate) use de::Decoder;
pub(crate) use fields::FieldCheck;
pub(crate) use ser::put_varint;

/// Deeper values are refused, so that a damaged file cannot overflow the stack.
const MAX_DEPTH: usize = 256;

mod tag {
    /// Tags up to this one are the unsigned integer itself.
    pub(super) const LAST_SMALL: u8 = 0x7f;
    /// From here to `LAST_SHORT_STR`, a string whose length is the distance from here.
    pub(super) const SHORT_STR: u8 = 0x80;
    pub(super) const LAST_SHORT_STR: u8 = 0xbf;
    pub(super) const UNSIGNED: u8 = 0xc0;
    pub(super) const NEGATIVE: u8 = 0xc1;
    pub(super) const U128: u8 = 0xc2;
    pub(super) const I128: u8 = 0xc3;
    pub(super) const F32: u8 = 0xc4;
    pub(super) const F64: u8 = 0xc5;
    pub(super) const STR: u8 = 0xc6;
    pub(super) const BYTES: u8 = 0xc7;
    pub(super) const FALSE: u8 = 0xc8;
    pub(super) const TRUE: u8 = 0xc9;
    pub(super) const UNIT: u8 = 0xca;
    pub(super) const NONE: u8 = 0xcb;
    /// Written only before `NONE`, `SOME` or `UNIT`, so that a `T` can later be read as an `Option<T>`.
    pub(super) const SOME: u8 = 0xcc;
    pub(super) const SEQ: u8 = 0xcd;
    pub(super) const MAP: u8 = 0xce;
    pub(super) const END: u8 = 0xcf;
}

/// A value could not be encoded, or bytes are not a value of the type asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
#[allow(clippy::box_collection, reason = "a one-word error keeps results in registers")]
pub struct CodecError(Box<String>);

impl CodecError {
    #[cold]
    pub(crate) fn new(message: impl std::fmt::Display) -> Self {
        Self(Box::new(message.to_string()))
    }

    fn too_deep() -> Self {
        Self::new(format_args!("the value is nested more than {MAX_DEPTH} levels deep"))
    }
}

impl serde::ser::Error for CodecError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for CodecError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

/// Appends the encoding of `value` to `out`.
#[inline]
pub fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
    value.serialize(&mut ser::Encoder::new(out))
}

/// The encoding of `value`.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, CodecError> {
    let mut out = Vec::new();
    encode(value, &mut out).map(|()| out)
}

/// About how much memory `value` takes: its own size, and its encoding's for what it owns.
pub fn footprint<T: Serialize>(value: &T) -> usize {
    thread_local!(static SCRATCH: std::cell::Cell<Vec<u8>> = const { std::cell::Cell::new(Vec::new()) });
    let mut owned = 0;
    if std::mem::needs_drop::<T>() {
        let mut scratch = SCRATCH.take();
        // What was written before an error is still the best guess.
        let _ = encode(value, &mut scratch);
        owned = scratch.drain(..).len();
        SCRATCH.set(scratch);
    }
    size_of::<T>() + owned
}

/// The value that `bytes` holds, with nothing left over.
#[inline]
pub fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, CodecError> {
    let mut decoder = Decoder::new(bytes);
    let value = T::deserialize(&mut decoder)?;
    match decoder.rest() {
        [] => Ok(value),
        _ => Err(CodecError::new("bytes are left over after the value")),
    }
}
