use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use crossbeam_channel::{Receiver, TryRecvError};
use microbeat_dstream::{BoxError, SourceContext};
use microbeat_formats::SPLIT_BYTES;

use crate::streamed::Feed;

/// Standard input, which a thread reads ahead because it cannot be read without blocking.
#[derive(Default)]
pub(crate) struct Stdin {
    blocks: Option<Receiver<io::Result<Vec<u8>>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty()
            && let Some(blocks) = &self.blocks
        {
            match blocks.try_recv() {
                Ok(block) => self.current = Cursor::new(block?),
                Err(TryRecvError::Empty) => return Err(ErrorKind::WouldBlock.into()),
                Err(TryRecvError::Disconnected) => {}
            }
        }
        self.current.read(buffer)
    }
}

impl Feed for Stdin {
    const KIND: &'static str = "stdin_stream";

    fn name(&self) -> String {
        "standard input".into()
    }

    fn start(&mut self, context: &SourceContext) -> Result<(), BoxError> {
        let ((send, blocks), context) = (crossbeam_channel::bounded(16), context.clone());
        self.blocks = Some(blocks);
        std::thread::Builder::new().name("microbeat-stdin".into()).spawn(move || {
            let (mut input, mut is_open) =
                (BufReader::with_capacity(SPLIT_BYTES, io::stdin()), true);
            while is_open {
                let block = input.fill_buf().map(<[u8]>::to_vec);
                input.consume(input.buffer().len());
                is_open = block.as_ref().map_or_else(
                    |error| error.kind() == ErrorKind::Interrupted,
                    |block| !block.is_empty(),
                );
                is_open &= send.send(block).is_ok();
                context.wake();
            }
        })?;
        Ok(())
    }

    fn next_input(&mut self, error: Option<io::Error>) -> Result<bool, BoxError> {
        error.map_or(Ok(false), |error| Err(format!("cannot read standard input: {error}").into()))
    }
}
