//! Runs a job as one of several processes: joins the others, and joins them again after a loss.

mod acceptor;
mod join;
mod link;
mod message;
mod probe;

use microbeat_dstream::RunError;
use microbeat_scheduler::JobScheduler;

use crate::error::Error;
use crate::job::{Job, Run};
use acceptor::Acceptor;
use join::Joiner;

pub(crate) fn run(job: &Job, scheduler: &mut JobScheduler) -> Result<(), Error> {
    let conf = &job.conf.cluster;
    let address = &conf.peers[conf.index];
    let acceptor = Acceptor::bind(conf).map_err(Error::io(format!("listen at {address}")))?;
    let mut joiner = Joiner::at_start(job, &acceptor);
    while let Some(run) = joiner.join()? {
        let outcome = if conf.index == 0 { job.lead(scheduler, run) } else { job.follow(run) };
        let Err(error) = outcome else { return Ok(()) };
        match error.run_error() {
            Some(lost @ RunError::PeerLost { .. }) if job.storage.is_some() => {
                log::warn!("{lost}; waiting for it to return, to go on from the checkpoint");
                job.lifecycle.set_waiting_for_peer(lost.to_string());
                joiner = Joiner::after_loss(job, &acceptor);
            }
            _ => return Err(error),
        }
    }
    // The job was stopped while it waited. Process 0 can still output what its sources accepted.
    if conf.index == 0 && job.lifecycle.has_run() {
        return job.lead(scheduler, Run::alone());
    }
    Ok(())
}
