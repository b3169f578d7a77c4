use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Thread;

use parking_lot::Mutex;

use crate::RunError;

/// Reaches a running [`Engine`](super::Engine) from any thread.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    aborted: AtomicBool,
    stop_requested: AtomicBool,
    /// The peer and the cause.
    lost: Mutex<Option<(String, String)>>,
    workers: Mutex<Vec<Thread>>,
}

impl Control {
    /// Makes the engine fail with [`RunError::Aborted`] as soon as running closures return.
    pub fn abort(&self) {
        self.0.aborted.store(true, Ordering::SeqCst);
        self.wake();
    }

    /// Asks whoever drives the engine to stop gracefully, from any process of a cluster.
    pub fn request_stop(&self) {
        self.0.stop_requested.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub(super) fn is_stop_requested(&self) -> bool {
        self.0.stop_requested.load(Ordering::SeqCst)
    }

    /// Whether the run was aborted, or has lost a peer.
    pub fn is_aborted(&self) -> bool {
        self.0.aborted.load(Ordering::SeqCst)
    }

    /// Whether the caller is one of the engine's workers, and so must not wait for it.
    pub fn is_on_worker(&self) -> bool {
        self.0.workers.lock().iter().any(|worker| worker.id() == std::thread::current().id())
    }

    pub(super) fn lose(&self, peer: &str, cause: String) {
        self.0.lost.lock().get_or_insert((peer.to_owned(), cause));
        self.abort();
    }

    pub(super) fn check(&self) -> Result<(), RunError> {
        if !self.is_aborted() {
            return Ok(());
        }
        let lost = self.0.lost.lock().clone();
        Err(lost.map_or(RunError::Aborted, |(peer, cause)| RunError::PeerLost { peer, cause }))
    }

    pub(super) fn enlist_this_thread(&self) {
        self.0.workers.lock().push(std::thread::current());
    }

    fn wake(&self) {
        self.0.workers.lock().iter().for_each(Thread::unpark);
    }
}
