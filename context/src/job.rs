//! A started job, and one run of it. A cluster begins a new run whenever a lost process returns.

use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::{Engine, FrozenGraph, Peers, RunError, Settings};
use microbeat_scheduler::{Checkpoint, CheckpointError, JobScheduler, SchedulerError, Storage};

use crate::conf::StreamingConf;
use crate::error::Error;
use crate::lifecycle::Lifecycle;

/// A job that is ending lets go of its outputs a moment after its checkpoint, and a quick restart
/// must not fail for that.
const MIN_TAKEOVER_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Job {
    pub(crate) conf: StreamingConf,
    pub(crate) graph: FrozenGraph,
    pub(crate) storage: Option<Arc<dyn Storage>>,
    pub(crate) lifecycle: Arc<Lifecycle>,
}

/// What one run begins with.
pub(crate) struct Run {
    pub(crate) peers: Peers,
    /// The seed of the tables' hash, which all processes share.
    pub(crate) seed: u64,
    /// The checkpoint, if it is open already. Process 0 of a cluster opens it while joining.
    pub(crate) checkpoint: Option<Checkpoint>,
}

impl Run {
    /// A run with no other processes.
    pub(crate) fn alone() -> Self {
        Self { peers: Peers::default(), seed: Settings::random_seed(), checkpoint: None }
    }
}

impl Job {
    /// Runs as process 0, which keeps the clock and the checkpoint.
    pub(crate) fn lead(&self, scheduler: &mut JobScheduler, run: Run) -> Result<(), Error> {
        let settings = self.settings(run.seed);
        let mut engine =
            Engine::new(&self.graph, settings, run.peers).map_err(SchedulerError::Start)?;
        let outcome = ignore_abort(self.schedule(scheduler, &mut engine, run.checkpoint));
        if let Err(error) = &outcome {
            engine.fail(error.to_string(), error.run_error());
        }
        outcome
    }

    /// Runs as any process but process 0.
    #[cfg(feature = "cluster")]
    pub(crate) fn follow(&self, run: Run) -> Result<(), Error> {
        let settings = self.settings(run.seed);
        self.lifecycle.set_running();
        let outcome = Engine::follow(&self.graph, settings, run.peers);
        ignore_abort(outcome.map_err(|error| SchedulerError::Start(error).into()))
    }

    /// Locks and reads the checkpoint, if the job has one.
    pub(crate) fn open_checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        let Some(storage) = &self.storage else { return Ok(None) };
        let open = || Checkpoint::open(storage.clone(), self.conf.checkpoint_wait);
        let checkpoint = match open() {
            Ok(checkpoint) => checkpoint,
            Err(error) => {
                self.set_checkpoint_aside_or_fail(error.into())?;
                open()?
            }
        };
        // When a cluster rolls back, the state under the discarded names is the job's own.
        if self.lifecycle.has_run() {
            return Ok(Some(checkpoint));
        }
        Ok(Some(checkpoint.discarding(self.conf.discarded_states.clone())))
    }

    fn settings(&self, seed: u64) -> Settings {
        let mut settings = self.conf.engine.clone();
        settings.seed = seed;
        settings.control = self.lifecycle.control().clone();
        settings.durable = self.storage.is_some();
        settings.own_files.extend(self.storage.as_deref().and_then(Checkpoint::own_files));
        settings.takeover_wait = self.conf.checkpoint_wait.max(MIN_TAKEOVER_WAIT);
        settings
    }

    fn schedule(
        &self,
        scheduler: &mut JobScheduler,
        engine: &mut Engine,
        mut checkpoint: Option<Checkpoint>,
    ) -> Result<(), Error> {
        if checkpoint.is_none() {
            checkpoint = self.open_checkpoint()?;
        }
        // Some damage shows only when the scheduler compares the checkpoint with the sinks.
        if let Err(error) = scheduler.run(engine, checkpoint) {
            self.set_checkpoint_aside_or_fail(error.into())?;
            scheduler.run(engine, self.open_checkpoint()?)?;
        }
        Ok(())
    }

    /// Sets the checkpoint aside if `create_on_error` covers `error`, and otherwise returns it.
    fn set_checkpoint_aside_or_fail(&self, error: Error) -> Result<(), Error> {
        let Some(storage) = &self.storage else { return Err(error) };
        let is_unreadable = matches!(
            error.checkpoint_error(),
            Some(
                CheckpointError::Damaged { .. }
                    | CheckpointError::Behind { .. }
                    | CheckpointError::Version { .. }
            )
        );
        if !is_unreadable || !self.conf.create_on_error || self.lifecycle.has_run() {
            return Err(error);
        }
        let prefix = format!("unreadable-{}-", self.conf.scheduler.clock.now().as_millis());
        log::warn!("{error}. Starting afresh; the old files are now {}*", storage.locate(&prefix));
        Ok(Checkpoint::set_aside(&**storage, &prefix)?)
    }
}

/// A stop that was asked for is no failure.
fn ignore_abort(outcome: Result<(), Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if matches!(error.run_error(), Some(RunError::Aborted)) => Ok(()),
        outcome => outcome,
    }
}
