use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::{Clock, SystemClock};

use crate::listener::ListenerBus;
use crate::{BatchGraph, Checkpoint, Handle, SchedulerError};

/// How a [`JobScheduler`] runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The batch interval.
    pub interval: Duration,
    /// What ticks and delays follow. The system's by default.
    pub clock: Arc<dyn Clock>,
    /// The most missed ticks that are all run; a longer gap is jumped. 100 by default.
    pub max_missed_ticks: u32,
    /// Whether to stop once the input is used up, and to close a full batch without a tick.
    pub drain: bool,
}

impl Options {
    /// The defaults.
    pub fn new(interval: Duration) -> Self {
        Self { interval, clock: Arc::new(SystemClock), max_missed_ticks: 100, drain: false }
    }
}

/// Runs a graph's batches one at a time, in order, on the caller's thread.
pub struct JobScheduler {
    options: Options,
    bus: ListenerBus,
}

impl JobScheduler {
    /// A scheduler that has not started.
    pub fn new(options: Options) -> Self {
        Self::with_handle(options, Handle::default())
    }

    /// A scheduler that obeys a handle which was made before it.
    pub fn with_handle(options: Options, handle: Handle) -> Self {
        Self { options, bus: ListenerBus { handle, listeners: Vec::new() } }
    }

    /// A way to stop it and to add listeners.
    pub fn handle(&self) -> Handle {
        self.bus.handle.clone()
    }

    /// Starts `graph`, from `checkpoint` if that has a past, and runs it until it stops or fails.
    /// After [`PeerLost`](microbeat_dstream::RunError::PeerLost) its sources are left running, for another call with a new graph.
    pub fn run(
        &mut self,
        graph: &mut impl BatchGraph,
        checkpoint: Option<Checkpoint>,
    ) -> Result<(), SchedulerError> {
        *self.bus.handle.0.event_loop.lock() = Some(std::thread::current());
        crate::run::run(&self.options, &mut self.bus, graph, checkpoint)
    }
}
