//! The one way to stop a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::error::RunError;

/// How a job stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    /// Sources accept no more, and all that they have accepted is output without waiting for a tick.
    Gracefully,
    /// The open batch is abandoned. With a checkpoint nothing is lost.
    Now,
}

/// Stops a job from any thread, and tells every part of the job that it is stopping.
///
/// Clones share their state. A request is never taken back, and [`Stop::Now`] overrides a graceful one.
///
/// ```
/// use microbeat_dstream::{Control, Stop};
///
/// let control = Control::default();
/// control.request_stop();
/// assert!(!control.is_aborted());
/// control.abort();
/// control.request_stop();
/// assert_eq!(control.requested_stop(), Some(Stop::Now));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// Whether the current run must give up. Workers read it too often for a lock.
    is_aborted: AtomicBool,
}

#[derive(Debug, Default)]
struct State {
    first_request: Option<Stop>,
    strongest_request: Option<Stop>,
    lost_peer: Option<LostPeer>,
    workers: Vec<Thread>,
}

#[derive(Debug)]
struct LostPeer {
    peer: String,
    cause: String,
}

impl Control {
    /// Asks for [`Stop::Gracefully`], from any process of a cluster.
    pub fn request_stop(&self) {
        self.update(|state| state.request(Stop::Gracefully));
    }

    /// Asks for [`Stop::Now`]. The engine fails with [`RunError::Aborted`] as soon as running
    /// closures return.
    pub fn abort(&self) {
        self.update(|state| {
            state.request(Stop::Now);
            self.0.is_aborted.store(true, Ordering::SeqCst);
        });
    }

    /// The stop that was asked for, if any.
    pub fn requested_stop(&self) -> Option<Stop> {
        self.0.state.lock().strongest_request
    }

    /// Whether the run was aborted, or has lost a peer.
    pub fn is_aborted(&self) -> bool {
        self.0.is_aborted.load(Ordering::SeqCst)
    }

    /// Sleeps for `duration`, or until the run [is aborted](Self::is_aborted).
    pub fn sleep(&self, duration: Duration) {
        self.0.changed.wait_while_for(&mut self.0.state.lock(), |_| !self.is_aborted(), duration);
    }

    /// Blocks until a stop is asked for, and returns the first request.
    pub fn wait_for_stop(&self) -> Stop {
        let mut state = self.0.state.lock();
        loop {
            match state.first_request {
                Some(stop) => return stop,
                None => self.0.changed.wait(&mut state),
            }
        }
    }

    /// Blocks for up to `timeout` until [`Stop::Now`] is asked for, and says whether it was.
    pub fn wait_for_abort(&self, timeout: Duration) -> bool {
        let is_pending = |state: &mut State| state.strongest_request != Some(Stop::Now);
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(&mut state, is_pending, timeout);
        !is_pending(&mut state)
    }

    /// Makes the calling thread a worker of the current run, which each request unparks.
    pub fn add_worker(&self) {
        self.0.state.lock().workers.push(thread::current());
    }

    /// Whether the caller is one of the job's workers, and so must not wait for it.
    pub fn is_on_worker(&self) -> bool {
        let caller = thread::current().id();
        self.0.state.lock().workers.iter().any(|worker| worker.id() == caller)
    }

    /// Forgets the last run of a cluster that rolls back. Requests stand, but even after
    /// [`Stop::Now`] the new run may start, so that it can log what the sources have accepted.
    pub(crate) fn begin_run(&self) {
        self.update(|state| {
            state.lost_peer = None;
            state.workers.clear();
            self.0.is_aborted.store(false, Ordering::SeqCst);
        });
    }

    /// Aborts the current run, but not the job, which may wait for the peer to return.
    pub(crate) fn lose_peer(&self, peer: &str, cause: String) {
        self.update(|state| {
            state.lost_peer.get_or_insert(LostPeer { peer: peer.to_owned(), cause });
            self.0.is_aborted.store(true, Ordering::SeqCst);
        });
    }

    /// Fails with the reason if the run is aborted.
    pub(crate) fn check(&self) -> Result<(), RunError> {
        if !self.is_aborted() {
            return Ok(());
        }
        match &self.0.state.lock().lost_peer {
            Some(LostPeer { peer, cause }) => {
                Err(RunError::PeerLost { peer: peer.clone(), cause: cause.clone() })
            }
            None => Err(RunError::Aborted),
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        change(&mut state);
        for worker in &state.workers {
            worker.unpark();
        }
        self.0.changed.notify_all();
    }
}

impl State {
    fn request(&mut self, stop: Stop) {
        self.first_request.get_or_insert(stop);
        self.strongest_request = self.strongest_request.max(Some(stop));
    }
}
