use std::sync::Arc;

use microbeat_dstream::{BoxError, Data, Emitter};

use crate::block::BlockInfo;
use crate::framing::Framing;

/// Says where a record is, for a message, from its index in its block.
pub type Locate<'a> = dyn FnMut(u64) -> String + 'a;

type ParseBlock<T> = dyn Fn(Framing, &[u8], &mut Locate<'_>, &mut Emitter<'_, T>) -> Result<(), BoxError>
    + Send
    + Sync;

/// A connector's side of a [`Format`](crate::Format).
#[derive(Clone)]
pub struct Parser<T> {
    pub(crate) framing: Framing,
    pub(crate) parse_block: Arc<ParseBlock<T>>,
}

impl<T> Parser<T> {
    /// The framing of an input that has no byte-order mark.
    pub fn framing(&self) -> Framing {
        self.framing
    }
}

impl<T: Data> Parser<T> {
    /// Refuses a format that no input could fit. A source calls this when it starts.
    pub fn check(&self) -> Result<(), BoxError> {
        if self.framing.unit() == 0 {
            return Err("a fixed record length must not be zero".into());
        }
        Ok(())
    }

    /// The framing that a block was cut by.
    pub fn framing_of(&self, info: &BlockInfo) -> Framing {
        info.framing(self.framing)
    }

    /// Emits a block's records, and rejects its bad ones.
    pub fn parse(
        &self,
        info: &BlockInfo,
        bytes: &[u8],
        locate: &mut Locate<'_>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        out.weigh(bytes.len());
        match info.defect() {
            Some(cause) => out.reject(locate(0), cause, bytes),
            None => (self.parse_block)(self.framing_of(info), bytes, locate, out),
        }
    }
}
