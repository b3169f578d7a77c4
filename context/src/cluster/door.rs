//! Accepts connections. Each handshake has a thread, so that a silent caller holds nobody up.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender};
use rustix::event::{PollFd, PollFlags};

use super::ClusterConf;
use super::join::Hello;
use super::link::Link;

/// Beyond this many handshakes at once, the oldest is cut off.
const MAX_HANDSHAKES: usize = 128;

pub(super) struct Door {
    /// Callers that know the secret.
    pub(super) arrivals: Receiver<(Hello, Link)>,
    /// Closing this ends the thread.
    bell: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Door {
    pub(super) fn open(conf: &ClusterConf) -> io::Result<Self> {
        let listener = TcpListener::bind(&conf.peers[conf.index])?;
        listener.set_nonblocking(true)?;
        let ((admit, arrivals), (bell, closing), conf) =
            (crossbeam_channel::bounded(4 * conf.peers.len()), UnixStream::pair()?, conf.clone());
        let thread = thread::Builder::new().name("microbeat-door".into()).spawn(move || {
            let mut handshakes = VecDeque::<Handshake>::new();
            loop {
                let mut ready =
                    [PollFd::new(&listener, PollFlags::IN), PollFd::new(&closing, PollFlags::IN)];
                if rustix::event::poll(&mut ready, None).is_ok() && !ready[1].revents().is_empty() {
                    return;
                }
                handshakes.retain(|handshake| {
                    handshake.thread.as_ref().is_some_and(|thread| !thread.is_finished())
                });
                handshakes.drain(..handshakes.len().saturating_sub(MAX_HANDSHAKES));
                match listener
                    .accept()
                    .and_then(|(stream, _)| Handshake::begin(stream, conf.clone(), admit.clone()))
                {
                    Ok(handshake) => handshakes.push_back(handshake),
                    Err(error) => log::debug!("cannot accept a connection: {error}"),
                }
            }
        })?;
        Ok(Self { arrivals, bell, thread: Some(thread) })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = self.bell.shutdown(Shutdown::Both);
        self.thread.take().map(JoinHandle::join);
    }
}

struct Handshake {
    /// The connection, until the handshake is over.
    pending: Receiver<TcpStream>,
    thread: Option<JoinHandle<()>>,
}

impl Handshake {
    fn begin(
        stream: TcpStream,
        conf: ClusterConf,
        admit: Sender<(Hello, Link)>,
    ) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        let (caller, (keep, pending)) = (stream.peer_addr()?, crossbeam_channel::bounded(1));
        let _ = keep.send(stream.try_clone()?);
        let over = pending.clone();
        let thread = thread::Builder::new().name("microbeat-handshake".into()).spawn(move || {
            let arrival = Link::handshake(stream, &conf.secret, false, conf.failure_timeout).and_then(|mut link| Ok((link.receive_soon()?, link)));
            match (arrival, over.try_recv()) {
                // If too many wait already, this one calls again.
                (Ok(arrival), Ok(_)) => drop(admit.try_send(arrival)),
                (Err(error), Ok(_)) => log::warn!("the handshake with {caller} failed, most likely because it has another secret: {error}"),
                (_, Err(_cut_off)) => {}
            }
        })?;
        Ok(Self { pending, thread: Some(thread) })
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        let _ = self.pending.try_recv().map(|stream| stream.shutdown(Shutdown::Both));
        self.thread.take().map(JoinHandle::join);
    }
}
