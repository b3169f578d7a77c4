//! What the scheduler needs of a graph.

use microbeat_clock::Time;
use microbeat_dstream::{
    Batch, Closed, Ending, Engine, Look, Outline, Reading, Remains, Resume, RunError, SealedInput,
    StateChanges,
};

/// A running graph, as the scheduler sees it: batch times and jobs, and no element types.
///
/// [`Engine`] implements it. A graph with no state and no input to log needs only the four methods
/// that have no default.
pub trait BatchGraph {
    /// Says which checkpoint the run has, if it has one, and which batch that has yet to commit. It
    /// is called before `open`.
    fn set_checkpoint(&mut self, id: u64, pending_replay: Option<Time>) {
        let _ = (id, pending_replay);
    }

    /// Opens the outputs, and describes the graph.
    fn open(&mut self) -> Result<Outline, RunError>;

    /// Takes up where an earlier run ended, or begins afresh, and starts the sources. Returns
    /// changes to store, such as initial state.
    fn resume(&mut self, resume: Resume) -> Result<StateChanges, RunError> {
        let _ = resume;
        Ok(StateChanges::new())
    }

    /// Reads a little input into the open batch, without waiting for any. When more arrives, the
    /// graph must unpark the scheduler's thread, unless it asks to be polled.
    fn read(&mut self, look: Look) -> Result<Reading, RunError>;

    /// Ends the open batch's input and computes it. After a crash, `replay` has the input to use instead.
    fn close(&mut self, batch: Batch, replay: Option<SealedInput>) -> Result<Closed, RunError>;

    /// Writes the closed batch to one of its outputs. It is called again for a retry.
    fn output(&mut self, stage: usize) -> Result<(), RunError>;

    /// The closed batch is durable and will not be run again. The next one opens.
    fn commit(&mut self) -> Result<(), RunError> {
        Ok(())
    }

    /// Gives up the open batch. It is called last, after a failure too.
    fn end(&mut self, ending: Ending) -> Remains {
        let _ = ending;
        Remains::default()
    }
}

impl BatchGraph for Engine {
    fn set_checkpoint(&mut self, id: u64, pending_replay: Option<Time>) {
        Engine::set_checkpoint(self, id, pending_replay);
    }

    fn open(&mut self) -> Result<Outline, RunError> {
        Engine::open(self)
    }

    fn resume(&mut self, resume: Resume) -> Result<StateChanges, RunError> {
        Engine::resume(self, resume)
    }

    fn read(&mut self, look: Look) -> Result<Reading, RunError> {
        Engine::read(self, look)
    }

    fn close(&mut self, batch: Batch, replay: Option<SealedInput>) -> Result<Closed, RunError> {
        Engine::close(self, batch, replay)
    }

    fn output(&mut self, stage: usize) -> Result<(), RunError> {
        Engine::output(self, stage)
    }

    fn commit(&mut self) -> Result<(), RunError> {
        Engine::commit(self)
    }

    fn end(&mut self, ending: Ending) -> Remains {
        Engine::end(self, ending)
    }
}
