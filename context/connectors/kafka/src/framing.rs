//! A schema registry's framing: a zero byte and the id of a schema, before each key or value.

use microbeat_dstream::BoxError;

/// A key or a value, taken apart.
pub(crate) struct Framed<'a> {
    pub(crate) schema_id: u32,
    pub(crate) body: &'a [u8],
}

impl<'a> Framed<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, BoxError> {
        match bytes.split_first_chunk::<5>() {
            Some((&[0, id @ ..], body)) => Ok(Self { schema_id: u32::from_be_bytes(id), body }),
            _ => Err("it does not begin with a schema registry's framing".into()),
        }
    }

    #[cfg(feature = "registry")]
    pub(crate) fn write_header(schema_id: u32, out: &mut Vec<u8>) {
        out.push(0);
        out.extend(schema_id.to_be_bytes());
    }
}

/// Why a record cannot be decoded now, through no fault of its own. It is never a bad record.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(feature = "registry"), expect(dead_code, reason = "only a registry has these"))]
pub(crate) enum RegistryError {
    #[error("{0}")]
    Away(String),
    #[error("{0}")]
    Denied(String),
}
