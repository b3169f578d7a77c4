use crate::bus::ListenerBus;
use crate::checkpoint::Checkpoint;
use crate::error::SchedulerError;
use crate::event_loop;
use crate::graph::BatchGraph;
use crate::handle::Handle;
use crate::options::Options;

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
        Self { options, bus: ListenerBus::new(handle) }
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
        self.bus.handle.control().add_worker();
        event_loop::run(&self.options, &mut self.bus, graph, checkpoint)
    }
}
