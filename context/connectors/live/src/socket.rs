//! A TCP client. The planner reads it without blocking, so TCP itself slows the sender, and a helper
//! thread only connects and waits.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use microbeat_dstream::{BoxError, NoticeKind, SourceContext};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt;

use crate::streamed::Feed;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const MAX_BACK_OFF: Duration = Duration::from_secs(2);
/// A server that stays away is mentioned again this often.
const REMINDER: Duration = Duration::from_secs(30);
/// After this much silence the system asks whether the server is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub(crate) struct Socket {
    host: String,
    port: u16,
    shared: Arc<Shared>,
    context: Option<SourceContext>,
    helper: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    link: Mutex<Link>,
    changed: Condvar,
}

#[derive(Default)]
enum Link {
    #[default]
    Connecting,
    /// Waiting before the next attempt.
    Down,
    /// The planner has not yet found it dry.
    Readable(Arc<TcpStream>),
    Dry(Arc<TcpStream>),
    Closed,
}

impl Socket {
    pub(crate) fn new(host: String, port: u16) -> Self {
        Self { host, port, shared: Arc::default(), context: None, helper: None }
    }

    fn set(&self, link: Link) {
        // This also ends the helper's wait on the connection.
        if let Link::Readable(stream) | Link::Dry(stream) =
            std::mem::replace(&mut *self.shared.link.lock(), link)
        {
            let _ = stream.shutdown(Shutdown::Both);
        }
        self.shared.changed.notify_all();
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut link = self.shared.link.lock();
        let (Link::Readable(stream) | Link::Dry(stream)) = &*link else {
            return Err(ErrorKind::WouldBlock.into());
        };
        let read = (&**stream).read(buffer);
        if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            *link = Link::Dry(stream.clone());
            self.shared.changed.notify_all();
        }
        read
    }
}

impl Feed for Socket {
    const KIND: &'static str = "socket_stream";

    fn name(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    fn start(&mut self, context: &SourceContext) -> Result<(), BoxError> {
        self.context = Some(context.clone());
        let helper = Helper {
            address: (self.host.clone(), self.port),
            name: self.name(),
            context: context.clone(),
        };
        let shared = self.shared.clone();
        self.helper = Some(
            std::thread::Builder::new()
                .name("microbeat-socket".into())
                .spawn(move || helper.run(&shared))?,
        );
        Ok(())
    }

    fn settle(&mut self) {
        self.shared
            .changed
            .wait_while(&mut self.shared.link.lock(), |link| matches!(link, Link::Connecting));
    }

    fn next_input(&mut self, error: Option<io::Error>) -> Result<bool, BoxError> {
        let Some(context) = self.context.as_ref().filter(|context| !context.is_draining()) else {
            self.set(Link::Closed);
            return error.map_or(Ok(false), |error| {
                Err(format!("lost the connection to {}: {error}", self.name()).into())
            });
        };
        let cause = error.map_or("the server closed it".into(), |error| error.to_string());
        context.notify(
            NoticeKind::Disconnected,
            format_args!("lost the connection to {}: {cause}; connecting again", self.name()),
        );
        self.set(Link::Down);
        Ok(true)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.set(Link::Closed);
        self.helper.take().map(JoinHandle::join);
    }
}

struct Helper {
    address: (String, u16),
    name: String,
    context: SourceContext,
}

impl Helper {
    fn run(&self, shared: &Shared) {
        let (mut back_off, mut complained, mut connected) =
            (FIRST_BACK_OFF, None::<Instant>, None::<Instant>);
        let mut link = shared.link.lock();
        loop {
            match &*link {
                Link::Closed => return,
                Link::Readable(_) => shared.changed.wait(&mut link),
                Link::Dry(stream) => {
                    let stream = stream.clone();
                    // If the wait fails, the planner looks once too often and no harm is done.
                    let _ = MutexGuard::unlocked(&mut link, || {
                        rustix::event::poll(&mut [PollFd::new(&*stream, PollFlags::IN)], None)
                    });
                    if matches!(*link, Link::Dry(_)) {
                        *link = Link::Readable(stream);
                        self.context.wake();
                    }
                }
                Link::Down => {
                    // A server that hangs up at once is backed off from like one that refuses.
                    if connected.take().is_some_and(|since| since.elapsed() > MAX_BACK_OFF) {
                        back_off = FIRST_BACK_OFF;
                    }
                    if shared
                        .changed
                        .wait_while_for(&mut link, |link| matches!(link, Link::Down), back_off)
                        .timed_out()
                        && matches!(*link, Link::Down)
                    {
                        (*link, back_off) = (Link::Connecting, MAX_BACK_OFF.min(2 * back_off));
                    }
                }
                Link::Connecting => {
                    *link = match MutexGuard::unlocked(&mut link, || self.connect()) {
                        _ if matches!(*link, Link::Closed) => return,
                        Ok(stream) => {
                            (connected, complained) = (Some(Instant::now()), None);
                            self.context.notify(
                                NoticeKind::Connected,
                                format_args!("connected to {}", self.name),
                            );
                            Link::Readable(Arc::new(stream))
                        }
                        Err(error) => {
                            if complained.is_none_or(|at| at.elapsed() >= REMINDER) {
                                complained = Some(Instant::now());
                                self.context.notify(
                                    NoticeKind::Disconnected,
                                    format_args!(
                                        "cannot connect to {}: {error}; trying again",
                                        self.name
                                    ),
                                );
                            }
                            Link::Down
                        }
                    };
                    shared.changed.notify_all();
                }
            }
        }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let stream = connect(&self.address, CONNECT_TIMEOUT)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
        stream.set_nonblocking(true).map(|()| stream)
    }
}

/// Tries each of a name's addresses, for up to `timeout` each.
fn connect(address: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    outcome
}
