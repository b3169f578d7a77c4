//! The threads behind `start`. The driver runs the job, and the supervisor sees to it that it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};

use microbeat_scheduler::JobScheduler;

use crate::error::Error;
use crate::job::{Job, Run};
use crate::lifecycle::DriverEnd;
use crate::signals::SignalGuard;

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
    let driver = spawn_thread("microbeat-worker-0", move || drive(job))?;
    match lifecycle.await_driver(stop_timeout) {
        DriverEnd::InTime => join(driver),
        DriverEnd::Aborted => {
            join(driver)?;
            Err(Error::StopTimedOut(stop_timeout))
        }
        DriverEnd::Stuck => Err(Error::StopTimedOut(stop_timeout)),
    }
}

fn drive(job: Job) -> Result<(), Error> {
    let lifecycle = job.lifecycle.clone();
    // The job is dropped inside, since the program's closures may panic when they are dropped.
    let outcome = catch_unwind(AssertUnwindSafe(move || run(&job)));
    lifecycle.scheduler.clear_listeners();
    lifecycle.set_driver_done();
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
