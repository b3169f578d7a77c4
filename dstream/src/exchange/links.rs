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
use timely::communication::{Allocator, AllocatorBuilder, Hooks};

use crate::control::Control;

/// A connection to another process, which the caller has authenticated.
pub struct Link {
    /// What to call the peer in errors.
    pub peer: String,
    /// Must fail, not block for ever, once the peer is gone.
    pub reader: Box<dyn Read + Send>,
    /// Must fail likewise. It is dropped when there is no more to send.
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

/// The connections between all workers, as this process sees them.
pub(crate) struct Network {
    /// One for each worker of this process.
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) threads: NetworkThreads,
}

/// One worker's end of the network, on its way to that worker's thread.
pub(crate) struct Endpoint(AllocatorBuilder);

/// Joins the threads that serve the links when it is dropped, which must be after all workers.
pub(crate) struct NetworkThreads {
    _guard: Option<CommsGuard>,
}

impl Endpoint {
    /// Blocks until the other workers of this process have come this far.
    pub(super) fn into_allocator(self) -> Allocator {
        match self.0 {
            AllocatorBuilder::Process(threads) => Allocator::Process(threads.build()),
            AllocatorBuilder::Tcp(network) => Allocator::Tcp(network.build()),
            AllocatorBuilder::Thread(_) => Allocator::Thread(Default::default()),
        }
    }
}

/// Connects the `workers` of this process with each other, and with those of its peers.
pub(crate) fn connect(peers: Peers, workers: usize, control: &Control) -> io::Result<Network> {
    let hooks = Hooks::default();
    let threads = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
    if peers.links.is_empty() {
        let endpoints = threads.into_iter().map(AllocatorBuilder::Process).map(Endpoint).collect();
        return Ok(Network { endpoints, threads: NetworkThreads { _guard: None } });
    }
    let shield = |link| Some(Shielded::new(link, control.clone()));
    let mut streams: Vec<_> = peers.links.into_iter().map(shield).collect();
    streams.insert(peers.index, None);
    let (builders, guard) =
        initialize_networking_from_sockets(threads, streams, peers.index, workers, hooks)?;
    let endpoints = builders.into_iter().map(AllocatorBuilder::Tcp).map(Endpoint).collect();
    Ok(Network { endpoints, threads: NetworkThreads { _guard: Some(guard) } })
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
    /// Dropped once the peer has said goodbye.
    reader: Option<Box<dyn Read + Send>>,
    message: io::Cursor<Vec<u8>>,
}

/// A header is six big-endian words, of which the fifth is the length of the body. All zeros say goodbye.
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
        if let Some(open) = writer.as_mut()
            && let Err(error) = act(open)
        {
            self.0.control.lose_peer(&self.0.peer, error.to_string());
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
    reader.read_exact(&mut message[HEADER..])?;
    Ok(length)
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
                    self.0.control.lose_peer(&self.0.peer, error.to_string());
                    *reader = None;
                    *message.get_mut() = vec![0; HEADER];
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
