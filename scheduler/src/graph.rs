use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::{
    Batch, Closed, Engine, Look, NamedChanges, Notice, Progress, Resume, RunError, SealedInput,
    StageInfo,
};

/// A running graph, as the scheduler sees it: batch times and jobs, and no element types.
///
/// [`Engine`] implements it and documents each step. A graph with no state, no input of its own to
/// log and nothing to tell needs only the first four methods.
#[allow(missing_docs, unused_variables, reason = "see `Engine` and `Plan`")]
pub trait BatchGraph {
    fn stages(&self) -> Vec<StageInfo>;
    fn read(&mut self, look: Look) -> Result<Progress, RunError>;
    fn close(&mut self, batch: Batch, replay: Option<SealedInput>) -> Result<Closed, RunError>;
    fn run_output(&mut self, output: usize) -> Result<(), RunError>;

    fn commit(&mut self) -> Result<(), RunError> {
        Ok(())
    }
    fn park(&self, limit: Duration) {
        std::thread::park_timeout(limit);
    }
    fn next_slides(&self, time: Time, zero: Time) -> Vec<Time> {
        Vec::new()
    }
    fn state_signatures(&self) -> Result<BTreeMap<String, String>, RunError> {
        Ok(BTreeMap::new())
    }
    fn open_outputs(&mut self) -> Result<Option<Time>, RunError> {
        Ok(None)
    }
    fn resume(&mut self, resume: Resume) -> Result<NamedChanges, RunError> {
        Ok(NamedChanges::new())
    }
    fn records_read(&self) -> u64 {
        0
    }
    fn log_size(&self) -> usize {
        0
    }
    fn take_log(&mut self) -> NamedChanges {
        NamedChanges::new()
    }
    fn next_notice(&mut self) -> Option<Notice> {
        None
    }
    fn wants_to_stop(&self) -> bool {
        false
    }
    fn take_halt(&mut self) -> Option<RunError> {
        None
    }
    fn stop_sources(&mut self) -> Result<(), RunError> {
        Ok(())
    }
    fn salvage(&mut self) -> Result<(), RunError> {
        Ok(())
    }
}

macro_rules! delegate {
    ($(fn $name:ident($self:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        fn $name($self: $receiver $(, $argument: $type)*) $(-> $result)? {
            Engine::$name($self $(, $argument)*)
        }
    )*};
}

impl BatchGraph for Engine {
    fn stages(&self) -> Vec<StageInfo> {
        self.plan().stages()
    }

    fn next_slides(&self, time: Time, zero: Time) -> Vec<Time> {
        self.plan().next_slides(time, zero)
    }

    fn state_signatures(&self) -> Result<BTreeMap<String, String>, RunError> {
        Ok(self.plan().state_signatures()?)
    }

    delegate! {
        fn read(self: &mut Self, look: Look) -> Result<Progress, RunError>;
        fn close(self: &mut Self, batch: Batch, replay: Option<SealedInput>) -> Result<Closed, RunError>;
        fn run_output(self: &mut Self, output: usize) -> Result<(), RunError>;
        fn commit(self: &mut Self) -> Result<(), RunError>;
        fn park(self: &Self, limit: Duration);
        fn open_outputs(self: &mut Self) -> Result<Option<Time>, RunError>;
        fn resume(self: &mut Self, resume: Resume) -> Result<NamedChanges, RunError>;
        fn records_read(self: &Self) -> u64;
        fn log_size(self: &Self) -> usize;
        fn take_log(self: &mut Self) -> NamedChanges;
        fn next_notice(self: &mut Self) -> Option<Notice>;
        fn wants_to_stop(self: &Self) -> bool;
        fn take_halt(self: &mut Self) -> Option<RunError>;
        fn stop_sources(self: &mut Self) -> Result<(), RunError>;
        fn salvage(self: &mut Self) -> Result<(), RunError>;
    }
}
