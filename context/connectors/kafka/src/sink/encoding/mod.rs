//! How a [`KafkaSink`](crate::KafkaSink) turns keys and values into bytes. Its methods choose among these.

mod encode;
mod plain;
#[cfg(feature = "registry")]
mod registered;

pub use self::encode::{Encode, Encoding};
pub use self::plain::{Json, Raw};
#[cfg(feature = "registry")]
pub use self::registered::{Avro, FramedJson};
pub use super::record::Produce;
