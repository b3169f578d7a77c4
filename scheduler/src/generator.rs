//! Turns ticks into batch times.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, TryRecvError};
use microbeat_clock::{Clock, Time};
use microbeat_timer::{MissedTicks, RecurringTimer, Stop, TimerError};

/// What the timer posts to the event loop.
struct GenerateJobs(Time);

/// Owns the timer, and decides which batches each tick stands for.
///
/// A batch time is the later of its tick and the previous batch time plus the interval, so none is
/// used twice, whatever the clock does.
pub struct JobGenerator {
    /// Before the timer, so that a drop frees a timer that waits to post before joining it.
    events: Receiver<GenerateJobs>,
    timer: RecurringTimer,
    interval: Duration,
    max_missed: u32,
}

/// One step towards a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planned {
    /// Close a batch at this time.
    Batch(Time),
    /// Jump the times from the first to the second, both included.
    Gap(Time, Time),
}

impl JobGenerator {
    /// Starts a timer whose first tick is at `first`, and which unparks this thread at each tick.
    pub fn start(
        clock: Arc<dyn Clock>,
        interval: Duration,
        max_missed: u32,
        first: Time,
    ) -> Result<Self, TimerError> {
        // While a tick waits the timer does too, and counts what it misses.
        let (post, events) = crossbeam_channel::bounded(1);
        let event_loop = std::thread::current();
        let timer = RecurringTimer::new(clock, interval, "microbeat-timer", move |tick| {
            let _ = post.send(GenerateJobs(tick));
            event_loop.unpark();
        })?;
        let timer = timer.missed_ticks(MissedTicks::Realign { limit: max_missed });
        timer.start_at(first)?;
        Ok(Self { events, timer, interval, max_missed })
    }

    /// The next tick, if one has fired.
    pub fn next_tick(&self) -> Result<Option<Time>, TimerError> {
        match self.events.try_recv() {
            Ok(GenerateJobs(tick)) => Ok(Some(tick)),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => {
                // The timer's thread has ended, and stopping it tells why.
                self.timer.stop(Stop::Now)?;
                Ok(None)
            }
        }
    }

    /// The steps from the batch at `previous` to the one for `tick`. `slides` gives the later times
    /// at which windows first show a batch.
    pub fn plan(
        &self,
        previous: Time,
        tick: Time,
        slides: impl FnOnce(Time) -> Vec<Time>,
    ) -> Vec<Planned> {
        let next = previous + self.interval;
        if tick.since(next) <= self.interval.saturating_mul(self.max_missed) {
            let times = std::iter::successors(Some(next), |&time| {
                (time < tick).then(|| time + self.interval)
            });
            return times.map(Planned::Batch).collect();
        }
        let flushes = slides(next).into_iter().filter(|&slide| slide < tick);
        let mut steps: Vec<_> = [next].into_iter().chain(flushes).map(Planned::Batch).collect();
        if next + self.interval < tick {
            steps.push(Planned::Gap(next + self.interval, tick - self.interval));
        }
        steps.push(Planned::Batch(tick));
        steps
    }
}
