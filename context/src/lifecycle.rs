//! Where a context stands, shared between its users and its threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::Listener;
use microbeat_dstream::Control;
use microbeat_scheduler::{Event, Handle, Stop};
use parking_lot::Mutex;

use crate::error::Error;

/// After an abort, how long running closures get to return before their threads are given up.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a [`StreamingContext`](crate::StreamingContext) stands. It only moves forwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContextState {
    /// The graph can be built.
    #[default]
    Initialized,
    /// It was started.
    Active,
    /// It has stopped or failed, and its threads are gone.
    Stopped,
}

/// What a job is doing between its start and its stop.
#[derive(Clone, Default)]
#[cfg_attr(not(all(feature = "cluster", feature = "ui")), allow(dead_code))]
pub(crate) enum Activity {
    /// The job is loading its state and connecting.
    #[default]
    Starting,
    /// The sources and the workers are up.
    Running,
    /// A cluster has lost a process, and waits for it to return.
    WaitingForPeer { reason: String },
}

/// How the thread that drives a job ended.
pub(crate) enum DriverEnd {
    /// The driver ended by itself, or within the stop timeout.
    InTime,
    /// The driver missed the stop timeout, and ended when it was aborted.
    Aborted,
    /// The driver ignored the abort too, so it cannot be joined.
    Stuck,
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    pub(crate) scheduler: Handle,
    status: Mutex<Status>,
    /// Wakes the threads and the tasks that wait for a change of `status`.
    changed: event_listener::Event,
}

#[derive(Default)]
struct Status {
    state: ContextState,
    activity: Activity,
    /// Whether the activity has ever been `Running`.
    has_run: bool,
    /// Whether the thread that drives the job is about to end.
    driver_is_done: bool,
    error: Option<Error>,
    /// Controls the engine of the current run.
    control: Control,
}

impl Lifecycle {
    pub(crate) fn new() -> Arc<Self> {
        let lifecycle = Arc::new(Self::default());
        let weak = Arc::downgrade(&lifecycle);
        // The oldest listener is called last, so all have been called by the time `start` returns.
        lifecycle.scheduler.add_listener(move |event: &Event| {
            if let Event::StreamingStarted { .. } = event
                && let Some(lifecycle) = weak.upgrade()
            {
                lifecycle.set_running();
            }
        });
        lifecycle
    }

    pub(crate) fn state(&self) -> ContextState {
        self.status.lock().state
    }

    /// Moves on to `next` if the context has not started and `prepare` succeeds.
    pub(crate) fn while_initialized(
        &self,
        next: ContextState,
        prepare: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut status = self.status.lock();
        match status.state {
            ContextState::Initialized => {
                prepare()?;
                status.state = next;
                Ok(())
            }
            ContextState::Active => Err(Error::AlreadyStarted),
            ContextState::Stopped => Err(Error::Stopped),
        }
    }

    /// A control for a new run, which already knows of any stop that was asked for.
    pub(crate) fn new_control(&self) -> Control {
        let mut status = self.status.lock();
        status.control = Control::default();
        if self.is_stop_requested() {
            // An abort would keep the scheduler from logging what the sources hold.
            status.control.request_stop();
        }
        status.control.clone()
    }

    pub(crate) fn request_stop(&self, how: Stop) {
        self.update(|status| {
            if status.state == ContextState::Initialized {
                status.state = ContextState::Stopped;
            }
            self.scheduler.stop(how);
            match how {
                Stop::Gracefully => status.control.request_stop(),
                Stop::Now => status.control.abort(),
            }
        });
    }

    pub(crate) fn is_stop_requested(&self) -> bool {
        self.scheduler.requested_stop().is_some()
    }

    /// Whether the caller is one of the job's workers, which cannot wait for the job to end.
    pub(crate) fn is_own_thread(&self) -> bool {
        self.status.lock().control.is_on_worker()
    }

    #[cfg(feature = "ui")]
    pub(crate) fn activity(&self) -> Activity {
        self.status.lock().activity.clone()
    }

    /// Whether the job ever got as far as running.
    pub(crate) fn has_run(&self) -> bool {
        self.status.lock().has_run
    }

    /// The error that stopped the job, if one has.
    pub(crate) fn outcome(&self) -> Result<(), Error> {
        match &self.status.lock().error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub(crate) fn set_running(&self) {
        self.update(|status| {
            status.activity = Activity::Running;
            status.has_run = true;
        });
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn set_waiting_for_peer(&self, reason: String) {
        self.update(|status| status.activity = Activity::WaitingForPeer { reason });
    }

    pub(crate) fn set_driver_done(&self) {
        self.update(|status| status.driver_is_done = true);
    }

    pub(crate) fn set_stopped(&self, outcome: Result<(), Error>) {
        self.update(|status| {
            status.state = ContextState::Stopped;
            status.error = outcome.err();
        });
    }

    /// Waits for the driver to end, and aborts it if a stop takes longer than `stop_timeout`.
    pub(crate) fn await_driver(&self, stop_timeout: Duration) -> DriverEnd {
        self.wait(Duration::MAX, |status| status.driver_is_done || self.is_stop_requested());
        if self.wait(stop_timeout, |status| status.driver_is_done) {
            return DriverEnd::InTime;
        }
        self.request_stop(Stop::Now);
        if self.wait(ABORT_TIMEOUT, |status| status.driver_is_done) {
            DriverEnd::Aborted
        } else {
            DriverEnd::Stuck
        }
    }

    /// Waits until the job has run or has stopped.
    pub(crate) fn await_start(&self) {
        self.wait(Duration::MAX, |status| status.has_run || status.state == ContextState::Stopped);
    }

    /// Returns whether the job stopped within `timeout`.
    pub(crate) fn await_stop(&self, timeout: Duration) -> bool {
        self.wait(timeout, |status| status.state == ContextState::Stopped)
    }

    /// Completes when the job has stopped.
    pub(crate) async fn stopped(&self) {
        loop {
            // Listening comes before the check, so that no change falls between the two.
            let change = self.changed.listen();
            if self.state() == ContextState::Stopped {
                return;
            }
            change.await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status.lock());
        self.changed.notify(usize::MAX);
    }

    /// Returns whether `condition` came true within `timeout`.
    fn wait(&self, timeout: Duration, condition: impl Fn(&Status) -> bool) -> bool {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            let change = self.changed.listen();
            if condition(&self.status.lock()) {
                return true;
            }
            match deadline {
                Some(deadline) if Instant::now() >= deadline => return false,
                Some(deadline) => _ = change.wait_deadline(deadline),
                None => change.wait(),
            }
        }
    }
}
