//! The event loop: reads while a batch is open, and takes it from its tick to its commit.

use std::time::{Duration, Instant};

use microbeat_clock::{Clock, Time};
use microbeat_dstream::{
    Batch, Look, NoticeKind, Progress, Resume, Role, RunError, SealedInput, StageInfo,
};

use crate::checkpoint::{Record, Seal};
use crate::job_set::JobSet;
use crate::listener::ListenerBus;
use crate::watchdog::Watchdog;
use crate::{
    BatchGraph, BatchInfo, Checkpoint, Event, JobGenerator, Options, Planned, SchedulerError, Stop,
};

/// Input from receivers is written ahead once it is this old, or this large.
const LOG_DELAY: Duration = Duration::from_millis(200);
const LOG_SIZE: usize = 16 << 20;
/// How long to wait for a tick that is due before looking at the clock again.
const TIMER_LAG: Duration = Duration::from_millis(1);
const REPORT_EVERY: Duration = Duration::from_millis(250);

type Outcome<T = ()> = Result<T, SchedulerError>;

pub(crate) fn run(
    options: &Options,
    bus: &mut ListenerBus,
    graph: &mut impl BatchGraph,
    checkpoint: Option<Checkpoint>,
) -> Outcome {
    let (mut run, recovery) = Run::start(options, bus, graph, checkpoint)?;
    let outcome =
        run.announce().and_then(|()| run.recover(recovery)).and_then(|()| run.event_loop());
    run.finish(outcome)
}

/// What is left to do of an earlier run.
struct Recovery {
    /// A batch that was sealed and not committed.
    sealed: Option<(Time, SealedInput)>,
    /// The latest time that a batch may have had. An empty one leaves no trace.
    used_until: Time,
}

/// Where a batch's input comes from.
enum Input {
    /// What was read while it was open.
    Read,
    None,
    Replay(SealedInput),
}

struct Run<'a, G> {
    options: &'a Options,
    bus: &'a mut ListenerBus,
    graph: &'a mut G,
    checkpoint: Option<Checkpoint>,
    generator: JobGenerator,
    watchdog: Watchdog,
    stages: Vec<StageInfo>,
    zero: Time,
    /// The time of the last batch that was committed.
    previous: Time,
    /// How far batch times are ahead of their ticks, as far as the checkpoint knows.
    lead: Duration,
    /// When the open batch opened, and whether it has been read into since.
    opened: Instant,
    has_read: bool,
    /// How long the last tick took, if it was given no input because another tick was due.
    hurried: Option<Duration>,
    next_tick: Time,
    /// A job that is always late reads only at its ticks, and learns there that its input has ended.
    is_drained: bool,
    unlogged_since: Option<Instant>,
    reported: Instant,
}

impl<'a, G: BatchGraph> Run<'a, G> {
    fn start(
        options: &'a Options,
        bus: &'a mut ListenerBus,
        graph: &'a mut G,
        mut checkpoint: Option<Checkpoint>,
    ) -> Outcome<(Self, Recovery)> {
        let interval = options.interval;
        let past = match &mut checkpoint {
            Some(checkpoint) => checkpoint
                .adopt(interval, graph.state_signatures().map_err(SchedulerError::Start)?)?,
            None => None,
        };
        let in_sinks = graph.open_outputs().map_err(SchedulerError::Start)?;
        checkpoint.iter().try_for_each(|checkpoint| checkpoint.check_torn_tail(in_sinks))?;
        let floor = |time: Time| time.floor(interval, Time::EPOCH);
        let now = floor(options.clock.now());
        let fresh = in_sinks.map_or(now, floor).max(now);
        let (resume, sealed, lead) = match past {
            Some(past) => (past.resume, past.sealed, past.lead),
            None => {
                (Resume { zero: fresh, previous: fresh, ..Resume::default() }, None, Duration::ZERO)
            }
        };
        let (zero, previous) = (resume.zero, resume.previous);
        let used_until =
            fresh.max(now + lead).max(sealed.as_ref().map_or(previous, |(time, _)| *time));
        let changes = graph.resume(resume).map_err(SchedulerError::Start)?;
        let lead = used_until.since(now);
        if let Some(checkpoint) = &mut checkpoint {
            checkpoint.begin(zero, previous, lead, changes)?;
        }
        let run = Self {
            generator: JobGenerator::start(
                options.clock.clone(),
                interval,
                options.max_missed_ticks,
                now + interval,
            )?,
            watchdog: Watchdog::start().map_err(microbeat_timer::TimerError::Spawn)?,
            stages: graph.stages(),
            options,
            bus,
            graph,
            checkpoint,
            zero,
            previous,
            lead,
            opened: Instant::now(),
            has_read: false,
            hurried: None,
            is_drained: false,
            next_tick: now + interval,
            unlogged_since: None,
            reported: Instant::now(),
        };
        Ok((run, Recovery { sealed, used_until }))
    }

    fn announce(&mut self) -> Outcome {
        self.bus.post(Event::StreamingStarted {
            interval: self.options.interval,
            stages: self.stages.clone(),
        })?;
        self.for_each_source(Event::ReceiverStarted)
    }

    /// New input never goes into a time that an output may have seen, empty, before the crash.
    fn recover(&mut self, Recovery { sealed, used_until }: Recovery) -> Outcome {
        let now = self.options.clock.now();
        if let Some((time, input)) = sealed {
            let mut batch = Batch::at(time);
            batch.replayed = true;
            self.run_batch(batch, now, Input::Replay(input))?;
        }
        if self.previous < used_until {
            self.catch_up(used_until, now, Input::None)
        } else {
            Ok(())
        }
    }

    fn event_loop(&mut self) -> Outcome {
        loop {
            if self.bus.handle.requested_stop().is_some()
                || self.graph.wants_to_stop()
                || self.is_drained
            {
                return self.stop_gracefully();
            }
            if let Some(tick) = self.generator.next_tick()? {
                let (input, began) = (self.last_call(tick)?, self.options.clock.now());
                self.catch_up(tick, tick, input)?;
                self.hurried = self.hurried.map(|_| self.options.clock.now().since(began));
                continue;
            } else if self.options.clock.now() >= self.next_tick {
                // The timer is about to post it, and to read now would make a late job later still.
                self.graph.park(TIMER_LAG);
                continue;
            }
            match self.read(Look::Quick)? {
                Progress::Working => {}
                Progress::Ended if self.options.drain => return self.stop_gracefully(),
                Progress::Full if self.options.drain => {
                    self.close_early(Batch::at(self.next_time()), Input::Read)?
                }
                _ if self.graph.wants_to_stop() => {}
                // A listener may have used up the wake-up of a tick or a stop.
                _ if self.generator.has_tick() || self.bus.handle.requested_stop().is_some() => {}
                _ => self.graph.park(
                    self.unlogged_since
                        .map_or(Duration::MAX, |since| LOG_DELAY.saturating_sub(since.elapsed())),
                ),
            }
        }
    }

    fn read(&mut self, look: Look) -> Outcome<Progress> {
        self.check_stop()?;
        self.pass_on_notices()?;
        if self.graph.log_size() > 0 {
            let since = self.unlogged_since.get_or_insert_with(Instant::now);
            if since.elapsed() >= LOG_DELAY || self.graph.log_size() >= LOG_SIZE {
                self.write_ahead()?;
            }
        }
        if self.reported.elapsed() >= REPORT_EVERY && self.graph.records_read() > 0 {
            self.reported = Instant::now();
            self.bus.post(Event::Reading { records: self.graph.records_read() })?;
        }
        self.has_read = true;
        self.graph.read(look).map_err(blame(self.next_time()))
    }

    /// Gives the open batch the input that it is owed before `tick` seals it.
    fn last_call(&mut self, tick: Time) -> Outcome<Input> {
        let Options { interval, ref clock, .. } = *self.options;
        self.next_tick = tick + interval;
        if !clock.is_realtime() {
            return self.read_all().map(|_| Input::Read);
        }
        // With more ticks waiting, empty batches are the way to catch up, unless they are slow too.
        let hurry =
            clock.now() >= self.next_tick && self.hurried.is_none_or(|took| took < interval / 4);
        self.hurried = hurry.then_some(Duration::ZERO);
        let mut progress = Progress::Working;
        while !hurry
            && (!self.has_read || self.opened.elapsed() < interval / 4)
            && progress == Progress::Working
        {
            progress = self.read(Look::Quick)?;
        }
        self.is_drained = self.options.drain && progress == Progress::Ended;
        Ok(if self.has_read { Input::Read } else { Input::None })
    }

    fn read_all(&mut self) -> Outcome<Progress> {
        loop {
            match self.read(Look::Thorough)? {
                Progress::Working => {}
                progress => return Ok(progress),
            }
        }
    }

    /// Runs the batches up to `tick`. The first is the open one, and has `input`.
    fn catch_up(&mut self, tick: Time, due: Time, mut input: Input) -> Outcome {
        for step in
            self.generator.plan(self.previous, tick, |time| self.graph.next_slides(time, self.zero))
        {
            match step {
                Planned::Batch(time) => self.run_batch(
                    Batch::at(time),
                    due,
                    std::mem::replace(&mut input, Input::None),
                )?,
                Planned::Gap(first, last) => {
                    log::warn!(
                        "too many ticks were missed: jumping the batch times from {first} to {last}"
                    );
                    self.bus.post(Event::Gap { first, last })?;
                }
            }
        }
        Ok(())
    }

    fn stop_gracefully(&mut self) -> Outcome {
        self.check_stop()?;
        self.graph.stop_sources().map_err(blame(self.next_time()))?;
        let stopped_in = self.next_time();
        // With a checkpoint, open windows are kept for the restart.
        let for_good = self.checkpoint.is_none();
        let batch = |time, last| {
            let mut batch = Batch::at(time);
            batch.last = last;
            batch
        };
        let mut ended = false;
        while !ended {
            ended = self.read_all()? == Progress::Ended;
            self.close_early(batch(self.next_time(), ended && for_good), Input::Read)?;
        }
        if for_good {
            for time in self.graph.next_slides(self.previous, self.zero) {
                self.close_early(batch(time, true), Input::None)?;
            }
        }
        self.graph.take_halt().map_or(Ok(()), |error| Err(blame(stopped_in)(error)))
    }

    fn close_early(&mut self, batch: Batch, input: Input) -> Outcome {
        self.run_batch(batch, self.options.clock.now(), input)
    }

    fn run_batch(&mut self, batch: Batch, due: Time, input: Input) -> Outcome {
        self.check_stop()?;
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

        let has_read = matches!(input, Input::Read);
        let replay = if let Input::Replay(input) = input { Some(input) } else { None };
        let closed = self.graph.close(batch, replay).map_err(blame(time))?;
        let lead = if has_read {
            time.since(due.floor(self.options.interval, Time::EPOCH))
        } else {
            self.lead
        };
        let is_traceless = closed.is_quiet
            && closed.positions.is_empty()
            && closed.changes.is_empty()
            && lead == self.lead;
        let mut checkpoint = self.checkpoint.as_mut().filter(|_| batch.replayed || !is_traceless);
        if let Some(checkpoint) = checkpoint.as_mut().filter(|_| !batch.replayed) {
            let logged = has_read.then(|| self.graph.take_log());
            self.lead = lead;
            self.unlogged_since = None;
            checkpoint.append(&Record::Seal(Seal {
                time,
                lead,
                input: closed.input,
                logged,
                positions: closed.positions,
            }))?;
        }

        let stage = |id: usize| self.stages.iter().find(|stage| stage.id == id);
        let from_sources = closed
            .stages
            .iter()
            .filter(|report| stage(report.id).is_some_and(|stage| stage.role == Role::Source));
        info.records = from_sources.map(|report| report.records_out).sum();
        (info.stages, info.processes) = (closed.stages, closed.processes);
        let jobs = closed.outputs.into_iter().filter_map(stage).collect();
        JobSet { batch: &mut info, jobs }.run(
            self.graph,
            self.options,
            self.bus,
            &self.watchdog,
        )?;

        let commit = Record::Commit { time, changes: closed.changes };
        checkpoint.iter_mut().try_for_each(|checkpoint| checkpoint.append(&commit))?;
        // Before anything else can fail, since a stop records this as the last batch.
        self.previous = time;
        if let Some(checkpoint) = checkpoint {
            checkpoint.compact(self.options.clock.is_realtime())?;
            self.bus.post(Event::Checkpointed(time))?;
        }
        self.graph.commit().map_err(blame(time))?;
        info.processing_time = self.options.clock.now().since(started);
        self.pass_on_notices()?;
        self.bus.post(Event::BatchCompleted(info))?;
        (self.opened, self.has_read) = (Instant::now(), false);
        Ok(())
    }

    fn finish(mut self, outcome: Outcome) -> Outcome {
        let cause = outcome.as_ref().err().and_then(SchedulerError::run_error);
        if matches!(cause, Some(RunError::PeerLost { .. })) && self.checkpoint.is_some() {
            return self.write_ahead().and(outcome);
        }
        let outcome = if matches!(cause, Some(RunError::Aborted)) { Ok(()) } else { outcome };
        let stopped = if self.checkpoint.is_some() {
            self.graph.salvage()
        } else {
            self.graph.stop_sources()
        };
        let (stopped, logged) = (stopped.map_err(blame(self.next_time())), self.write_ahead());
        let closed =
            self.checkpoint.take().map_or(Ok(()), |checkpoint| checkpoint.close(self.previous));
        let outcome = outcome.and(stopped).and(logged).and(closed.map_err(Into::into));
        let told = self.pass_on_notices().and(self.for_each_source(Event::ReceiverStopped));
        let error = outcome.as_ref().err().map(SchedulerError::without_content);
        outcome.and(told).and(self.bus.post(Event::StreamingStopped { error }))
    }

    fn write_ahead(&mut self) -> Outcome {
        self.unlogged_since = None;
        match &mut self.checkpoint {
            Some(checkpoint) if self.graph.log_size() > 0 => {
                Ok(checkpoint.append(&Record::Input(self.graph.take_log()))?)
            }
            _ => Ok(()),
        }
    }

    fn pass_on_notices(&mut self) -> Outcome {
        while let Some(notice) = self.graph.next_notice() {
            let lost_peer = notice.kind == NoticeKind::Disconnected;
            self.bus.post(if lost_peer {
                Event::ReceiverError(notice)
            } else {
                Event::Notice(notice)
            })?;
        }
        Ok(())
    }

    fn for_each_source(&mut self, event: fn(StageInfo) -> Event) -> Outcome {
        let mut sources = self.stages.iter().filter(|stage| stage.role == Role::Source);
        sources.try_for_each(|source| self.bus.post(event(source.clone())))
    }

    fn check_stop(&self) -> Outcome {
        match self.bus.handle.requested_stop() {
            Some(Stop::Now) => Err(blame(self.next_time())(RunError::Aborted)),
            _ => Ok(()),
        }
    }

    fn next_time(&self) -> Time {
        self.previous + self.options.interval
    }
}

fn blame(time: Time) -> impl FnOnce(RunError) -> SchedulerError {
    move |error| SchedulerError::Batch { time, error }
}
