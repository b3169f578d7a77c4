//! The threads behind `start`: one drives the job, and one sees to it that it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use microbeat_dstream::{Engine, Peers, Plan, RunError, Settings};
use microbeat_scheduler::{Checkpoint, CheckpointError, JobScheduler, SchedulerError, Storage};

use crate::lifecycle::Lifecycle;
use crate::signals::SignalGuard;
use crate::{Error, StreamingConf};

pub(crate) struct Job {
    pub(crate) conf: StreamingConf,
    pub(crate) plan: Plan,
    pub(crate) storage: Option<Arc<dyn Storage>>,
    pub(crate) lifecycle: Arc<Lifecycle>,
}

impl Job {
    /// Returns the thread that ends last.
    pub(crate) fn spawn(self) -> Result<JoinHandle<()>, Error> {
        let lifecycle = self.lifecycle.clone();
        let supervise = move || lifecycle.set_stopped(self.supervise());
        thread::Builder::new()
            .name("microbeat-supervisor".into())
            .spawn(supervise)
            .map_err(Error::io("start a thread"))
    }

    fn supervise(self) -> Result<(), Error> {
        let (lifecycle, stop_timeout) = (self.lifecycle.clone(), self.conf.stop_timeout);
        let signals = self.conf.stop_on_signals.then(|| SignalGuard::install(lifecycle.clone()));
        let _signals = signals.transpose().map_err(Error::io("listen for signals"))?;
        let driver = thread::Builder::new().name("microbeat-worker-0".into()).spawn(move || {
            let lifecycle = self.lifecycle.clone();
            let outcome = catch_unwind(AssertUnwindSafe(move || self.drive()));
            lifecycle.scheduler.clear_listeners();
            lifecycle.set_driver_done();
            outcome.unwrap_or_else(|panic| {
                Err(Error::Panicked(panic_message::panic_message(&panic).into()))
            })
        });
        let driver = driver.map_err(Error::io("start a thread"))?;
        let (has_ended, was_late) = lifecycle.supervise(stop_timeout);
        if has_ended && let Ok(Err(error)) = driver.join() {
            return Err(error);
        }
        if was_late { Err(Error::StopTimedOut(stop_timeout)) } else { Ok(()) }
    }

    fn drive(self) -> Result<(), Error> {
        let mut scheduler = JobScheduler::with_handle(
            self.conf.scheduler.clone(),
            self.lifecycle.scheduler.clone(),
        );
        #[cfg(feature = "cluster")]
        if self.conf.cluster.is_on() {
            return crate::cluster::run(&self, &mut scheduler);
        }
        self.lead(&mut scheduler, self.settings(), Peers::default())
    }

    /// The settings for one run.
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = self.conf.engine.clone();
        (settings.seed, settings.control) = (Settings::random_seed(), self.lifecycle.new_control());
        settings.durable = self.storage.is_some();
        settings
    }

    /// One run as process 0.
    pub(crate) fn lead(
        &self,
        scheduler: &mut JobScheduler,
        settings: Settings,
        peers: Peers,
    ) -> Result<(), Error> {
        let mut engine = Engine::new(&self.plan, settings, peers).map_err(SchedulerError::Start)?;
        let mut run = || Ok(scheduler.run(&mut engine, self.open_checkpoint()?)?);
        let outcome =
            unless_aborted(run().or_else(|error| self.start_afresh(error).and_then(|()| run())));
        if let Err(error) = &outcome {
            engine.fail(error.to_string(), error.run_error());
        }
        outcome
    }

    fn open_checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        let Some(storage) = &self.storage else { return Ok(None) };
        let checkpoint = Checkpoint::open(storage.clone(), self.conf.checkpoint_wait)?;
        // When a cluster rolls back, the state under those names is the job's own again.
        let (has_run, _) = self.lifecycle.running();
        Ok(Some(checkpoint.discarding(self.conf.discarded.iter().filter(|_| !has_run).cloned())))
    }

    /// Sets the checkpoint aside if `create_on_error` is the answer to `error`, or else returns that.
    fn start_afresh(&self, error: Error) -> Result<(), Error> {
        let (has_run, _) = self.lifecycle.running();
        match (error.checkpoint_error(), &self.storage) {
            (
                Some(CheckpointError::Damaged { .. } | CheckpointError::Version { .. }),
                Some(storage),
            ) if self.conf.create_on_error && !has_run => {
                let prefix = format!("unreadable-{}-", self.conf.scheduler.clock.now().as_millis());
                log::warn!(
                    "{error}. Starting afresh; the old files are now {}*",
                    storage.locate(&prefix)
                );
                Ok(Checkpoint::set_aside(&**storage, &prefix)?)
            }
            _ => Err(error),
        }
    }
}

/// A stop that was asked for is no failure.
pub(crate) fn unless_aborted(outcome: Result<(), Error>) -> Result<(), Error> {
    outcome.or_else(|error| {
        if let Some(RunError::Aborted) = error.run_error() { Ok(()) } else { Err(error) }
    })
}
