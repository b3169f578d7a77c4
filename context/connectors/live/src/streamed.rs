//! A source for bytes that can be read only once: a feed supplies them, and a decoder cuts them.

use std::io::{self, ErrorKind, Read};

use microbeat_dstream::{
    Backlog, BoxError, Data, Demand, Emitter, NoticeKind, Recovery, Source, SourceContext,
    SplitReader, Storable, Supply,
};
use microbeat_formats::{Block, Buffer, Cutter, Parser};
use serde::{Serialize, de::DeserializeOwned};

/// How much is still read after a stop: what the system may have acknowledged to the sender.
const AFTER_STOP: usize = 16 << 20;
const MAX_MESSAGE: usize = 64 << 20;

/// One input after another, such as the connections to a server. Reading never blocks: it fails with
/// `WouldBlock`, and the feed wakes the planner later. It gives 0 at the end of each input.
pub(crate) trait Feed: Read + Send + 'static {
    const KIND: &'static str;

    fn name(&self) -> String;
    fn start(&mut self, context: &SourceContext) -> Result<(), BoxError>;
    /// Waits for anything that would make input available right now.
    fn settle(&mut self) {}
    /// The current input has ended, perhaps with an error. Returns whether another may follow.
    fn next_input(&mut self, error: Option<io::Error>) -> Result<bool, BoxError>;
}

pub(crate) trait Decoder: Send + 'static {
    type Record: Data;
    type Split: Serialize + DeserializeOwned + Send + 'static;

    fn reader(&self, input: String) -> impl SplitReader<Self::Split, Self::Record> + use<Self>;
    /// Gets ready for a new input.
    fn reset(&mut self) -> Result<(), BoxError>;
    fn cut(
        &mut self,
        buffer: &mut Buffer,
        max_records: Option<u64>,
        at_end: bool,
    ) -> Result<Option<Self::Split>, BoxError>;
}

pub(crate) struct Streamed<F, D> {
    feed: F,
    decoder: D,
    buffer: Buffer,
    context: Option<SourceContext>,
    /// The current input has ended well, and its last records are being offered.
    at_end: bool,
    has_ended: bool,
    is_behind: bool,
    /// After a stop, how much more may be read.
    allowance: Option<usize>,
}

impl<F: Feed, D: Decoder> Streamed<F, D> {
    pub(crate) fn new(feed: F, decoder: D) -> Self {
        Self {
            feed,
            decoder,
            buffer: Buffer::default(),
            context: None,
            at_end: false,
            has_ended: false,
            is_behind: false,
            allowance: None,
        }
    }

    /// Part of a record is no record, and to pass it on would be to garble it.
    fn end_input(&mut self) -> Result<(), BoxError> {
        if let (Some(context), unused @ 1..) = (&self.context, self.buffer.unused().len()) {
            let message = format!(
                "{} ended {unused} bytes into a record, which is left out",
                self.feed.name()
            );
            context.notify(NoticeKind::InputSkipped, message);
        }
        (self.buffer, self.at_end) = (Buffer::default(), false);
        self.decoder.reset()
    }
}

impl<F: Feed, D: Decoder> Source for Streamed<F, D> {
    type Record = D::Record;
    type Split = D::Split;

    fn kind(&self) -> &'static str {
        F::KIND
    }

    fn recovery(&self) -> Recovery {
        Recovery::Log
    }

    fn reader(&self) -> impl SplitReader<D::Split, D::Record> + use<F, D> {
        self.decoder.reader(self.feed.name())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.decoder.reset()?;
        self.feed.start(self.context.insert(context))
    }

    fn plan(&mut self, demand: &mut Demand<'_, D::Split>) -> Result<Supply, BoxError> {
        if demand.is_thorough() && self.allowance.is_none() {
            self.feed.settle();
        }
        self.is_behind = false;
        while !self.has_ended {
            let cut = self.decoder.cut(&mut self.buffer, demand.max_records(), self.at_end);
            if let Some(split) = cut.map_err(|cause| {
                format!("at byte {} from {}: {cause}", self.buffer.offset(), self.feed.name())
            })? {
                demand.offer(split);
                self.is_behind = true;
                return Ok(Supply::Open);
            }
            let read = match self.allowance {
                _ if self.at_end => Ok(0),
                Some(0) => Err(ErrorKind::WouldBlock.into()),
                _ => self.buffer.fill(&mut self.feed),
            };
            match read {
                Ok(0) if !self.at_end => self.at_end = true,
                Ok(length @ 1..) => {
                    self.allowance = self.allowance.map(|left| left.saturating_sub(length))
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && self.allowance.is_none() => {
                    return Ok(Supply::Open);
                }
                ended => {
                    self.end_input()?;
                    self.has_ended =
                        self.allowance.is_some() || !self.feed.next_input(ended.err())?;
                }
            }
        }
        Ok(Supply::Ended)
    }

    fn seal(&mut self) -> Backlog {
        Backlog { amount: 0, partitions: if self.is_behind { vec![0] } else { Vec::new() } }
    }

    fn stop(&mut self) {
        self.allowance = Some(AFTER_STOP);
    }
}

/// Cuts blocks here, and leaves their parsing to the workers.
pub(crate) struct Formatted<T> {
    format: Parser<T>,
    cutter: Cutter,
}

impl<T: Data> Formatted<T> {
    pub(crate) fn new(format: Parser<T>) -> Self {
        Self { cutter: Cutter::new(format.framing()), format }
    }
}

impl<T: Data> Decoder for Formatted<T> {
    type Record = T;
    type Split = Block;

    fn reader(&self, input: String) -> impl SplitReader<Block, T> + use<T> {
        let format = self.format.clone();
        move |block: &mut Block, out: &mut Emitter<'_, T>| {
            let Block { bytes, records_before: first, info: about } = std::mem::take(block);
            let mut locate = |index: u64| {
                format!("{} from {input}", format.framing().position(first + index + 1))
            };
            out.locate(format_args!("those that begin at {}", locate(0)));
            format.parse(&about, &bytes, &mut locate, out)
        }
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.cutter = Cutter::new(self.format.framing());
        self.format.check()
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

/// The user's own decoder, which runs here because only it knows where records end.
pub(crate) struct Custom<F>(pub(crate) F);

impl<T: Storable, F: FnMut(&[u8]) -> Result<Option<(T, usize)>, BoxError> + Send + 'static> Decoder
    for Custom<F>
{
    type Record = T;
    /// The records, and the bytes that they took.
    type Split = (Vec<T>, usize);

    fn reader(&self, _: String) -> impl SplitReader<(Vec<T>, usize), T> + use<T, F> {
        crate::channel::read_weighed
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    fn cut(
        &mut self,
        buffer: &mut Buffer,
        max_records: Option<u64>,
        _: bool,
    ) -> Result<Option<Self::Split>, BoxError> {
        let (mut records, began) = (Vec::new(), buffer.offset());
        while let bytes @ [_, ..] = buffer.unused()
            && max_records.is_none_or(|max| (records.len() as u64) < max)
        {
            match (self.0)(bytes) {
                Ok(Some((record, used))) if (1..=bytes.len()).contains(&used) => {
                    records.push(record);
                    buffer.consume(used);
                }
                // The good records go first. The decoder meets these bytes again at the next call.
                _ if !records.is_empty() => break,
                Ok(Some((_, used))) => {
                    return Err(format!("the decoder used {used} of {} bytes", bytes.len()).into());
                }
                Ok(None) if bytes.len() > MAX_MESSAGE => {
                    return Err(format!("a record is longer than {MAX_MESSAGE} bytes").into());
                }
                Ok(None) => break,
                Err(error) => return Err(error),
            }
        }
        Ok((!records.is_empty()).then_some((records, (buffer.offset() - began) as usize)))
    }
}
