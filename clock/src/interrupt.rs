use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Lets one thread end another's wait. Clones share their state, and a raise is for good.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    raised: bool,
    nudged: bool,
}

impl Interrupt {
    /// An interrupt that has not been raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the current wait and every later one.
    pub fn raise(&self) {
        self.0.state.lock().raised = true;
        self.0.changed.notify_all();
    }

    /// Whether [`raise`](Self::raise) was called.
    pub fn is_raised(&self) -> bool {
        self.0.state.lock().raised
    }

    /// Ends the current or next [`park`](Self::park) only, so that a waiter reads its clock anew.
    /// It serves one waiter: threads that wait on one clock each need an interrupt of their own.
    pub fn nudge(&self) {
        self.0.state.lock().nudged = true;
        self.0.changed.notify_all();
    }

    /// Blocks until this is raised or nudged, or for `timeout` of real time.
    pub fn park(&self, timeout: Duration) {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(&mut state, |state| !state.raised && !state.nudged, timeout);
        state.nudged = false;
    }
}
