//! A source for bytes that can be read only once: a stream supplies them, and a decoder cuts them.

use std::io::{self, ErrorKind, Read};

use microbeat_dstream::{
    Backlog, BoxError, Demand, NoticeKind, PartitionState, Recovery, Source, SourceContext,
    SplitReader, Supply,
};
use microbeat_formats::Buffer;

use crate::decoder::Decoder;

/// This much is still read after a stop, because the system may have acknowledged it to the sender.
const BYTES_AFTER_STOP: usize = 16 << 20;

/// One input after another, such as the connections to a server.
///
/// A read never blocks: it fails with `WouldBlock`, and the stream wakes the source later. It gives 0
/// at the end of each input.
pub(crate) trait ByteStream: Read + Send + 'static {
    /// The source's [`kind`](Source::kind).
    const KIND: &'static str;

    /// What messages call the stream.
    fn name(&self) -> String;

    fn start(&mut self, context: &SourceContext) -> Result<(), BoxError>;

    /// Waits for an attempt to connect that is under way, since that may bring input right now.
    fn await_connecting(&mut self) {}

    /// Whether input may exist that cannot arrive for now.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// About how many bytes have arrived and are not yet read.
    fn bytes_waiting(&self) -> u64;

    /// Is told that the current input has ended, perhaps with an error. Says whether more may follow.
    fn input_ended(&mut self, error: Option<io::Error>) -> Result<Supply, BoxError>;
}

pub(crate) struct ByteSource<S, D> {
    stream: S,
    decoder: D,
    buffer: Buffer,
    context: Option<SourceContext>,
    phase: Phase,
    /// Whether the last call of `plan` found a split, so that more may be waiting.
    is_behind: bool,
    /// All bytes that the stream has given, over all its inputs.
    bytes_received: u64,
    /// Once the source is stopped, how much more it may read.
    bytes_left_after_stop: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Reading,
    /// The current input has ended well, and its last records are being offered.
    AtEndOfInput,
    Ended,
}

impl<S: ByteStream, D: Decoder> ByteSource<S, D> {
    pub(crate) fn new(stream: S, decoder: D) -> Self {
        Self {
            stream,
            decoder,
            buffer: Buffer::default(),
            context: None,
            phase: Phase::Reading,
            is_behind: false,
            bytes_received: 0,
            bytes_left_after_stop: None,
        }
    }

    fn is_stopped(&self) -> bool {
        self.bytes_left_after_stop.is_some()
    }

    fn cut(&mut self, max_records: Option<u64>) -> Result<Option<D::Split>, BoxError> {
        let at_end = self.phase == Phase::AtEndOfInput;
        self.decoder.cut(&mut self.buffer, max_records, at_end).map_err(|cause| {
            format!("at byte {} from {}: {cause}", self.buffer.offset(), self.stream.name()).into()
        })
    }

    fn fill_buffer(&mut self) -> io::Result<usize> {
        if self.bytes_left_after_stop == Some(0) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let length = self.buffer.fill(&mut self.stream)?;
        self.bytes_received += length as u64;
        if let Some(left) = &mut self.bytes_left_after_stop {
            *left = left.saturating_sub(length);
        }
        Ok(length)
    }

    fn end_input(&mut self, error: Option<io::Error>) -> Result<(), BoxError> {
        // Part of a record is no record, and to pass it on would be to garble it.
        let unused = self.buffer.unused().len();
        if unused > 0
            && let Some(context) = &self.context
        {
            let name = self.stream.name();
            let message = format!("{name} ended {unused} bytes into a record, which is left out");
            context.notify(NoticeKind::InputSkipped, message);
        }
        self.buffer = Buffer::default();
        self.phase = Phase::Reading;
        self.decoder.reset()?;
        if self.is_stopped() || self.stream.input_ended(error)? == Supply::Ended {
            self.phase = Phase::Ended;
        }
        Ok(())
    }
}

impl<S: ByteStream, D: Decoder> Source for ByteSource<S, D> {
    type Record = D::Record;
    type Split = D::Split;

    fn kind(&self) -> &'static str {
        S::KIND
    }

    fn recovery(&self) -> Recovery {
        Recovery::Log
    }

    fn reader(&self) -> impl SplitReader<D::Split, D::Record> + use<S, D> {
        self.decoder.reader(self.stream.name())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.decoder.reset()?;
        self.stream.start(&context)?;
        self.context = Some(context);
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, D::Split>) -> Result<Supply, BoxError> {
        if demand.is_thorough() && !self.is_stopped() {
            self.stream.await_connecting();
        }
        self.is_behind = false;
        while self.phase != Phase::Ended {
            if let Some(split) = self.cut(demand.max_records())? {
                demand.offer(split);
                self.is_behind = true;
                return Ok(Supply::Open);
            }
            if self.phase == Phase::AtEndOfInput {
                self.end_input(None)?;
                continue;
            }
            match self.fill_buffer() {
                Ok(0) => self.phase = Phase::AtEndOfInput,
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.is_stopped() => {
                    return Ok(Supply::Open);
                }
                Err(error) => self.end_input(Some(error))?,
            }
        }
        Ok(Supply::Ended)
    }

    fn seal(&mut self) -> Backlog {
        let unread = if self.phase == Phase::Ended { 0 } else { self.stream.bytes_waiting() };
        // All that the buffer can hold then is the beginning of a record.
        if unread == 0 && !self.is_behind {
            return Backlog::default();
        }
        Backlog { amount: unread + self.buffer.unused().len() as u64, partitions: vec![0] }
    }

    fn amount_read(&self) -> Option<u64> {
        Some(self.bytes_received.saturating_sub(self.buffer.unused().len() as u64))
    }

    fn partitions(&self) -> Vec<u64> {
        vec![0]
    }

    fn partition_state(&self, _: u64) -> PartitionState {
        if self.stream.is_cut_off() { PartitionState::Blocked } else { PartitionState::Open }
    }

    fn partition_name(&self, _: u64) -> Option<String> {
        Some(self.stream.name())
    }

    fn stop(&mut self) {
        self.bytes_left_after_stop = Some(BYTES_AFTER_STOP);
    }
}
