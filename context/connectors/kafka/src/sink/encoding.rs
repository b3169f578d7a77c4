//! How a [`KafkaSink`](crate::KafkaSink) turns keys and values into bytes. Its methods choose among these.

use microbeat_dstream::{BoxError, Control};
use microbeat_formats::write_json;
use serde::Serialize;

use super::record::Payload;
pub use super::record::Produce;
#[cfg(feature = "registry")]
pub use super::registered::{Avro, FramedJson};

/// What all encodings have, whatever they encode.
pub trait Encoding: Clone + Send + Sync + 'static {
    /// Is called in each process before any record is encoded. `subjects` are what a schema
    /// registry calls the keys, or the values, of the sink's topics.
    fn prepare(&self, subjects: &[String], control: &Control) -> Result<(), BoxError> {
        let _ = (subjects, control);
        Ok(())
    }
}

/// An encoding for keys or values of the type `T`.
pub trait Encode<T>: Encoding {
    /// Appends the bytes to `out`, and says whether there are any, even none. If not, the record has
    /// no key, or is a tombstone. An error makes a bad record.
    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<bool, BoxError>;
}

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
