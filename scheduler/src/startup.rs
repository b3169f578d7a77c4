//! Works out where a run takes up, and gets the graph and the checkpoint there.

use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::{Outline, Resume};

use crate::checkpoint::{Checkpoint, Past, SealedBatch};
use crate::error::SchedulerError;
use crate::graph::BatchGraph;
use crate::options::Options;

/// A graph that has been resumed, and what is left to do of earlier runs.
pub(crate) struct Started {
    pub(crate) outline: Outline,
    /// The last tick before the start.
    pub(crate) tick: Time,
    /// The time that slides are counted from.
    pub(crate) zero: Time,
    /// The time of the last batch that was committed.
    pub(crate) previous: Time,
    /// A batch that was sealed and not committed.
    pub(crate) sealed: Option<SealedBatch>,
    /// The latest time that a batch may have had. An empty one leaves no trace.
    pub(crate) used_until: Time,
}

impl Started {
    /// How far batch times are ahead of their ticks.
    pub(crate) fn lead(&self) -> Duration {
        self.used_until.since(self.tick)
    }
}

pub(crate) fn start(
    options: &Options,
    graph: &mut impl BatchGraph,
    mut checkpoint: Option<&mut Checkpoint>,
) -> Result<Started, SchedulerError> {
    if let Some(checkpoint) = &checkpoint {
        graph.set_checkpoint(checkpoint.id(), checkpoint.pending_replay());
    }
    let outline = graph.open().map_err(SchedulerError::Start)?;
    let past = match &mut checkpoint {
        Some(checkpoint) => {
            let past = checkpoint.adopt(options.interval, &outline)?;
            match &past {
                Some(past) => {
                    log::info!("resuming after the batch at {}", past.resume.previous.rfc3339())
                }
                None => log::info!("the checkpoint is empty: starting afresh"),
            }
            past
        }
        None => None,
    };
    let floor = |time: Time| time.floor(options.interval, Time::EPOCH);
    let tick = floor(options.clock.now());
    let unused_after = outline.latest_output.map_or(tick, floor).max(tick);
    let Past { resume, sealed, lead } = past.unwrap_or_else(|| Past {
        resume: Resume { zero: unused_after, previous: unused_after, ..Resume::default() },
        sealed: None,
        lead: Duration::ZERO,
    });
    let last_batch = sealed.as_ref().map_or(resume.previous, |sealed| sealed.time);
    let started = Started {
        outline,
        tick,
        zero: resume.zero,
        previous: resume.previous,
        sealed,
        used_until: unused_after.max(tick + lead).max(last_batch),
    };
    let changes = graph.resume(resume).map_err(SchedulerError::Start)?;
    if let Some(checkpoint) = checkpoint {
        checkpoint.begin(started.zero, started.previous, started.lead(), changes)?;
    }
    Ok(started)
}
