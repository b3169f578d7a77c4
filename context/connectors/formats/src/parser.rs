use std::fmt::Display;
use std::sync::Arc;

use microbeat_dstream::{BoxError, Data, Emitter, Text};

use crate::block::BlockInfo;
use crate::framing::Framing;

/// Says where a record is, for a message, from its index in its block.
pub type Locate<'a> = dyn FnMut(u64) -> String + 'a;

/// Its first argument is the name of the input.
type ParseBlock<T> = dyn Fn(&dyn Display, Framing, &[u8], &mut Locate<'_>, &mut Emitter<'_, T>) -> Result<(), BoxError>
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

    /// Pairs each record with the name that [`parse_named`](Self::parse_named) is given.
    pub fn with_input_names(self) -> Parser<(Text, T)> {
        Parser {
            framing: self.framing,
            parse_block: Arc::new(move |input, framing, block, locate, out| {
                let records =
                    out.collect(|out| (self.parse_block)(input, framing, block, locate, out))?;
                let name = Text::from(input.to_string().as_str());
                for record in records {
                    out.emit((name.clone(), record))?;
                }
                Ok(())
            }),
        }
    }

    /// Emits a block's records, and rejects its bad ones.
    pub fn parse(
        &self,
        info: &BlockInfo,
        bytes: &[u8],
        locate: &mut Locate<'_>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        self.parse_named(&"", info, bytes, locate, out)
    }

    /// Like [`parse`](Self::parse), for a block of an input that has a name, such as a file.
    pub fn parse_named(
        &self,
        input: &dyn Display,
        info: &BlockInfo,
        bytes: &[u8],
        locate: &mut Locate<'_>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        out.weigh(bytes.len());
        match info.defect() {
            Some(cause) => out.reject(locate(0), cause, bytes),
            None => (self.parse_block)(input, self.framing_of(info), bytes, locate, out),
        }
    }
}
