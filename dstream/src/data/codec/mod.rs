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
mod error;
mod fields;
mod footprint;
mod raw_value;
mod read_back;
mod ser;
mod tag;
mod value;

pub(crate) use de::Decoder;
pub use error::CodecError;
pub(crate) use fields::FieldCheck;
pub use footprint::footprint;
pub(crate) use raw_value::RawValue;
pub(crate) use read_back::ReadBack;
pub(crate) use ser::put_varint;
pub(crate) use value::{compare_encodings, decode_first, digest};
pub use value::{decode, encode, to_vec};
