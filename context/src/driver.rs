//! The threads behind `start`. The driver runs the job, and the supervisor sees to it that it ends.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use microbeat_scheduler::{JobScheduler, Stop};

use crate::error::Error;
use crate::job::{Job, Run};
use crate::signals::SignalGuard;

/// Once a graceful stop is cut short, by its deadline or by a second signal, running closures get
/// this long to return before their threads are given up.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the supervisor, which is the last of the job's threads to end.
pub(crate) fn spawn(job: Job) -> Result<JoinHandle<()>, Error> {
    let lifecycle = job.lifecycle.clone();
    spawn_thread("microbeat-supervisor", move || lifecycle.set_stopped(supervise(job)))
}

fn supervise(job: Job) -> Result<(), Error> {
    let lifecycle = job.lifecycle.clone();
    let stop_timeout = job.conf.stop_timeout;
    let _signals = if job.conf.stop_on_signals {
        Some(SignalGuard::install(lifecycle.clone()).map_err(Error::io("listen for signals"))?)
    } else {
        None
    };
    let control = lifecycle.control().clone();
    let (is_running, has_ended) = crossbeam_channel::bounded::<Infallible>(0);
    let driver = spawn_thread("microbeat-worker-0", move || {
        let outcome = drive(job);
        drop(is_running);
        // This ends the supervisor's wait for a stop, if the job has ended by itself.
        control.abort();
        outcome
    })?;

    let control = lifecycle.control();
    let mut missed_deadline = None;
    let patience = match control.wait_for_stop() {
        // With a checkpoint the job has yet to log what it accepted, so it is not given up soon.
        Stop::Now => stop_timeout.max(ABORT_TIMEOUT),
        Stop::Gracefully => {
            if !control.wait_for_abort(stop_timeout) {
                missed_deadline = Some(stop_timeout);
                control.abort();
            }
            ABORT_TIMEOUT
        }
    };
    match has_ended.recv_timeout(patience) {
        Err(RecvTimeoutError::Disconnected) => join(driver)?,
        Err(RecvTimeoutError::Timeout) => missed_deadline = missed_deadline.or(Some(patience)),
    }
    match missed_deadline {
        Some(deadline) => Err(Error::StopTimedOut(deadline)),
        None => Ok(()),
    }
}

fn drive(job: Job) -> Result<(), Error> {
    let lifecycle = job.lifecycle.clone();
    // The job is dropped inside, since the program's closures may panic when they are dropped.
    let outcome = catch_unwind(AssertUnwindSafe(move || run(&job)));
    lifecycle.scheduler.clear_listeners();
    match outcome {
        Ok(outcome) => outcome,
        Err(panic) => Err(Error::Panicked(panic_message::panic_message(&panic).into())),
    }
}

fn run(job: &Job) -> Result<(), Error> {
    let mut scheduler =
        JobScheduler::with_handle(job.conf.scheduler.clone(), job.lifecycle.scheduler.clone());
    #[cfg(feature = "cluster")]
    if job.conf.cluster.is_enabled() {
        return crate::cluster::run(job, &mut scheduler);
    }
    job.lead(&mut scheduler, Run::alone())
}

fn spawn_thread<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    thread::Builder::new().name(name.into()).spawn(body).map_err(Error::io("start a thread"))
}

fn join(driver: JoinHandle<Result<(), Error>>) -> Result<(), Error> {
    // The driver has caught any panic of the job, and returned it as an error.
    driver.join().unwrap_or(Ok(()))
}
