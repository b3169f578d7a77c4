//! Accepts connections. Each handshake has a thread, so that a silent caller holds nobody up.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};

use super::link::{Link, Side};
use super::message::Hello;
use crate::conf::ClusterConf;

/// Beyond this many handshakes at once, the oldest is cut off.
const MAX_HANDSHAKES: usize = 128;
/// How many callers may be queued, for each process of the cluster.
const QUEUED_CALLERS_PER_PROCESS: usize = 4;

/// A process that has called, and knows the secret.
pub(super) struct Caller {
    pub(super) hello: Hello,
    pub(super) link: Link,
}

/// Listens at this process's address until it is dropped.
pub(super) struct Acceptor {
    callers: Receiver<Caller>,
    /// Shutting this socket down ends the thread.
    stop_sender: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub(super) fn bind(conf: &ClusterConf) -> io::Result<Self> {
        let listener = TcpListener::bind(&conf.peers[conf.index])?;
        listener.set_nonblocking(true)?;
        let (queue, callers) =
            crossbeam_channel::bounded(QUEUED_CALLERS_PER_PROCESS * conf.peers.len());
        let (stop_sender, stop_receiver) = UnixStream::pair()?;
        let conf = conf.clone();
        let thread = thread::Builder::new()
            .name("microbeat-acceptor".into())
            .spawn(move || accept_until_stopped(&listener, &stop_receiver, &conf, &queue))?;
        Ok(Self { callers, stop_sender, thread: Some(thread) })
    }

    /// Returns `None` if nobody calls within `timeout`.
    pub(super) fn next_caller(&self, timeout: Duration) -> Option<Caller> {
        self.callers.recv_timeout(timeout).ok()
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        let _ = self.stop_sender.shutdown(Shutdown::Both);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn accept_until_stopped(
    listener: &TcpListener,
    stop_receiver: &UnixStream,
    conf: &ClusterConf,
    queue: &Sender<Caller>,
) {
    let mut handshakes = VecDeque::<Handshake>::new();
    loop {
        let mut sockets =
            [PollFd::new(listener, PollFlags::IN), PollFd::new(stop_receiver, PollFlags::IN)];
        let polled = rustix::event::poll(&mut sockets, None);
        let [_, stop] = sockets;
        if polled.is_ok() && !stop.revents().is_empty() {
            return;
        }
        handshakes.retain(Handshake::is_running);
        while handshakes.len() > MAX_HANDSHAKES {
            handshakes.pop_front();
        }
        match Handshake::accept(listener, conf.clone(), queue.clone()) {
            Ok(handshake) => handshakes.push_back(handshake),
            Err(error) => log::debug!("cannot accept a connection: {error}"),
        }
    }
}

/// A handshake on its own thread. Dropping it cuts the caller off, unless the handshake is over.
struct Handshake {
    /// Whoever takes the connection first decides: the thread completes it, or `drop` cuts it off.
    pending: Arc<Mutex<Option<TcpStream>>>,
    thread: Option<JoinHandle<()>>,
}

impl Handshake {
    fn accept(
        listener: &TcpListener,
        conf: ClusterConf,
        queue: Sender<Caller>,
    ) -> io::Result<Self> {
        let (stream, address) = listener.accept()?;
        stream.set_nonblocking(false)?;
        let pending = Arc::new(Mutex::new(Some(stream.try_clone()?)));
        let thread = thread::Builder::new().name("microbeat-handshake".into()).spawn({
            let pending = pending.clone();
            move || {
                let caller = identify(stream, &conf);
                let was_cut_off = pending.lock().take().is_none();
                if was_cut_off {
                    return;
                }
                match caller {
                    // If the queue is full, the caller is dropped and calls again.
                    Ok(caller) => _ = queue.try_send(caller),
                    Err(error) => log::warn!(
                        "the handshake with {address} failed, most likely because it has another \
                         secret: {error}"
                    ),
                }
            }
        })?;
        Ok(Self { pending, thread: Some(thread) })
    }

    fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        if let Some(stream) = self.pending.lock().take() {
            let _ = stream.shutdown(Shutdown::Both);
        }
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn identify(stream: TcpStream, conf: &ClusterConf) -> io::Result<Caller> {
    let mut link = Link::handshake(stream, Side::Acceptor, &conf.secret, conf.failure_timeout)?;
    let hello = link.receive_soon()?;
    Ok(Caller { hello, link })
}
