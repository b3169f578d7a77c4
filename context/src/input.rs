//! What the built-in sources take. The sources are methods of [`StreamingContext`].
//!
//! ```
//! use microbeat::{encoding_rs::WINDOWS_1252, prelude::*};
//!
//! #[derive(Clone, serde::Deserialize)]
//! struct Click {
//!     user: String,
//! }
//! # let ssc = StreamingContext::with_master("local", "doc", Duration::from_secs(1))?;
//! let clicks: DStream<Click> = ssc.input(Files::new("clicks/*.jsonl", Format::json()));
//! let legacy = ssc.socket_format_stream("localhost", 9999, Format::text().encoding(WINDOWS_1252));
//! # Ok::<(), microbeat::Error>(())
//! ```

use std::path::PathBuf;

use microbeat_dstream::{BatchQueue, BoxError, DStream, Data, Storable, Text};
pub use microbeat_files::Files;
pub use microbeat_formats::Format;
pub use microbeat_live::{SendError, Sender, TrySendError};

use crate::context::StreamingContext;

impl StreamingContext {
    /// The lines from a TCP server. See [`socket_format_stream`](Self::socket_format_stream).
    #[track_caller]
    pub fn socket_text_stream(&self, host: impl Into<String>, port: u16) -> DStream<Text> {
        self.socket_format_stream(host, port, Format::text())
    }

    /// The records from a TCP server, in any [`Format`].
    ///
    /// It connects again, with back-off and an [event](crate::Event::ReceiverError), whenever the
    /// server closes or cannot be reached. A job that drains ends with its first connection. A last
    /// line needs no newline if the server closes properly. A slow job slows the sender.
    #[track_caller]
    pub fn socket_format_stream<T: Data>(
        &self,
        host: impl Into<String>,
        port: u16,
        format: Format<T>,
    ) -> DStream<T> {
        self.input(microbeat_live::socket_source(host.into(), port, format))
    }

    /// The records that `decode` finds in the bytes from a TCP server, which is followed as
    /// [`socket_format_stream`](Self::socket_format_stream) says.
    ///
    /// `decode` is given all bytes not yet used. It returns the first record and how many bytes
    /// that took, or `None` if it needs more, up to 64 MiB. An error stops the job once the records
    /// before it are output, since nothing says where the next one starts.
    ///
    /// ```
    /// # let ssc = microbeat::StreamingContext::with_master("local", "doc", std::time::Duration::from_secs(1))?;
    /// // Each message is a length byte and that many bytes.
    /// let messages = ssc.socket_stream("localhost", 9999, |bytes| {
    ///     let end = 1 + usize::from(bytes[0]);
    ///     Ok(bytes.get(1..end).map(|message| (message.to_vec(), end)))
    /// });
    /// # Ok::<(), microbeat::Error>(())
    /// ```
    #[track_caller]
    pub fn socket_stream<T: Storable>(
        &self,
        host: impl Into<String>,
        port: u16,
        decode: impl FnMut(&[u8]) -> Result<Option<(T, usize)>, BoxError> + Send + 'static,
    ) -> DStream<T> {
        self.input(microbeat_live::decoding_socket_source(host.into(), port, decode))
    }

    /// The lines of the files in a directory, or that match a glob pattern. See [`Files`].
    #[track_caller]
    pub fn text_file_stream(&self, path: impl Into<PathBuf>) -> DStream<Text> {
        self.input(Files::new(path, Format::text()))
    }

    /// The records of `length` bytes each in the files in a directory. See [`Files`].
    #[track_caller]
    pub fn binary_records_stream(
        &self,
        path: impl Into<PathBuf>,
        length: usize,
    ) -> DStream<Vec<u8>> {
        self.input(Files::new(path, Format::fixed_length(length)))
    }

    /// The records of standard input. A read of it cannot be interrupted, so one thread stays
    /// behind after a stop, until more input or its end comes.
    #[track_caller]
    pub fn stdin_stream<T: Data>(&self, format: Format<T>) -> DStream<T> {
        self.input(microbeat_live::stdin_source(format))
    }

    /// One batch of the queue in each batch, but for those with which a late job catches up. Pass a
    /// `Vec` of batches, or a `&BatchQueue` to push to.
    #[track_caller]
    pub fn queue_stream<T: Storable>(&self, batches: impl Into<BatchQueue<T>>) -> DStream<T> {
        self.input(batches.into())
    }

    /// The numbers from 0 up, at `per_second` by the job's clock. It makes up for at most a minute
    /// of a stall.
    #[track_caller]
    pub fn rate_stream(&self, per_second: u64) -> DStream<u64> {
        self.input(microbeat_live::rate_source(per_second))
    }

    /// A stream that the host program pushes into. Its input ends when every sender is dropped.
    #[track_caller]
    pub fn channel_stream<T: Storable>(&self) -> (Sender<T>, DStream<T>) {
        let (sender, source) = microbeat_live::channel_source();
        (sender, self.input(source))
    }

    /// A custom receiver: `receive` runs on a thread of its own from the start of the job.
    ///
    /// It should return once sending fails or [`Sender::is_stopped`]. The input ends when it
    /// returns; an error or a panic stops the job once what was sent has been output.
    ///
    /// ```
    /// # let ssc = microbeat::StreamingContext::with_master("local", "doc", std::time::Duration::from_secs(1))?;
    /// let load = ssc.receiver_stream(|out| {
    ///     while !out.wait_for_stop(std::time::Duration::from_secs(1)) {
    ///         out.send(std::fs::read_to_string("/proc/loadavg")?)?;
    ///     }
    ///     Ok(())
    /// });
    /// # Ok::<(), microbeat::Error>(())
    /// ```
    #[track_caller]
    pub fn receiver_stream<T: Storable>(
        &self,
        receive: impl FnOnce(&Sender<T>) -> Result<(), BoxError> + Send + 'static,
    ) -> DStream<T> {
        self.input(microbeat_live::receiver_source(receive))
    }
}
