//! Where a context stands, shared between its users and its threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::Listener;
use microbeat_dstream::Control;
use microbeat_scheduler::{Event, Handle, Stop};
use parking_lot::Mutex;

use crate::error::Error;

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
    error: Option<Error>,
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

    /// What stops the job, and tells whether it is stopping.
    pub(crate) fn control(&self) -> &Control {
        self.scheduler.control()
    }

    pub(crate) fn request_stop(&self, how: Stop) {
        self.update(|status| {
            if status.state == ContextState::Initialized {
                status.state = ContextState::Stopped;
            }
            self.scheduler.stop(how);
        });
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

    pub(crate) fn set_stopped(&self, outcome: Result<(), Error>) {
        self.update(|status| {
            status.state = ContextState::Stopped;
            status.error = outcome.err();
        });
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
