//! The encodings that need no schema.

use microbeat_dstream::BoxError;
use microbeat_formats::write_json;
use serde::Serialize;

use super::encode::{Encode, Encoding};
use crate::sink::record::Payload;

/// The bytes of a [`Payload`], as they are.
#[derive(Clone)]
pub struct Raw;

impl Encoding for Raw {}

impl<T: Payload> Encode<T> for Raw {
    #[inline]
    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<bool, BoxError> {
        let Some(bytes) = item.bytes() else { return Ok(false) };
        out.extend_from_slice(bytes);
        Ok(true)
    }
}

/// JSON, where `null` is a tombstone.
#[derive(Clone)]
pub struct Json;

impl Encoding for Json {}

impl<T: Serialize> Encode<T> for Json {
    #[inline]
    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<bool, BoxError> {
        let start = out.len();
        write_json(item, out)?;
        Ok(&out[start..] != b"null")
    }
}
