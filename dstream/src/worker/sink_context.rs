//! What a sink and its writers are told, and how they report bad records.

use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;
use parking_lot::Mutex;

use super::rejects::Rejects;
use super::services::Services;
use crate::bad_record::OnBadRecord;
use crate::batch::Origin;
use crate::control::Control;
use crate::error::{BoxError, Flow};
use crate::graph::NodeId;

/// Where a sink or one of its writers runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SinkContext {
    /// The index of this worker among those of all processes.
    pub worker: usize,
    /// The number of workers, in all processes.
    pub workers: usize,
    /// A random number that all workers share and no other run of the job has.
    pub run: u64,
    /// Whether the job has a checkpoint, so that a commit must survive a loss of power.
    pub durable: bool,
    /// A random number that all runs with this checkpoint share, if the job has one.
    pub checkpoint_id: Option<u64>,
    /// The batch that the checkpoint has not committed, with which this run begins. Only
    /// [`open`](crate::Sink::open) is given it.
    pub pending_replay: Option<Time>,
    /// How long to wait for an earlier job to let go of the destination.
    pub takeover_wait: Duration,
    /// A sink that waits should give up once this [is aborted](Control::is_aborted).
    pub control: Control,
    policy: OnBadRecord,
    skipped: Arc<Mutex<Vec<Skipped>>>,
}

#[derive(Debug)]
struct Skipped {
    position: String,
    cause: String,
}

impl SinkContext {
    /// Hands a record that can never be written to the output's
    /// [bad-record policy](crate::Output::on_bad_record). Return the error if there is one, and
    /// otherwise go on without the record.
    pub fn reject(&self, position: String, cause: impl ToString) -> Result<(), BoxError> {
        let cause = cause.to_string();
        if self.policy == OnBadRecord::Stop {
            let advice = "To go on past bad records, call `.on_bad_record(OnBadRecord::Skip)` on \
                          that output";
            return Err(format!("it met a bad record at {position}: {cause}. {advice}").into());
        }
        self.skipped.lock().push(Skipped { position, cause });
        Ok(())
    }
}

/// The engine's end of a [`SinkContext`].
pub(crate) struct SinkLink {
    pub(crate) context: SinkContext,
    rejects: Rejects,
}

impl SinkLink {
    pub(crate) fn new(services: &Services, node: NodeId) -> Self {
        let rejects = Rejects::without_dead_letters(services, node);
        let context = SinkContext {
            worker: services.mesh.index,
            workers: services.mesh.workers,
            run: services.hasher().hash("run"),
            durable: services.settings.durable,
            checkpoint_id: services.checkpoint_id,
            pending_replay: None,
            takeover_wait: services.settings.takeover_wait,
            control: services.settings.control.clone(),
            policy: rejects.policy(),
            skipped: Arc::default(),
        };
        Self { context, rejects }
    }

    /// Counts and logs the records that were skipped since the last call.
    pub(crate) fn report_skipped(&mut self) -> Flow {
        let skipped = std::mem::take(&mut *self.context.skipped.lock());
        for Skipped { position, cause } in skipped {
            self.rejects.reject(&Origin::default(), position, cause, Vec::new())?;
        }
        Ok(())
    }
}
