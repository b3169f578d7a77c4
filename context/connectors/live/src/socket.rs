//! A TCP client. The source reads it without blocking and only on demand, so TCP slows the sender.

use std::io::{self, Read};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use microbeat_dstream::{BoxError, Data, NoticeKind, Source, SourceContext, Storable, Supply};
use microbeat_formats::Format;

use crate::byte_source::{ByteSource, ByteStream};
use crate::connection::Connection;
use crate::decoder::{CustomDecoder, FormatDecoder};

/// The records from a TCP server.
///
/// It connects again, with back-off and a notice, whenever the server closes or cannot be reached.
/// Meanwhile it holds the watermark back. A job that drains ends with its first connection.
pub fn socket_source<T: Data>(
    host: String,
    port: u16,
    format: Format<T>,
) -> impl Source<Record = T> {
    ByteSource::new(Socket::new(host, port), FormatDecoder::new(format))
}

/// Like [`socket_source`], for the records that `decode` finds.
///
/// `decode` is given all bytes not yet used. It returns the first record and how many bytes that
/// took, or `None` if it needs more.
pub fn decoding_socket_source<T: Storable>(
    host: String,
    port: u16,
    decode: impl FnMut(&[u8]) -> Result<Option<(T, usize)>, BoxError> + Send + 'static,
) -> impl Source<Record = T> {
    ByteSource::new(Socket::new(host, port), CustomDecoder(decode))
}

struct Socket {
    connection: Arc<Connection>,
    context: Option<SourceContext>,
    thread: Option<JoinHandle<()>>,
}

impl Socket {
    fn new(host: String, port: u16) -> Self {
        Self { connection: Arc::new(Connection::new(host, port)), context: None, thread: None }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.connection.read(buffer)
    }
}

impl ByteStream for Socket {
    const KIND: &'static str = "socket_stream";

    fn name(&self) -> String {
        self.connection.address()
    }

    fn start(&mut self, context: &SourceContext) -> Result<(), BoxError> {
        self.context = Some(context.clone());
        let connection = self.connection.clone();
        let context = context.clone();
        let thread = thread::Builder::new()
            .name("microbeat-socket".into())
            .spawn(move || connection.maintain(&context))?;
        self.thread = Some(thread);
        Ok(())
    }

    fn await_connecting(&mut self) {
        self.connection.await_connecting();
    }

    fn is_cut_off(&self) -> bool {
        self.connection.is_cut_off()
    }

    fn bytes_waiting(&self) -> u64 {
        self.connection.bytes_waiting()
    }

    fn input_ended(&mut self, error: Option<io::Error>) -> Result<Supply, BoxError> {
        let lost = format!("lost the connection to {}", self.name());
        if let Some(context) = &self.context
            && !context.is_draining()
        {
            let cause = match error {
                Some(error) => error.to_string(),
                None => "the server closed it".to_owned(),
            };
            context.notify(NoticeKind::Disconnected, format!("{lost}: {cause}; connecting again"));
            self.connection.reconnect();
            return Ok(Supply::Open);
        }
        self.connection.close();
        match error {
            Some(error) => Err(format!("{lost}: {error}").into()),
            None => Ok(Supply::Ended),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.connection.close();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
