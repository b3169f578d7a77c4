//! A connection to a TCP server that is made again whenever it is lost.
//!
//! The source reads from it. A thread of its own does all that blocks: it connects, backs off, and
//! waits for bytes to arrive.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use microbeat_dstream::{NoticeKind, SourceContext};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BACK_OFF: Duration = Duration::from_secs(2);
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(MAX_BACK_OFF)
    .without_max_times();
/// A server that stays away is mentioned again this often.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// After this much silence the system asks whether the server is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub(crate) struct Connection {
    host: String,
    port: u16,
    state: Mutex<State>,
    changed: Condvar,
}

enum State {
    Connecting,
    /// The thread waits before its next attempt.
    BackingOff,
    /// The source reads, and the thread has nothing to do.
    Readable(Arc<TcpStream>),
    /// The source has read all that there was, and the thread waits for more.
    AwaitingBytes(Arc<TcpStream>),
    Closed,
}

impl State {
    fn stream(&self) -> Option<&Arc<TcpStream>> {
        match self {
            Self::Readable(stream) | Self::AwaitingBytes(stream) => Some(stream),
            Self::Connecting | Self::BackingOff | Self::Closed => None,
        }
    }
}

impl Connection {
    pub(crate) fn new(host: String, port: u16) -> Self {
        Self { host, port, state: Mutex::new(State::Connecting), changed: Condvar::new() }
    }

    pub(crate) fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Fails with `WouldBlock` if there are no bytes yet, or no connection.
    pub(crate) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        let Some(stream) = state.stream() else { return Err(ErrorKind::WouldBlock.into()) };
        let result = stream.as_ref().read(buffer);
        if let Err(error) = &result
            && error.kind() == ErrorKind::WouldBlock
        {
            *state = State::AwaitingBytes(stream.clone());
            self.changed.notify_all();
        }
        result
    }

    /// Whether there is no connection, though one is wanted.
    pub(crate) fn is_cut_off(&self) -> bool {
        matches!(*self.state.lock(), State::Connecting | State::BackingOff)
    }

    /// How many bytes the system has received that are not yet read.
    pub(crate) fn bytes_waiting(&self) -> u64 {
        let state = self.state.lock();
        let Some(stream) = state.stream() else { return 0 };
        // The next read reports what is wrong with the connection.
        rustix::io::ioctl_fionread(stream).unwrap_or(0)
    }

    pub(crate) fn await_connecting(&self) {
        self.changed.wait_while(&mut self.state.lock(), |state| matches!(state, State::Connecting));
    }

    pub(crate) fn reconnect(&self) {
        self.hang_up(State::BackingOff);
    }

    pub(crate) fn close(&self) {
        self.hang_up(State::Closed);
    }

    fn hang_up(&self, next: State) {
        let mut state = self.state.lock();
        if let Some(stream) = state.stream() {
            // This also ends the thread's wait for bytes.
            let _ = stream.shutdown(Shutdown::Both);
        }
        *state = next;
        self.changed.notify_all();
    }

    /// The work of the connection's thread. It returns once the connection is closed.
    pub(crate) fn maintain(&self, context: &SourceContext) {
        let mut delays = BACK_OFF.build();
        let mut complained_at: Option<Instant> = None;
        let mut state = self.state.lock();
        while !matches!(*state, State::Closed) {
            let attempt = MutexGuard::unlocked(&mut state, || self.connect());
            if matches!(*state, State::Closed) {
                return;
            }
            match attempt {
                Ok(stream) => {
                    complained_at = None;
                    context
                        .notify(NoticeKind::Connected, format!("connected to {}", self.address()));
                    *state = State::Readable(Arc::new(stream));
                    self.changed.notify_all();
                    let connected_at = Instant::now();
                    self.watch_for_bytes(&mut state, context);
                    // A server that hangs up at once is backed off from like one that refuses.
                    if connected_at.elapsed() > MAX_BACK_OFF {
                        delays = BACK_OFF.build();
                    }
                }
                Err(error) => {
                    if complained_at.is_none_or(|at| at.elapsed() >= REMINDER_INTERVAL) {
                        complained_at = Some(Instant::now());
                        let address = self.address();
                        let message = format!("cannot connect to {address}: {error}; trying again");
                        context.notify(NoticeKind::Disconnected, message);
                    }
                    *state = State::BackingOff;
                    self.changed.notify_all();
                }
            }
            self.back_off(&mut state, delays.next().unwrap_or(MAX_BACK_OFF));
        }
    }

    /// Wakes the source whenever bytes arrive, until the source hangs up.
    fn watch_for_bytes(&self, state: &mut MutexGuard<'_, State>, context: &SourceContext) {
        loop {
            match &**state {
                State::Readable(_) => self.changed.wait(state),
                State::AwaitingBytes(stream) => {
                    let stream = stream.clone();
                    // If the wait fails, the source looks once too often and no harm is done.
                    let _ = MutexGuard::unlocked(state, || {
                        rustix::event::poll(&mut [PollFd::new(&stream, PollFlags::IN)], None)
                    });
                    if matches!(**state, State::AwaitingBytes(_)) {
                        **state = State::Readable(stream);
                        context.wake();
                    }
                }
                State::Connecting | State::BackingOff | State::Closed => return,
            }
        }
    }

    fn back_off(&self, state: &mut MutexGuard<'_, State>, delay: Duration) {
        self.changed.wait_while_for(state, |state| matches!(state, State::BackingOff), delay);
        if matches!(**state, State::BackingOff) {
            **state = State::Connecting;
        }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let stream = self.try_each_address()?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
        stream.set_nonblocking(true)?;
        Ok(stream)
    }

    fn try_each_address(&self) -> io::Result<TcpStream> {
        let mut last_error = io::Error::other("the name has no address");
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}
