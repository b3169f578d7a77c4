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
use snow::StatelessTransportState;

const PROTOCOL: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const TAG: usize = 16;
const MAX_CONTENT: usize = u16::MAX as usize - TAG;
const HEARTBEATS_PER_TIMEOUT: u32 = 5;

pub(super) struct Link {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
}

fn read_frame(from: &mut impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 2];
    from.read_exact(&mut length)?;
    frame.resize(u16::from_be_bytes(length).into(), 0);
    from.read_exact(frame)
}

/// Sends the message that `fill` makes, given room for `content` bytes and Noise's own.
fn write_frame(
    mut to: &TcpStream,
    content: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> io::Result<()> {
    let mut frame = vec![0; 2 + content + TAG];
    let length = fill(&mut frame[2..]).map_err(io::Error::other)?;
    frame[..2].copy_from_slice(&(length as u16).to_be_bytes());
    to.write_all(&frame[..2 + length])
}

impl Link {
    /// Nothing from the peer is decoded before this has succeeded.
    pub(super) fn handshake(
        stream: TcpStream,
        secret: &str,
        is_caller: bool,
        timeout: Duration,
    ) -> io::Result<Self> {
        const KEY: usize = 32;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let key: [u8; KEY] = Blake2s256::new()
            .chain_update("microbeat cluster\0")
            .chain_update(secret)
            .finalize()
            .into();
        let noise = PROTOCOL.parse().and_then(|protocol| snow::Builder::new(protocol).psk(0, &key));
        let mut noise = noise
            .and_then(
                |noise| if is_caller { noise.build_initiator() } else { noise.build_responder() },
            )
            .map_err(io::Error::other)?;
        let (mut input, mut frame) =
            (BufReader::with_capacity(1 << 17, stream.try_clone()?), Vec::new());
        while !noise.is_handshake_finished() {
            if noise.is_my_turn() {
                write_frame(&stream, KEY, |frame| noise.write_message(&[], frame))?;
            } else {
                read_frame(&mut input, &mut frame).map_err(|error| explain(error, timeout))?;
                noise.read_message(&frame, &mut []).map_err(io::Error::other)?;
            }
        }
        let noise = Arc::new(noise.into_stateless_transport_mode().map_err(io::Error::other)?);
        let writer = Writer::new(
            Sending { stream, noise: noise.clone(), nonce: 0 },
            timeout / HEARTBEATS_PER_TIMEOUT,
        )?;
        Ok(Self {
            reader: Reader { input, noise, nonce: 0, frame, content: Cursor::default(), timeout },
            writer,
        })
    }

    /// For the messages of joining, which take a frame each.
    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.writer.write_all(&codec::to_vec(message).map_err(io::Error::other)?)
    }

    /// Waits for such a message, asking `give_up` at each heartbeat.
    pub(super) fn receive<T: DeserializeOwned>(
        &mut self,
        give_up: impl Fn() -> bool,
    ) -> io::Result<T> {
        while !give_up() {
            self.reader.next_frame()?;
            if let content @ [_, ..] = &std::mem::take(self.reader.content.get_mut())[..] {
                return codec::decode(content).map_err(io::Error::other);
            }
        }
        Err(io::Error::new(
            ErrorKind::TimedOut,
            "it answered, but the cluster was not complete in time",
        ))
    }

    /// Like `receive`, for a message that should come at once.
    pub(super) fn receive_soon<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let (began, timeout) = (Instant::now(), self.reader.timeout);
        self.receive(|| began.elapsed() > 3 * timeout)
    }
}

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
    frame: Vec<u8>,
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
            self.next_frame().inspect_err(|error| {
                // This frees a writer that waits for a peer that will never read again.
                if error.kind() == ErrorKind::TimedOut {
                    let _ = self.input.get_ref().shutdown(Shutdown::Both);
                }
            })?;
        }
        self.content.read(buffer)
    }
}

struct Sending {
    stream: TcpStream,
    noise: Arc<StatelessTransportState>,
    nonce: u64,
}

impl Sending {
    fn send(&mut self, content: &[u8]) -> io::Result<()> {
        self.nonce += 1;
        write_frame(&self.stream, content.len(), |frame| {
            self.noise.write_message(self.nonce - 1, content, frame)
        })
    }
}

/// Heartbeats have a thread of their own, so that a busy process is not taken for a dead one.
pub(super) struct Writer {
    sending: Arc<Mutex<Sending>>,
    heart: Option<Background>,
}

impl Writer {
    fn new(sending: Sending, period: Duration) -> io::Result<Self> {
        let sending = Arc::new(Mutex::new(sending));
        let shared = sending.clone();
        let heart = Background::spawn("microbeat-heartbeat", move |stop| {
            while !stop.is_raised() && shared.lock().send(&[]).is_ok() {
                stop.park(period);
            }
        })?;
        Ok(Self { sending, heart: Some(heart) })
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let content = &bytes[..bytes.len().min(MAX_CONTENT)];
        self.sending.lock().send(content).map(|()| content.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.heart = None;
        let _ = self.sending.lock().stream.shutdown(Shutdown::Write);
    }
}
