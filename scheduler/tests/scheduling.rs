//! The scheduler alone, against a fake graph.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Receiver;
use microbeat_clock::{ManualClock, Time};
use microbeat_dstream::{
    Batch, Closed, Look, Outline, Progress, Reading, Role, RunError, SealedInput, StageInfo,
};
use microbeat_scheduler::{BatchGraph, Event, Handle, JobScheduler, Options, SchedulerError, Stop};

const SECOND: Duration = Duration::from_secs(1);
const YEAR_MS: i64 = 365 * 24 * 3600 * 1000;

/// Two outputs, and a window that slides every ten seconds.
struct Fake<F> {
    output: F,
    retry: Option<Duration>,
}

impl<F: FnMut(usize) -> Result<(), RunError>> BatchGraph for Fake<F> {
    fn open(&mut self) -> Result<Outline, RunError> {
        let output = |id| StageInfo {
            id,
            name: format!("out{id}"),
            label: String::new(),
            role: Role::Output,
            parents: Vec::new(),
            slide: SECOND,
            retry: self.retry,
        };
        let window = StageInfo { role: Role::Operator, slide: 10 * SECOND, ..output(2) };
        Ok(Outline { stages: vec![output(0), output(1), window], ..Outline::default() })
    }

    fn read(&mut self, look: Look) -> Result<Reading, RunError> {
        let progress = if look == Look::Final { Progress::Ended } else { Progress::Idle };
        Ok(progress.into())
    }

    fn close(&mut self, _: Batch, _: Option<SealedInput>) -> Result<Closed, RunError> {
        Ok(Closed { outputs: vec![0, 1], ..Closed::default() })
    }

    fn output(&mut self, stage: usize) -> Result<(), RunError> {
        (self.output)(stage)
    }
}

struct Rig {
    handle: Handle,
    events: Receiver<Event>,
    thread: JoinHandle<Result<(), SchedulerError>>,
}

fn start(
    clock: &ManualClock,
    retry: Option<Duration>,
    output: impl FnMut(usize) -> Result<(), RunError> + Send + 'static,
) -> Rig {
    let mut options = Options::new(SECOND);
    options.clock = Arc::new(clock.clone());
    options.max_missed_ticks = 3;
    let mut scheduler = JobScheduler::new(options);
    let (send, events) = crossbeam_channel::unbounded();
    let handle = scheduler.handle();
    handle.add_listener(move |event: &Event| drop(send.send(event.clone())));
    let thread = std::thread::spawn(move || scheduler.run(&mut Fake { output, retry }, None));
    assert!(matches!(events.recv(), Ok(Event::StreamingStarted { .. })));
    Rig { handle, events, thread }
}

impl Rig {
    /// The next batches and gaps, in seconds.
    fn story(&self, length: usize) -> Vec<String> {
        let tell = |event| match event {
            Event::BatchCompleted(batch) => Some((batch.time.as_millis() / 1000).to_string()),
            Event::Gap { first, last } => {
                Some(format!("gap {}..={}", first.as_millis() / 1000, last.as_millis() / 1000))
            }
            _ => None,
        };
        self.events.iter().filter_map(tell).take(length).collect()
    }
}

fn failure() -> RunError {
    RunError::Failed { operator: "out".into(), cause: "no luck".into() }
}

#[test]
fn a_batch_tells_its_story_in_order_with_delays_by_the_clock() {
    let clock = ManualClock::default();
    let slow = clock.clone();
    let rig = start(&clock, None, move |_| {
        slow.advance(SECOND / 10);
        Ok(())
    });
    clock.set(Time::from_millis(1030));
    let tell = |event| match event {
        Event::BatchSubmitted(_) => "submitted".into(),
        Event::BatchStarted(_) => "started".into(),
        Event::OutputOperationStarted(output) => output.name,
        Event::OutputOperationCompleted(_) => "done".into(),
        Event::BatchCompleted(batch) => format!(
            "{:?} + {:?} = {:?}",
            batch.scheduling_delay,
            batch.processing_time,
            batch.total_delay()
        ),
        other => panic!("{other:?}"),
    };
    let story: Vec<String> = rig.events.iter().take(7).map(tell).collect();
    assert_eq!(
        story,
        ["submitted", "started", "out0", "done", "out1", "done", "30ms + 200ms = 230ms"]
    );
    rig.handle.stop(Stop::Now);
    rig.thread.join().unwrap().unwrap();
}

#[test]
fn short_gaps_are_run_and_long_ones_jumped_with_times_that_always_increase() {
    let clock = ManualClock::default();
    let rig = start(&clock, None, |_| Ok(()));
    clock.set(Time::from_millis(4000));
    assert_eq!(rig.story(4), ["1", "2", "3", "4"]);
    clock.set(Time::from_millis(YEAR_MS));
    assert_eq!(rig.story(4), ["5", "10", "gap 6..=31535999", "31536000"]);
    clock.wait_for_waiter();
    clock.set(Time::from_millis(20_500));
    assert_eq!(clock.wait_for_waiter(), Time::from_millis(21_000));
    clock.advance(2 * SECOND);
    assert_eq!(rig.story(2), ["31536001", "31536002"]);
    rig.handle.stop(Stop::Gracefully);
    assert_eq!(rig.story(9), ["31536003", "31536010"]);
    rig.thread.join().unwrap().unwrap();
}

#[test]
fn a_failed_output_ends_the_run_before_the_next() {
    let clock = ManualClock::default();
    let rig =
        start(
            &clock,
            None,
            |output| if output == 0 { Err(failure()) } else { panic!("it must not run") },
        );
    clock.advance(2 * SECOND);
    assert_eq!(rig.story(9), [""; 0]);
    assert_eq!(
        rig.thread.join().unwrap().unwrap_err().to_string(),
        "in the batch at 1970-01-01T00:00:01Z, out failed: no luck"
    );
}

#[test]
fn an_output_is_retried_for_its_time_and_no_longer() {
    let clock = ManualClock::default();
    let mut attempts = [Err(failure()), Err(failure())].into_iter();
    let rig = start(&clock, Some(60 * SECOND), move |_| attempts.next().unwrap_or(Ok(())));
    let hopeless = start(&clock, Some(SECOND / 50), |_| Err(failure()));
    clock.advance(SECOND);
    assert_eq!(rig.story(1), ["1"]);
    assert!(hopeless.thread.join().unwrap().is_err());
    rig.handle.stop(Stop::Now);
    rig.thread.join().unwrap().unwrap();
}

#[test]
fn a_listener_that_panics_stops_the_run() {
    let clock = ManualClock::default();
    let rig = start(&clock, None, |_| Ok(()));
    rig.handle.add_listener(|_: &Event| panic!("boom"));
    clock.advance(SECOND);
    assert_eq!(rig.thread.join().unwrap().unwrap_err().to_string(), "a listener panicked: boom");
}
