//! One run of a graph: it does what [`pacing`](crate::pacing) says, until it stops or fails.

use std::thread;
use std::time::{Duration, Instant};

use microbeat_clock::Time;
use microbeat_dstream::{Batch, Ending, Look, NamedChanges, Progress, Role, RunError, StageInfo};
use microbeat_timer::TimerError;

use crate::batch::BatchRunner;
use crate::bus::ListenerBus;
use crate::checkpoint::{Checkpoint, Record, SealedBatch};
use crate::error::SchedulerError;
use crate::generator::{JobGenerator, Planned};
use crate::graph::BatchGraph;
use crate::listener::Event;
use crate::options::Options;
use crate::pacing::{Action, LastTick, Pace, Status, Ticks, next_action};
use crate::slides::next_slides;
use crate::startup;
use crate::watchdog::Watchdog;

/// How long to wait for a tick that is due before looking at the clock again.
const TIMER_LAG: Duration = Duration::from_millis(1);
const REPORT_EVERY: Duration = Duration::from_millis(250);

type Outcome<T = ()> = Result<T, SchedulerError>;

pub(crate) fn run(
    options: &Options,
    bus: &mut ListenerBus,
    graph: &mut impl BatchGraph,
    mut checkpoint: Option<Checkpoint>,
) -> Outcome {
    let started = startup::start(options, graph, checkpoint.as_mut())?;
    let Options { interval, ref clock, max_missed_ticks, drain } = *options;
    let first_tick = started.tick + interval;
    let mut event_loop = EventLoop {
        generator: JobGenerator::start(clock.clone(), interval, max_missed_ticks, first_tick)?,
        pace: Pace { interval, is_realtime: clock.is_realtime(), drain },
        zero: started.zero,
        ticks: Ticks::Expected(first_tick),
        last_tick: LastTick::InTime,
        open_batch: OpenBatch::new(),
        reported: Instant::now(),
        stopped_in: None,
        batches: BatchRunner {
            options,
            bus,
            graph,
            checkpoint,
            watchdog: Watchdog::start().map_err(TimerError::Spawn)?,
            previous: started.previous,
            lead: started.lead(),
            stages: started.outline.stages,
            notices: started.outline.notices,
        },
    };
    let outcome = event_loop.run(started.sealed, started.used_until);
    event_loop.finish(outcome)
}

struct EventLoop<'a, G> {
    batches: BatchRunner<'a, G>,
    generator: JobGenerator,
    pace: Pace,
    /// The time that slides are counted from.
    zero: Time,
    ticks: Ticks,
    last_tick: LastTick,
    open_batch: OpenBatch,
    /// When listeners last heard of reading.
    reported: Instant,
    /// The batch that was open when a graceful stop began.
    stopped_in: Option<Time>,
}

struct OpenBatch {
    opened: Instant,
    has_read: bool,
    /// See [`Status::progress`].
    progress: Option<Progress>,
    poll_within: Duration,
}

impl OpenBatch {
    fn new() -> Self {
        Self { opened: Instant::now(), has_read: false, progress: None, poll_within: Duration::MAX }
    }
}

impl<G: BatchGraph> EventLoop<'_, G> {
    fn run(&mut self, sealed: Option<SealedBatch>, used_until: Time) -> Outcome {
        self.announce()?;
        self.recover(sealed, used_until)?;
        loop {
            self.take_tick()?;
            match next_action(self.pace, self.now(), self.ticks, self.status()) {
                Action::Read(look) => drop(self.read(look)?),
                Action::Close(tick) => {
                    self.serve(tick)?;
                    self.last_tick = LastTick::InTime;
                }
                Action::Hurry(tick) => {
                    let began = self.now();
                    self.serve(tick)?;
                    self.last_tick = LastTick::Hurried { took: self.now().since(began) };
                }
                Action::CloseEarly => self.close_early(Batch::at(self.batches.next_time()))?,
                Action::AwaitTimer => self.sleep(TIMER_LAG),
                Action::Sleep => self.sleep(self.open_batch.poll_within),
                Action::StopGracefully => return self.stop_gracefully(),
            }
        }
    }

    fn announce(&mut self) -> Outcome {
        let stages = self.batches.stages.clone();
        self.batches.bus.post(Event::StreamingStarted { interval: self.pace.interval, stages })?;
        self.post_for_each_source(Event::ReceiverStarted)
    }

    /// New input never goes into a time that an output may have seen, empty, before the crash.
    fn recover(&mut self, sealed: Option<SealedBatch>, used_until: Time) -> Outcome {
        let now = self.now();
        if let Some(SealedBatch { time, input }) = sealed {
            let mut batch = Batch::at(time);
            batch.replayed = true;
            self.batches.run(batch, now, Some(input))?;
        }
        if self.batches.previous < used_until {
            self.run_up_to(used_until, now)?;
        }
        self.open_batch = OpenBatch::new();
        Ok(())
    }

    fn take_tick(&mut self) -> Outcome {
        if let Ticks::Expected(_) = self.ticks
            && let Some(tick) = self.generator.next_tick()?
        {
            self.ticks = Ticks::Fired(tick);
            self.open_batch.progress = None;
        }
        Ok(())
    }

    fn status(&self) -> Status {
        Status {
            is_stop_requested: self.batches.bus.handle.control().requested_stop().is_some(),
            progress: self.open_batch.progress,
            has_read: self.open_batch.has_read,
            open_for: self.open_batch.opened.elapsed(),
            last_tick: self.last_tick,
        }
    }

    fn read(&mut self, look: Look) -> Outcome<Progress> {
        self.batches.check_not_aborted()?;
        // This comes before the read, because a listener may use up the wake-up for new input.
        self.batches.bus.pass_on(&self.batches.notices)?;
        let time = self.batches.next_time();
        let reading = self.batches.graph.read(look).map_err(SchedulerError::in_batch(time))?;
        self.open_batch.has_read = true;
        self.open_batch.progress = Some(reading.progress);
        self.open_batch.poll_within = reading.poll_within;
        if reading.wants_to_stop {
            self.batches.bus.handle.control().request_stop();
        }
        if !reading.log.is_empty() {
            self.write_ahead(reading.log)?;
            self.open_batch.poll_within = Duration::ZERO;
        }
        if reading.records > 0 && self.reported.elapsed() >= REPORT_EVERY {
            self.reported = Instant::now();
            self.batches.bus.post(Event::Reading { records: reading.records })?;
            self.open_batch.poll_within = Duration::ZERO;
        }
        Ok(reading.progress)
    }

    /// Sources, the timer and the control all unpark this thread.
    fn sleep(&mut self, limit: Duration) {
        thread::park_timeout(limit);
        self.open_batch.progress = None;
    }

    fn serve(&mut self, tick: Time) -> Outcome {
        self.ticks = Ticks::Expected(tick + self.pace.interval);
        self.run_up_to(tick, tick)?;
        self.open_batch = OpenBatch::new();
        Ok(())
    }

    /// Runs the open batch, and empty ones after it up to `time`.
    fn run_up_to(&mut self, time: Time, due: Time) -> Outcome {
        let slides = |time| next_slides(&self.batches.stages, time, self.zero);
        for step in self.generator.plan(self.batches.previous, time, slides) {
            match step {
                Planned::Batch(time) => self.batches.run(Batch::at(time), due, None)?,
                Planned::Gap(first, last) => {
                    log::warn!(
                        "too many ticks were missed: jumping the batch times from {} to {}",
                        first.rfc3339(),
                        last.rfc3339()
                    );
                    self.batches.bus.post(Event::Gap { first, last })?;
                }
            }
        }
        Ok(())
    }

    fn close_early(&mut self, batch: Batch) -> Outcome {
        self.batches.run(batch, self.now(), None)?;
        self.open_batch = OpenBatch::new();
        Ok(())
    }

    /// Outputs all that the sources have accepted, without waiting for ticks.
    fn stop_gracefully(&mut self) -> Outcome {
        self.stopped_in = Some(self.batches.next_time());
        // With a checkpoint, open windows are kept for the restart.
        let is_for_good = self.batches.checkpoint.is_none();
        loop {
            let progress = self.read(Look::Final)?;
            if progress == Progress::Working {
                continue;
            }
            let has_ended = progress == Progress::Ended;
            let mut batch = Batch::at(self.batches.next_time());
            batch.last = has_ended && is_for_good;
            self.close_early(batch)?;
            if has_ended {
                break;
            }
        }
        if is_for_good {
            for time in next_slides(&self.batches.stages, self.batches.previous, self.zero) {
                let mut batch = Batch::at(time);
                batch.last = true;
                self.close_early(batch)?;
            }
        }
        Ok(())
    }

    /// Saves what can be saved, and tells the listeners. The first error is the one that counts.
    fn finish(mut self, outcome: Outcome) -> Outcome {
        let cause = outcome.as_ref().err().and_then(SchedulerError::run_error);
        let was_aborted = matches!(cause, Some(RunError::Aborted));
        let rolls_back =
            matches!(cause, Some(RunError::PeerLost { .. })) && self.batches.checkpoint.is_some();
        let ending = if rolls_back { Ending::ForRollback } else { Ending::ForGood };
        let remains = self.batches.graph.end(ending);
        let logged = self.write_ahead(remains.log);
        if rolls_back && remains.error.is_none() {
            return logged.and(outcome);
        }

        let mut outcome = if was_aborted || rolls_back { Ok(()) } else { outcome };
        if let Some(error) = remains.error {
            let time = self.stopped_in.unwrap_or(self.batches.next_time());
            outcome = outcome.and(Err(SchedulerError::Batch { time, error }));
        }
        outcome = outcome.and(logged);
        if let Some(checkpoint) = self.batches.checkpoint.take() {
            outcome = outcome.and(checkpoint.close(self.batches.previous).map_err(Into::into));
        }

        let error = outcome.as_ref().err().map(SchedulerError::without_content);
        outcome = outcome.and(self.batches.bus.pass_on(&self.batches.notices));
        outcome = outcome.and(self.post_for_each_source(Event::ReceiverStopped));
        outcome.and(self.batches.bus.post(Event::StreamingStopped { error }))
    }

    fn write_ahead(&mut self, log: NamedChanges) -> Outcome {
        if let Some(checkpoint) = &mut self.batches.checkpoint
            && !log.is_empty()
        {
            checkpoint.append(&Record::Input(log))?;
        }
        Ok(())
    }

    fn post_for_each_source(&mut self, event: fn(StageInfo) -> Event) -> Outcome {
        for stage in &self.batches.stages {
            if stage.role == Role::Source {
                self.batches.bus.post(event(stage.clone()))?;
            }
        }
        Ok(())
    }

    fn now(&self) -> Time {
        self.batches.options.clock.now()
    }
}
