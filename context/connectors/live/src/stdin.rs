use std::io::{self, BufRead, Cursor, ErrorKind, Read};
use std::thread;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use microbeat_dstream::{BoxError, Data, Source, SourceContext, Supply};
use microbeat_formats::{Format, SPLIT_BYTES};

use crate::byte_source::{ByteSource, ByteStream};
use crate::decoder::FormatDecoder;

const CHUNKS_READ_AHEAD: usize = 16;

/// The records of standard input. A read of it cannot be interrupted, so one thread stays behind
/// after a stop, until more input or its end comes.
pub fn stdin_source<T: Data>(format: Format<T>) -> impl Source<Record = T> {
    ByteSource::new(Stdin::default(), FormatDecoder::new(format))
}

/// Standard input, which a thread reads ahead because it cannot be read without blocking.
#[derive(Default)]
struct Stdin {
    chunks: Option<Receiver<io::Result<Vec<u8>>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty()
            && let Some(chunks) = &self.chunks
        {
            match chunks.try_recv() {
                Ok(chunk) => self.current = Cursor::new(chunk?),
                Err(TryRecvError::Empty) => return Err(ErrorKind::WouldBlock.into()),
                Err(TryRecvError::Disconnected) => return Ok(0),
            }
        }
        self.current.read(buffer)
    }
}

impl ByteStream for Stdin {
    const KIND: &'static str = "stdin_stream";

    fn name(&self) -> String {
        "standard input".into()
    }

    fn start(&mut self, context: &SourceContext) -> Result<(), BoxError> {
        let (sender, chunks) = crossbeam_channel::bounded(CHUNKS_READ_AHEAD);
        self.chunks = Some(chunks);
        let context = context.clone();
        thread::Builder::new().name("microbeat-stdin".into()).spawn(move || {
            read_ahead(sender, &context);
            // The sender is gone by now, so the source sees the end.
            context.wake();
        })?;
        Ok(())
    }

    /// A chunk in the queue counts as full, which can only make a timeout wait a little longer.
    fn bytes_waiting(&self) -> u64 {
        let queued = self.chunks.as_ref().map_or(0, Receiver::len) * SPLIT_BYTES;
        (queued + self.current.get_ref().len()) as u64 - self.current.position()
    }

    fn input_ended(&mut self, error: Option<io::Error>) -> Result<Supply, BoxError> {
        match error {
            Some(error) => Err(format!("cannot read standard input: {error}").into()),
            None => Ok(Supply::Ended),
        }
    }
}

/// Returns at the end of the input, after an error, or once the source is gone.
fn read_ahead(sender: Sender<io::Result<Vec<u8>>>, context: &SourceContext) {
    let mut buffer = vec![0; SPLIT_BYTES];
    loop {
        let chunk = match io::stdin().read(&mut buffer) {
            Ok(0) => return,
            Ok(length) => Ok(buffer[..length].to_vec()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => Err(error),
        };
        let has_failed = chunk.is_err();
        if sender.send(chunk).is_err() || has_failed {
            return;
        }
        context.wake();
    }
}
