//! Reads and writes Avro records as serde types.
//!
//! A record is read by the schema that it was written with, and its fields are matched to the type's
//! by name. So the type plays the part of Avro's reader schema: it may lack fields, and it takes
//! `#[serde(default)]` and `#[serde(alias)]` for those that a writer lacks or calls otherwise.
//!
//! ```
//! use microbeat_avro::Schema;
//! use microbeat_clock::Time;
//!
//! let schema = Schema::parse(r#"{"type": "long", "logicalType": "timestamp-millis"}"#, &[])?;
//! let mut bytes = Vec::new();
//! schema.write(&Time::from_millis(3), &mut bytes)?;
//! assert_eq!(bytes, [6]);
//! assert_eq!(schema.read::<Time>(&bytes)?, Time::from_millis(3));
//! # Ok::<(), microbeat_avro::Error>(())
//! ```
//!
//! `serde_avro_fast` parses the schemas. Its serde layer is not used, because that passes a
//! timestamp on as a bare number, which a [`Time`](microbeat_clock::Time) would take in the wrong
//! unit, and because it cannot read newtypes.

mod de;
mod decimal;
mod error;
mod node;
mod schema;
mod ser;
mod wire;

pub use error::Error;
pub use schema::Schema;
