//! Runs a job as one of several processes: joins the others, and joins them again after a loss.

mod conf;
mod door;
mod join;
mod link;

use std::time::Instant;

use microbeat_dstream::{Engine, Peers, RunError, Settings};
use microbeat_scheduler::{JobScheduler, SchedulerError};

pub(crate) use conf::ClusterConf;

use crate::Error;
use crate::driver::{Job, unless_aborted};

pub(crate) fn run(job: &Job, scheduler: &mut JobScheduler) -> Result<(), Error> {
    let conf = &job.conf.cluster;
    let door = door::Door::open(conf)
        .map_err(Error::io(format!("listen at {}", conf.peers[conf.index])))?;
    let mut joining =
        join::Joining { job, door: &door, deadline: Instant::now().checked_add(conf.join_timeout) };
    while let Some((peers, seed)) = joining.join(Settings::random_seed)? {
        let mut settings = job.settings();
        settings.seed = seed;
        let outcome = if conf.index == 0 {
            job.lead(scheduler, settings, peers)
        } else {
            job.lifecycle.set_running();
            let outcome = Engine::follow(&job.plan, settings, peers);
            unless_aborted(outcome.map_err(|error| SchedulerError::Start(error).into()))
        };
        match outcome.as_ref().map_err(Error::run_error) {
            Err(Some(lost @ RunError::PeerLost { .. })) if job.storage.is_some() => {
                log::warn!("{lost}; waiting for it to return, to go on from the checkpoint");
                job.lifecycle.set_waiting(lost.to_string());
                joining.deadline = None;
            }
            _ => return outcome,
        }
    }
    // It was stopped while it waited. Alone, it can still finish with what its sources have accepted.
    let (has_run, _) = job.lifecycle.running();
    if has_run && conf.index == 0 {
        job.lead(scheduler, job.settings(), Peers::default())
    } else {
        Ok(())
    }
}
