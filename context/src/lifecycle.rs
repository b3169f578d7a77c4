//! Where a context stands, shared between its users and its threads.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use microbeat_dstream::Control;
use microbeat_scheduler::{Event, Handle, Stop};
use parking_lot::{Condvar, Mutex};

use crate::Error;
use crate::wakers::Wakers;

/// After an abort, how long running closures get to return before their threads are given up.
const LAST_CHANCE: Duration = Duration::from_secs(2);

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

#[derive(Default)]
pub(crate) struct Lifecycle {
    pub(crate) scheduler: Handle,
    status: Mutex<Status>,
    changed: Condvar,
}

#[derive(Default)]
struct Status {
    state: ContextState,
    /// Sources and workers are up.
    is_running: bool,
    /// Why a cluster is not running now, though it has.
    waiting: Option<String>,
    /// The thread that drives the job is about to end.
    driver_is_done: bool,
    error: Option<Error>,
    /// The engine of the current run.
    control: Control,
    wakers: Wakers,
}

impl Lifecycle {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new_cyclic(|own: &Weak<Self>| {
            let (lifecycle, own) = (Self::default(), own.clone());
            // As the oldest listener it hears last, so all have heard by the time `start` returns.
            lifecycle.scheduler.add_listener(move |event: &Event| {
                if let (Event::StreamingStarted { .. }, Some(own)) = (event, own.upgrade()) {
                    own.set_running();
                }
            });
            lifecycle
        })
    }

    pub(crate) fn state(&self) -> ContextState {
        self.status.lock().state
    }

    /// Moves on to `next` if the context has not started and `prepare` succeeds.
    pub(crate) fn while_initialized<T>(
        &self,
        next: ContextState,
        prepare: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut status = self.status.lock();
        match status.state {
            ContextState::Initialized => prepare().inspect(|_| status.state = next),
            ContextState::Active => Err(Error::AlreadyStarted),
            ContextState::Stopped => Err(Error::Stopped),
        }
    }

    /// A control for a new run, which already knows of any stop that was asked for.
    pub(crate) fn new_control(&self) -> Control {
        let mut status = self.status.lock();
        status.control = Control::default();
        // Not an abort, which would keep the scheduler from logging what the sources hold.
        self.scheduler.requested_stop().inspect(|_| status.control.request_stop());
        status.control.clone()
    }

    pub(crate) fn request_stop(&self, how: Stop) {
        self.update(|status| {
            if status.state == ContextState::Initialized {
                status.state = ContextState::Stopped;
            }
            self.scheduler.stop(how);
            pass_on(how, &status.control);
        });
    }

    pub(crate) fn is_own_thread(&self) -> bool {
        self.status.lock().control.is_on_worker()
    }

    pub(crate) fn set_running(&self) {
        self.update(|status| (status.is_running, status.waiting) = (true, None));
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn set_waiting(&self, why: String) {
        self.update(|status| status.waiting = Some(why));
    }

    /// Whether the job has run, and why it does not now.
    pub(crate) fn running(&self) -> (bool, Option<String>) {
        let status = self.status.lock();
        (status.is_running, status.waiting.clone())
    }

    pub(crate) fn set_driver_done(&self) {
        self.update(|status| status.driver_is_done = true);
    }

    pub(crate) fn set_stopped(&self, outcome: Result<(), Error>) {
        self.update(|status| (status.state, status.error) = (ContextState::Stopped, outcome.err()));
    }

    /// Waits for the driver, and holds a stop to its deadline. Returns whether the driver has ended,
    /// and whether the deadline was missed.
    pub(crate) fn supervise(&self, stop_timeout: Duration) -> (bool, bool) {
        self.wait(Duration::MAX, |status| {
            status.driver_is_done || self.scheduler.requested_stop().is_some()
        });
        if self.wait(stop_timeout, |status| status.driver_is_done) {
            return (true, false);
        }
        self.request_stop(Stop::Now);
        (self.wait(LAST_CHANCE, |status| status.driver_is_done), true)
    }

    /// Returns whether the job got as far as running. If not, it has stopped.
    pub(crate) fn await_start(&self) -> bool {
        self.wait(Duration::MAX, |status| {
            status.is_running || status.state == ContextState::Stopped
        });
        self.status.lock().is_running
    }

    pub(crate) fn await_stop(&self, timeout: Duration) -> bool {
        self.wait(timeout, |status| status.state == ContextState::Stopped)
    }

    pub(crate) fn poll_stop(&self, task: &mut Context<'_>) -> Poll<()> {
        let mut status = self.status.lock();
        if status.state == ContextState::Stopped {
            return Poll::Ready(());
        }
        status.wakers.add(task);
        Poll::Pending
    }

    pub(crate) fn outcome(&self) -> Result<(), Error> {
        self.status.lock().error.clone().map_or(Ok(()), Err)
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.status.lock();
        change(&mut status);
        let wakers = std::mem::take(&mut status.wakers);
        drop(status);
        self.changed.notify_all();
        wakers.wake();
    }

    fn wait(&self, timeout: Duration, done: impl Fn(&Status) -> bool) -> bool {
        let mut status = self.status.lock();
        match Instant::now().checked_add(timeout) {
            Some(deadline) => {
                _ = self.changed.wait_while_until(&mut status, |status| !done(status), deadline)
            }
            None => self.changed.wait_while(&mut status, |status| !done(status)),
        }
        done(&status)
    }
}

fn pass_on(stop: Stop, control: &Control) {
    match stop {
        Stop::Gracefully => control.request_stop(),
        Stop::Now => control.abort(),
    }
}
