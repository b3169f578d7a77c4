use std::any::Any;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::data::codec::{self, CodecError};

/// A value on its way to a worker: moved if that is in this process, and encoded if not.
#[derive(Serialize, Deserialize)]
pub(crate) enum Packed {
    Encoded(#[serde(with = "serde_bytes")] Vec<u8>),
    #[serde(skip)]
    Moved(Box<dyn Any + Send>),
}

impl Packed {
    pub(crate) fn unpack<T: DeserializeOwned + 'static>(self) -> Result<T, CodecError> {
        match self {
            Self::Encoded(bytes) => codec::decode(&bytes),
            Self::Moved(value) => Ok(*value.downcast().expect("both ends run the same plan")),
        }
    }
}
