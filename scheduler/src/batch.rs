//! One batch, from its close to its commit.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use microbeat_clock::Time;
use microbeat_dstream::{
    Batch, Closed, Notices, Role, RunError, SealedInput, StageInfo, StateChanges, Stop,
};

use crate::bus::ListenerBus;
use crate::checkpoint::{Checkpoint, Record, Seal};
use crate::error::SchedulerError;
use crate::graph::BatchGraph;
use crate::listener::{BatchInfo, Event, OutputInfo};
use crate::options::Options;
use crate::watchdog::Watchdog;

const OUTPUT_BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

type Outcome<T = ()> = Result<T, SchedulerError>;

/// Runs batches one at a time, in order.
pub(crate) struct BatchRunner<'a, G> {
    pub(crate) options: &'a Options,
    pub(crate) bus: &'a mut ListenerBus,
    pub(crate) graph: &'a mut G,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) stages: Vec<StageInfo>,
    pub(crate) notices: Notices,
    pub(crate) watchdog: Watchdog,
    /// The time of the last batch that was committed.
    pub(crate) previous: Time,
    /// How far batch times are ahead of their ticks, as far as the checkpoint knows.
    pub(crate) lead: Duration,
}

impl<G: BatchGraph> BatchRunner<'_, G> {
    /// Takes the open batch through all its steps, or with `replay` one that a crash interrupted.
    pub(crate) fn run(&mut self, batch: Batch, due: Time, replay: Option<SealedInput>) -> Outcome {
        self.check_not_aborted()?;
        let time = batch.time;
        let mut info = BatchInfo {
            time,
            submission_time: due,
            replayed: batch.replayed,
            ..BatchInfo::default()
        };
        self.bus.post(Event::BatchSubmitted(info.clone()))?;
        let started = self.options.clock.now();
        info.scheduling_delay = started.since(due);
        self.bus.post(Event::BatchStarted(info.clone()))?;

        // Close: the workers finish the computation.
        let mut closed = self.graph.close(batch, replay).map_err(SchedulerError::in_batch(time))?;

        // Seal: what the batch holds is durable before any of its output is visible.
        let is_sealed = batch.replayed || self.seal(time, due, &mut closed)?;

        // Output: one at a time, in the order declared.
        for &stage in &closed.outputs {
            info.outputs.push(self.output(time, stage)?);
        }

        // Commit: the changes of state are durable, and the batch is never run again.
        self.commit(time, is_sealed.then_some(closed.changes))?;

        info.records = self.records_from_sources(&closed.stages);
        info.stages = closed.stages;
        info.processes = closed.processes;
        info.processing_time = self.options.clock.now().since(started);
        self.bus.pass_on(&self.notices)?;
        self.bus.post(Event::BatchCompleted(info))
    }

    /// The time of the open batch.
    pub(crate) fn next_time(&self) -> Time {
        self.previous + self.options.interval
    }

    pub(crate) fn check_not_aborted(&self) -> Outcome {
        match self.bus.handle.control().requested_stop() {
            Some(Stop::Now) => Err(SchedulerError::in_batch(self.next_time())(RunError::Aborted)),
            _ => Ok(()),
        }
    }

    /// Says whether it wrote a seal. A batch that changes nothing leaves no trace.
    fn seal(&mut self, time: Time, due: Time, closed: &mut Closed) -> Outcome<bool> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(false) };
        let was_read = closed.input.was_read;
        let tick = due.floor(self.options.interval, Time::EPOCH);
        let lead = if was_read { time.since(tick) } else { self.lead };
        let has_changes = !closed.positions.is_empty() || !closed.changes.is_empty();
        if closed.is_quiet && !has_changes && lead == self.lead {
            return Ok(false);
        }
        self.lead = lead;
        checkpoint.append(&Record::Seal(Seal {
            time,
            lead,
            input: std::mem::take(&mut closed.input),
            logged: was_read.then(|| std::mem::take(&mut closed.log)),
            positions: std::mem::take(&mut closed.positions),
        }))?;
        Ok(true)
    }

    /// Runs one output's job, and tries it again for as long as the output allows.
    fn output(&mut self, time: Time, stage: usize) -> Outcome<OutputInfo> {
        let stage = self.stage(stage).clone();
        let mut info = OutputInfo {
            time,
            stage: stage.id,
            name: stage.name,
            duration: Duration::ZERO,
            error: None,
        };
        self.bus.post(Event::OutputOperationStarted(info.clone()))?;
        let started = self.options.clock.now();
        // Retries go by real time, since they wait for the world.
        let first_attempt = Instant::now();
        let mut back_off = OUTPUT_BACK_OFF.build();
        loop {
            self.check_not_aborted()?;
            let attempt = self
                .watchdog
                .watch(&stage.label, time, self.options.interval, || self.graph.output(stage.id));
            info.duration = self.options.clock.now().since(started);
            info.error = attempt.as_ref().err().map(ToString::to_string);
            self.bus.post(Event::OutputOperationCompleted(info.clone()))?;
            let Err(error) = attempt else { return Ok(info) };
            let time_left = stage.retry.unwrap_or_default().saturating_sub(first_attempt.elapsed());
            if time_left.is_zero() || !error.can_be_retried() {
                return Err(SchedulerError::Batch { time, error });
            }
            let time = time.rfc3339();
            log::warn!("in the batch at {time}, {error}; trying again for another {time_left:.1?}");
            let pause = back_off.next().unwrap_or(time_left);
            self.bus.handle.control().sleep(pause.min(time_left));
        }
    }

    /// `changes` are there if the checkpoint has the batch's seal.
    fn commit(&mut self, time: Time, changes: Option<StateChanges>) -> Outcome {
        if let (Some(checkpoint), Some(changes)) = (&mut self.checkpoint, changes) {
            checkpoint.append(&Record::Commit { time, changes })?;
            // This comes before anything else can fail, since a stop records it as the last batch.
            self.previous = time;
            checkpoint.compact(self.options.clock.is_realtime())?;
            self.bus.post(Event::Checkpointed(time))?;
        } else {
            self.previous = time;
        }
        self.graph.commit().map_err(SchedulerError::in_batch(time))
    }

    fn records_from_sources(&self, reports: &[microbeat_dstream::StageReport]) -> u64 {
        let of_sources = reports.iter().filter(|report| self.stage(report.id).role == Role::Source);
        of_sources.map(|report| report.records_out).sum()
    }

    fn stage(&self, id: usize) -> &StageInfo {
        self.stages.iter().find(|stage| stage.id == id).expect("the graph's outline has the stage")
    }
}
