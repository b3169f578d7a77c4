//! Hands ready-made connections to timely, in a form that cannot make it panic.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use parking_lot::Mutex;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::{
    CommsGuard, initialize_networking_from_sockets,
};
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;
use timely::communication::{AllocatorBuilder, Hooks};

use super::{Control, Settings};

/// A connection to another process, which the caller has authenticated.
pub struct Link {
    /// What to call the peer in errors.
    pub peer: String,
    /// Must fail, not block for ever, once the peer is gone.
    pub reader: Box<dyn Read + Send>,
    /// Likewise. It is dropped when there is no more to send.
    pub writer: Box<dyn Write + Send>,
}

/// The other processes of a cluster. All have the same plan, seed and number of workers.
#[derive(Default)]
pub struct Peers {
    /// The index of this process.
    pub index: usize,
    /// A link to every other process, in the order of their indexes.
    pub links: Vec<Link>,
}

/// One allocator for each worker of this process, and a guard that joins the network's threads.
pub(super) fn connect(
    peers: Peers,
    settings: &Settings,
) -> io::Result<(Vec<AllocatorBuilder>, Option<CommsGuard>)> {
    let hooks = Hooks::default();
    let threads = ProcessBuilder::new_typed_vector(settings.workers, hooks.refill.clone(), None);
    if peers.links.is_empty() {
        return Ok((threads.into_iter().map(AllocatorBuilder::Process).collect(), None));
    }
    let shield = |link| Some(Shielded::new(link, settings.control.clone()));
    let mut streams: Vec<_> = peers.links.into_iter().map(shield).collect();
    streams.insert(peers.index, None);
    let (builders, guard) =
        initialize_networking_from_sockets(threads, streams, peers.index, settings.workers, hooks)?;
    Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Some(guard)))
}

/// Timely panics on a broken link. So it is shown whole messages only, and a failure looks to it
/// like the peer's clean goodbye while the real cause goes to the `Control`.
#[derive(Clone)]
struct Shielded(Arc<Shared>);

struct Shared {
    peer: String,
    control: Control,
    inbound: Mutex<Inbound>,
    writer: Mutex<Option<Box<dyn Write + Send>>>,
}

struct Inbound {
    /// Until the goodbye.
    reader: Option<Box<dyn Read + Send>>,
    message: io::Cursor<Vec<u8>>,
}

/// Six big-endian words, of which the fifth is the length of the body. All zeros say goodbye.
const HEADER: usize = size_of::<MessageHeader>();

impl Shielded {
    fn new(link: Link, control: Control) -> Self {
        let inbound =
            Mutex::new(Inbound { reader: Some(link.reader), message: io::Cursor::default() });
        Self(Arc::new(Shared {
            peer: link.peer,
            control,
            inbound,
            writer: Mutex::new(Some(link.writer)),
        }))
    }

    fn with_writer(&self, act: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let mut writer = self.0.writer.lock();
        if let Some(Err(error)) = writer.as_mut().map(|writer| act(writer)) {
            self.0.control.lose(&self.0.peer, error.to_string());
            *writer = None;
        }
    }
}

/// Returns the length of the body.
fn read_message(reader: &mut dyn Read, message: &mut Vec<u8>) -> io::Result<usize> {
    message.resize(HEADER, 0);
    reader.read_exact(message)?;
    let length = u64::from_be_bytes(message.as_chunks().0[4]) as usize;
    message.resize(HEADER + length, 0);
    reader.read_exact(&mut message[HEADER..]).map(|()| length)
}

impl Read for Shielded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Inbound { reader, message } = &mut *self.0.inbound.lock();
        if message.position() == message.get_ref().len() as u64
            && let Some(open) = reader
        {
            message.set_position(0);
            match read_message(open, message.get_mut()) {
                Ok(1..) => {}
                Ok(0) => {
                    // To close a connection with unread bytes resets it, and loses our last words.
                    let _ = io::copy(open, &mut io::sink());
                    *reader = None;
                }
                Err(error) => {
                    self.0.control.lose(&self.0.peer, error.to_string());
                    (*reader, *message.get_mut()) = (None, vec![0; HEADER]);
                }
            }
        }
        message.read(buffer)
    }
}

impl Write for Shielded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_writer(|writer| writer.write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with_writer(|writer| writer.flush());
        Ok(())
    }
}

impl Stream for Shielded {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        *self.0.writer.lock() = None;
        Ok(())
    }
}
