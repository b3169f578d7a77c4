//! Blocks are stored in checkpoints, so their stored field names must not change.

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use crate::framing::Framing;

/// Whole records, not yet parsed.
#[derive(Default, Serialize, Deserialize)]
pub struct Block {
    /// The records, with their line ends.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// How many records came before the block in its input.
    #[serde(rename = "first")]
    pub records_before: u64,
    /// What its parser must know.
    #[serde(rename = "about")]
    pub info: BlockInfo,
}

/// What was found out about a block when it was cut, and cannot be seen in its bytes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockInfo {
    /// The name of the encoding, unless it is UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encoding: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    defect: Option<String>,
}

impl BlockInfo {
    /// For a block of whole records in `framing`.
    pub fn new(framing: Framing) -> Self {
        let encoding = framing.encoding();
        let name = if encoding == UTF_8 { None } else { Some(encoding.name().to_owned()) };
        Self { encoding: name, defect: None }
    }

    /// For a block that is one bad record.
    pub fn defective(framing: Framing, cause: String) -> Self {
        Self { defect: Some(cause), ..Self::new(framing) }
    }

    /// What is wrong with the block, if it is one bad record.
    pub fn defect(&self) -> Option<&str> {
        self.defect.as_deref()
    }

    /// The framing that the block was cut by, in an input that has this one without a byte-order mark.
    pub fn framing(&self, plain: Framing) -> Framing {
        plain.with_encoding(self.encoding())
    }

    fn encoding(&self) -> &'static Encoding {
        match &self.encoding {
            Some(name) => Encoding::for_label(name.as_bytes()).unwrap_or(UTF_8),
            None => UTF_8,
        }
    }
}
