//! An authenticated, encrypted connection that notices when its peer falls silent.
//!
//! A frame is a big-endian 16-bit length and a Noise message. One with no content is a heartbeat.

use std::io::{self, BufReader, Cursor, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use blake2::{Blake2s256, Digest};
use microbeat_clock::Background;
use microbeat_dstream::codec;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use snow::{HandshakeState, StatelessTransportState};

const PROTOCOL: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const KEY_BYTES: usize = 32;
const LENGTH_BYTES: usize = size_of::<u16>();
/// Noise adds an authentication tag to every message.
const TAG_BYTES: usize = 16;
const MAX_CONTENT_BYTES: usize = u16::MAX as usize - TAG_BYTES;
const READ_BUFFER_BYTES: usize = 128 * 1024;
const HEARTBEATS_PER_TIMEOUT: u32 = 5;
/// An answer may have to wait for the peer's own calls, each of which can take a timeout.
const TIMEOUTS_PER_ANSWER: u32 = 3;

/// Which end of a connection this process is.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Caller,
    Acceptor,
}

pub(super) struct Link {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
}

impl Link {
    /// Proves that both ends know `secret`. Nothing from the peer is decoded before that.
    pub(super) fn handshake(
        stream: TcpStream,
        side: Side,
        secret: &str,
        timeout: Duration,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, stream.try_clone()?);
        let mut frame = Vec::new();

        let mut noise = begin_noise(side, secret).map_err(io::Error::other)?;
        while !noise.is_handshake_finished() {
            if noise.is_my_turn() {
                write_frame(&stream, KEY_BYTES, |message| noise.write_message(&[], message))?;
            } else {
                read_frame(&mut input, &mut frame).map_err(|error| explain(error, timeout))?;
                noise.read_message(&frame, &mut []).map_err(io::Error::other)?;
            }
        }
        let noise = Arc::new(noise.into_stateless_transport_mode().map_err(io::Error::other)?);

        let sender = FrameSender { stream, noise: noise.clone(), nonce: 0 };
        let writer = Writer::new(sender, timeout / HEARTBEATS_PER_TIMEOUT)?;
        let reader = Reader { input, noise, nonce: 0, frame, content: Cursor::default(), timeout };
        Ok(Self { reader, writer })
    }

    /// Sends a message of the join protocol, which must fit in one frame.
    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.writer.write_all(&codec::to_vec(message).map_err(io::Error::other)?)
    }

    /// Waits for a message of the join protocol, and asks `should_give_up` at each heartbeat.
    pub(super) fn receive<T: DeserializeOwned>(
        &mut self,
        should_give_up: impl Fn() -> bool,
    ) -> io::Result<T> {
        while !should_give_up() {
            self.reader.next_frame()?;
            let content = std::mem::take(self.reader.content.get_mut());
            if !content.is_empty() {
                return codec::decode(&content).map_err(io::Error::other);
            }
        }
        Err(io::Error::new(
            ErrorKind::TimedOut,
            "it answered, but the cluster was not complete in time",
        ))
    }

    /// Like `receive`, for a message that should come at once.
    pub(super) fn receive_soon<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let began = Instant::now();
        let limit = self.reader.timeout.saturating_mul(TIMEOUTS_PER_ANSWER);
        self.receive(|| began.elapsed() > limit)
    }
}

fn begin_noise(side: Side, secret: &str) -> Result<HandshakeState, snow::Error> {
    let digest = Blake2s256::new().chain_update("microbeat cluster\0").chain_update(secret);
    let key: [u8; KEY_BYTES] = digest.finalize().into();
    let builder = snow::Builder::new(PROTOCOL.parse()?).psk(0, &key)?;
    match side {
        Side::Caller => builder.build_initiator(),
        Side::Acceptor => builder.build_responder(),
    }
}

fn read_frame(input: &mut impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; LENGTH_BYTES];
    input.read_exact(&mut length)?;
    frame.resize(u16::from_be_bytes(length).into(), 0);
    input.read_exact(frame)
}

/// Sends the message that `fill` writes, which has room for `content_bytes` and a tag.
fn write_frame(
    mut stream: &TcpStream,
    content_bytes: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> io::Result<()> {
    let mut frame = vec![0; LENGTH_BYTES + content_bytes + TAG_BYTES];
    let length = fill(&mut frame[LENGTH_BYTES..]).map_err(io::Error::other)?;
    frame[..LENGTH_BYTES].copy_from_slice(&(length as u16).to_be_bytes());
    stream.write_all(&frame[..LENGTH_BYTES + length])
}

/// Rewords a failed read as what the peer did.
fn explain(error: io::Error, timeout: Duration) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            io::Error::new(ErrorKind::TimedOut, format!("it was silent for {timeout:?}"))
        }
        ErrorKind::UnexpectedEof => {
            io::Error::new(ErrorKind::ConnectionAborted, "it closed the connection")
        }
        _ => error,
    }
}

pub(super) struct Reader {
    input: BufReader<TcpStream>,
    noise: Arc<StatelessTransportState>,
    nonce: u64,
    /// The last frame, as it arrived.
    frame: Vec<u8>,
    /// The last frame decrypted, and how far it has been read.
    content: Cursor<Vec<u8>>,
    timeout: Duration,
}

impl Reader {
    fn next_frame(&mut self) -> io::Result<()> {
        read_frame(&mut self.input, &mut self.frame)
            .map_err(|error| explain(error, self.timeout))?;
        let content = self.content.get_mut();
        content.resize(self.frame.len(), 0);
        let length =
            self.noise.read_message(self.nonce, &self.frame, content).map_err(io::Error::other)?;
        content.truncate(length);
        self.content.set_position(0);
        self.nonce += 1;
        Ok(())
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.content.position() >= self.content.get_ref().len() as u64 {
            if let Err(error) = self.next_frame() {
                if error.kind() == ErrorKind::TimedOut {
                    // This frees a writer that waits for a peer that will never read again.
                    let _ = self.input.get_ref().shutdown(Shutdown::Both);
                }
                return Err(error);
            }
        }
        self.content.read(buffer)
    }
}

/// Encrypts and sends frames, for a [`Writer`] and its heartbeats.
struct FrameSender {
    stream: TcpStream,
    noise: Arc<StatelessTransportState>,
    nonce: u64,
}

impl FrameSender {
    fn send(&mut self, content: &[u8]) -> io::Result<()> {
        // A nonce is never used twice, even if the write fails.
        let nonce = self.nonce;
        self.nonce += 1;
        write_frame(&self.stream, content.len(), |message| {
            self.noise.write_message(nonce, content, message)
        })
    }
}

pub(super) struct Writer {
    sender: Arc<Mutex<FrameSender>>,
    /// Heartbeats have a thread of their own, so that a busy process is not taken for a dead one.
    heartbeats: Option<Background>,
}

impl Writer {
    fn new(sender: FrameSender, heartbeat_period: Duration) -> io::Result<Self> {
        let sender = Arc::new(Mutex::new(sender));
        let heartbeat_sender = sender.clone();
        let heartbeats = Background::spawn("microbeat-heartbeat", move |stop| {
            while !stop.is_raised() {
                if heartbeat_sender.lock().send(&[]).is_err() {
                    return;
                }
                stop.park(heartbeat_period);
            }
        })?;
        Ok(Self { sender, heartbeats: Some(heartbeats) })
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(MAX_CONTENT_BYTES);
        self.sender.lock().send(&bytes[..length])?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        drop(self.heartbeats.take());
        let _ = self.sender.lock().stream.shutdown(Shutdown::Write);
    }
}
