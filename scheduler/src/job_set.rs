//! The jobs of one batch: one for each output that is due.

use std::time::{Duration, Instant};

use microbeat_dstream::{RunError, StageInfo};

use crate::listener::ListenerBus;
use crate::watchdog::Watchdog;
use crate::{BatchGraph, BatchInfo, Event, Options, OutputInfo, SchedulerError};

const FIRST_BACK_OFF: Duration = Duration::from_millis(10);
const MAX_BACK_OFF: Duration = Duration::from_secs(5);

/// A computed batch and its outputs, which run one at a time in the order declared.
#[derive(Debug)]
pub(crate) struct JobSet<'a> {
    /// The batch.
    pub batch: &'a mut BatchInfo,
    /// The outputs that are due.
    pub jobs: Vec<&'a StageInfo>,
}

impl JobSet<'_> {
    pub(crate) fn run(
        self,
        graph: &mut impl BatchGraph,
        options: &Options,
        bus: &mut ListenerBus,
        watchdog: &Watchdog,
    ) -> Result<(), SchedulerError> {
        let (time, interrupt) = (self.batch.time, bus.handle.0.interrupt.clone());
        for job in self.jobs {
            let mut info = OutputInfo {
                time,
                stage: job.id,
                name: job.name.clone(),
                duration: Duration::ZERO,
                error: None,
            };
            bus.post(Event::OutputOperationStarted(info.clone()))?;
            // Back-off is in real time, since it waits for the world, and durations are by the clock.
            let (began, started, mut back_off) =
                (Instant::now(), options.clock.now(), FIRST_BACK_OFF);
            loop {
                if interrupt.is_raised() {
                    return Err(SchedulerError::Batch { time, error: RunError::Aborted });
                }
                let attempt =
                    watchdog.watch(&job.label, time, options.interval, || graph.run_output(job.id));
                (info.duration, info.error) = (
                    options.clock.now().since(started),
                    attempt.as_ref().err().map(ToString::to_string),
                );
                bus.post(Event::OutputOperationCompleted(info.clone()))?;
                let Err(error) = attempt else { break };
                let left = job.retry.unwrap_or_default().saturating_sub(began.elapsed());
                if left.is_zero() || !error.can_be_retried() {
                    return Err(SchedulerError::Batch { time, error });
                }
                log::warn!("in the batch at {time}, {error}; trying again for another {left:.1?}");
                interrupt.park(back_off.min(left));
                back_off = MAX_BACK_OFF.min(2 * back_off);
            }
            self.batch.outputs.push(info);
        }
        Ok(())
    }
}
