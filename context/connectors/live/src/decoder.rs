//! The two ways to cut a byte stream into splits: by a `Format`, or by the program's own function.

use microbeat_dstream::{BoxError, Data, Emitter, SplitReader, Storable};
use microbeat_formats::{Block, Buffer, Cutter, Format, Parser};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::record_block::RecordBlock;

const MAX_RECORD_BYTES: usize = 64 << 20;

pub(crate) trait Decoder: Send + 'static {
    type Record: Data;
    type Split: Serialize + DeserializeOwned + Send + 'static;

    /// Makes a reader, whose messages call the stream `name`.
    fn reader(&self, name: String) -> impl SplitReader<Self::Split, Self::Record> + use<Self>;

    /// Gets ready for a new input.
    fn reset(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Takes the next split out of `buffer`, if there is one yet.
    fn cut(
        &mut self,
        buffer: &mut Buffer,
        max_records: Option<u64>,
        at_end: bool,
    ) -> Result<Option<Self::Split>, BoxError>;
}

/// Only cuts blocks, and leaves their parsing to the workers.
pub(crate) struct FormatDecoder<T> {
    parser: Parser<T>,
    cutter: Cutter,
}

impl<T: Data> FormatDecoder<T> {
    pub(crate) fn new(format: Format<T>) -> Self {
        let parser = Parser::from(format);
        Self { cutter: Cutter::new(parser.framing()), parser }
    }
}

impl<T: Data> Decoder for FormatDecoder<T> {
    type Record = T;
    type Split = Block;

    fn reader(&self, name: String) -> impl SplitReader<Block, T> + use<T> {
        let parser = self.parser.clone();
        move |block: &mut Block, out: &mut Emitter<'_, T>| {
            let block = std::mem::take(block);
            let mut locate = |index: u64| {
                let position = parser.framing().position(block.records_before + index + 1);
                format!("{position} from {name}")
            };
            out.locate(format_args!("those that begin at {}", locate(0)));
            parser.parse(&block.info, &block.bytes, &mut locate, out)
        }
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.cutter = Cutter::new(self.parser.framing());
        self.parser.check()
    }

    fn cut(
        &mut self,
        buffer: &mut Buffer,
        max_records: Option<u64>,
        at_end: bool,
    ) -> Result<Option<Block>, BoxError> {
        Ok(self.cutter.cut(buffer, max_records, at_end))
    }
}

/// The program's own function. It runs in the source, because only it knows where records end.
pub(crate) struct CustomDecoder<F>(pub(crate) F);

impl<T, F> CustomDecoder<F>
where
    F: FnMut(&[u8]) -> Result<Option<(T, usize)>, BoxError>,
{
    fn next_record(&mut self, buffer: &mut Buffer) -> Result<Option<T>, BoxError> {
        let available = buffer.unused().len();
        if available == 0 {
            return Ok(None);
        }
        let Some((record, used)) = (self.0)(buffer.unused())? else {
            if available > MAX_RECORD_BYTES {
                return Err(format!("a record is longer than {MAX_RECORD_BYTES} bytes").into());
            }
            return Ok(None);
        };
        if used == 0 || used > available {
            return Err(format!("the decoder used {used} of {available} bytes").into());
        }
        buffer.consume(used);
        Ok(Some(record))
    }
}

impl<T: Storable, F> Decoder for CustomDecoder<F>
where
    F: FnMut(&[u8]) -> Result<Option<(T, usize)>, BoxError> + Send + 'static,
{
    type Record = T;
    type Split = RecordBlock<T>;

    fn reader(&self, _: String) -> impl SplitReader<RecordBlock<T>, T> + use<T, F> {
        RecordBlock::emit
    }

    fn cut(
        &mut self,
        buffer: &mut Buffer,
        max_records: Option<u64>,
        _at_end: bool,
    ) -> Result<Option<RecordBlock<T>>, BoxError> {
        let start = buffer.offset();
        let mut records = Vec::new();
        while (records.len() as u64) < max_records.unwrap_or(u64::MAX) {
            match self.next_record(buffer) {
                Ok(Some(record)) => records.push(record),
                Ok(None) => break,
                // The good records go first. The next call meets the same error.
                Err(_) if !records.is_empty() => break,
                Err(error) => return Err(error),
            }
        }
        if records.is_empty() {
            return Ok(None);
        }
        Ok(Some(RecordBlock { records, bytes: (buffer.offset() - start) as usize }))
    }
}
