//! Sockets, standard input, channels and a steady rate of numbers.

mod channel;
mod rate;
mod socket;
mod stdin;
mod streamed;
mod to_channel;
mod wakers;

use microbeat_dstream::{BoxError, Data, Source, Storable};
use microbeat_formats::Format;

pub use channel::{SendError, Sender, TrySendError};
use socket::Socket;
use stdin::Stdin;
use streamed::{Custom, Formatted, Streamed};
pub use to_channel::{Batches, to_channel};

/// The records from a TCP server.
pub fn socket_source<T: Data>(
    host: String,
    port: u16,
    format: Format<T>,
) -> impl Source<Record = T> {
    Streamed::new(Socket::new(host, port), Formatted::new(format.into()))
}

/// The records that `decode` finds in the bytes from a TCP server.
pub fn decoding_socket_source<T: Storable>(
    host: String,
    port: u16,
    decode: impl FnMut(&[u8]) -> Result<Option<(T, usize)>, BoxError> + Send + 'static,
) -> impl Source<Record = T> {
    Streamed::new(Socket::new(host, port), Custom(decode))
}

/// The records of standard input.
pub fn stdin_source<T: Data>(format: Format<T>) -> impl Source<Record = T> {
    Streamed::new(Stdin::default(), Formatted::new(format.into()))
}

/// The numbers from 0 up, at `per_second` by the job's clock.
pub fn rate_source(per_second: u64) -> impl Source<Record = u64> {
    rate::Rate::new(per_second)
}

/// A source that the host program pushes into.
pub fn channel_source<T: Storable>() -> (Sender<T>, impl Source<Record = T>) {
    channel::open()
}

/// A source that `receive` pushes into, from a thread of its own.
pub fn receiver_source<T: Storable>(
    receive: impl FnOnce(&Sender<T>) -> Result<(), BoxError> + Send + 'static,
) -> impl Source<Record = T> {
    channel::receiver(receive)
}
