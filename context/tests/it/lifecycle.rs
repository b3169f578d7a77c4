//! Starting, stopping and failing.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{ContextState, Error, GraphError};

use crate::*;

#[test]
fn settings_that_make_no_sense_are_refused() {
    for master in ["local", "local[3]", "local[*]"] {
        assert_eq!(
            StreamingContext::with_master(master, "app", SECOND).unwrap().state(),
            ContextState::Initialized
        );
    }
    assert_says(StreamingContext::with_master("yarn", "app", SECOND).unwrap_err(), &["\"yarn\""]);
    assert_says(
        StreamingContext::with_master("local[0]", "app", SECOND).unwrap_err(),
        &["workers, not 0"],
    );
    assert_says(
        StreamingContext::new(conf(1), Duration::from_micros(1500)).unwrap_err(),
        &["1.5ms"],
    );
}

#[test]
fn a_context_starts_once_and_stops_twice() {
    let job = job(2);
    let numbers = job.queue_stream(vec![vec![1]]);
    assert!(matches!(job.await_termination(), Err(Error::NotStarted)));
    assert!(matches!(job.start(), Err(Error::Graph(GraphError::NoOutput))));
    let output = job.capture(&numbers);
    job.start().unwrap();
    assert_eq!(job.state(), ContextState::Active);
    assert!(!job.await_termination_or_timeout(Duration::ZERO).unwrap());
    assert!(matches!(job.start(), Err(Error::AlreadyStarted)));
    assert!(matches!(job.checkpoint("too late"), Err(Error::AlreadyStarted)));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| job.stop_gracefully().unwrap());
        }
    });
    job.stop_now().unwrap();
    assert_eq!(job.state(), ContextState::Stopped);
    assert_eq!(output.take_records(), [[1]]);
    assert!(matches!(job.start(), Err(Error::Stopped)));
}

struct ChannelWaker(crossbeam_channel::Sender<()>);

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[test]
fn a_task_that_awaits_the_end_is_woken() {
    let job = job(1);
    job.capture(&job.rate_stream(1));
    job.start().unwrap();
    let (sender, wakes) = crossbeam_channel::unbounded();
    let waker = Waker::from(Arc::new(ChannelWaker(sender)));
    let mut task = Context::from_waker(&waker);
    // A runtime with several threads needs the future to be `Send`.
    let mut terminated: Pin<&mut (dyn Future<Output = _> + Send)> = pin!(job.terminated());
    assert!(terminated.as_mut().poll(&mut task).is_pending());
    job.request_stop();
    loop {
        wakes.recv().unwrap();
        if let Poll::Ready(outcome) = terminated.as_mut().poll(&mut task) {
            outcome.unwrap();
            break;
        }
    }
    assert_eq!(job.state(), ContextState::Stopped);
}

#[test]
fn an_operator_that_comes_after_the_start_stops_the_job() {
    let job = job(1);
    let numbers = job.queue_stream(vec![vec![1]]);
    let output = job.capture(&numbers);
    job.start().unwrap();
    let _late = numbers.map(|n| n);
    assert_says(
        job.await_termination().unwrap_err(),
        &["map at", "lifecycle.rs", "came after `start`"],
    );
    assert_eq!(output.take_records(), [[1]]);
}

#[test]
fn a_failure_names_the_batch_and_the_operator() {
    let job = job(2);
    let pairs = job.queue_stream(vec![vec![], vec![('a', 1), ('a', 1)]]);
    job.capture(&pairs.reduce_by_key(|_, _| panic!("boom")));
    assert_says(
        job.advance(2).unwrap_err(),
        &["batch at 1970-01-01T00:00:02Z", "reduce_by_key at", "panicked: boom"],
    );
}

#[test]
fn a_failure_names_the_batch_and_the_output() {
    let job = job(2);
    job.queue_stream(vec![vec![1]])
        .foreach_partition(|_, _| Err("disk on fire".into()))
        .named("archive");
    assert_says(
        job.advance(1).unwrap_err(),
        &["batch at 1970-01-01T00:00:01Z", "foreach_partition \"archive\"", "disk on fire"],
    );
    assert_eq!(job.state(), ContextState::Stopped);
}

#[test]
fn a_job_can_be_stopped_from_inside() {
    fn from_a_listener(ssc: StreamingContext, _: DStream<u8>) {
        ssc.clone().on_event(move |_| ssc.stop_gracefully().unwrap());
    }
    fn from_a_batch(ssc: StreamingContext, numbers: DStream<u8>) {
        numbers.foreach_batch(move |_, _| Ok(ssc.stop_gracefully()?));
    }
    fn from_a_partition(ssc: StreamingContext, numbers: DStream<u8>) {
        numbers.foreach_partition(move |_, _| Ok(ssc.stop_gracefully()?));
    }
    for add_stop in [from_a_listener, from_a_batch, from_a_partition] {
        let job = job(2);
        let numbers = job.queue_stream(vec![vec![1], vec![2], vec![3]]);
        let output = job.capture(&numbers);
        add_stop(job.clone(), numbers);
        job.start().unwrap();
        job.clock().advance(SECOND);
        job.await_termination().unwrap();
        assert_eq!(output.take_records().concat(), [1, 2, 3]);
    }
}

#[test]
fn a_graceful_stop_runs_the_next_slide_of_nested_windows() {
    let job = job(2);
    let numbers = job.queue_stream(vec![vec![1], vec![2]]);
    let output = job.capture(&numbers.window(5 * SECOND, 5 * SECOND).window(HOUR, HOUR));
    job.advance(1).unwrap();
    job.stop_gracefully().unwrap();
    assert_eq!(output.take(), [(Time::EPOCH + HOUR, vec![1, 2])]);
}

#[test]
fn a_stop_that_cannot_finish_ends_at_its_deadline() {
    let job = TestJob::new(conf(1).stop_timeout(SECOND / 20), SECOND).unwrap();
    let _never_read = job.queue_stream(vec![vec![1]; 5]).to_channel(1);
    job.start().unwrap();
    assert!(matches!(job.stop_gracefully(), Err(Error::StopTimedOut(_))));
}

#[test]
fn a_graceful_stop_that_is_cut_short_gives_a_stuck_closure_two_seconds() {
    let job = TestJob::new(conf(1).stop_timeout(HOUR), SECOND).unwrap();
    let (entered, has_entered) = crossbeam_channel::unbounded();
    let (_keep_stuck, stuck) = crossbeam_channel::unbounded::<()>();
    job.queue_stream(vec![vec![1]]).foreach_batch(move |_, _| {
        entered.send(())?;
        Ok(stuck.recv()?)
    });
    job.start().unwrap();
    job.request_stop();
    has_entered.recv().unwrap();
    assert!(matches!(job.stop_now(), Err(Error::StopTimedOut(waited)) if waited == 2 * SECOND));
    assert_eq!(job.state(), ContextState::Stopped);
}

/// An output whose first attempt returns an error or panics, and whose later ones succeed.
#[derive(Clone)]
pub(crate) struct FailsOnce {
    panics: bool,
    attempts: Arc<AtomicU32>,
}

impl FailsOnce {
    pub(crate) fn new(panics: bool) -> Self {
        Self { panics, attempts: Arc::default() }
    }

    pub(crate) fn attempt(&self) -> Result<(), BoxError> {
        match self.attempts.fetch_add(1, Ordering::SeqCst) {
            0 if self.panics => panic!("boom"),
            0 => Err("not yet".into()),
            _ => Ok(()),
        }
    }

    #[track_caller]
    pub(crate) fn assert_only_an_error_was_retried(&self, outcome: Result<(), Error>) {
        let attempts = self.attempts.load(Ordering::SeqCst);
        if self.panics {
            assert_says(outcome.unwrap_err(), &["panicked: boom"]);
            assert_eq!(attempts, 1);
        } else {
            outcome.unwrap();
            assert_eq!(attempts, 2);
        }
    }
}

#[test]
fn an_outputs_error_is_retried_and_its_panic_is_not() {
    for panics in [false, true] {
        // Worker 2 does not exist, and stands for the one place where whole batches are output.
        for place in 0..3 {
            let job = job(2);
            let numbers = job.queue_stream(vec![vec![1, 2]]);
            let flaky = FailsOnce::new(panics);
            let attempt = flaky.clone();
            let output = if place == 2 {
                numbers.foreach_batch(move |_, _| attempt.attempt())
            } else {
                numbers.foreach_partition_with(Ok, move |&mut worker, _, _| {
                    if worker == place { attempt.attempt() } else { Ok(()) }
                })
            };
            output.retry_for(HOUR);
            flaky.assert_only_an_error_was_retried(job.advance(1));
        }
    }
}

#[test]
fn a_panic_is_not_retried_for_the_sake_of_another_workers_error() {
    let job = job(2);
    let outputs = [FailsOnce::new(false), FailsOnce::new(true)];
    let panicking = outputs[1].clone();
    job.queue_stream(vec![vec![1, 2]])
        .foreach_partition_with(Ok, move |&mut worker, _, _| outputs[worker].attempt())
        .retry_for(HOUR);
    panicking.assert_only_an_error_was_retried(job.advance(1));
}

#[test]
fn dropping_the_last_handle_outputs_what_was_accepted() {
    let job = job(2);
    let output = job.capture(&job.queue_stream(vec![vec![1]]));
    job.start().unwrap();
    drop(job);
    assert_eq!(output.take_records(), [[1]]);
}

#[test]
fn only_failed_partitions_are_retried_and_they_reconnect() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Connection {
        worker: usize,
        attempt: u8,
    }
    let job = job(2);
    let (sender, written) = crossbeam_channel::unbounded();
    let mut attempts = [0; 2];
    let connect = move |worker: usize| {
        attempts[worker] += 1;
        Ok(Connection { worker, attempt: attempts[worker] })
    };
    let write = move |connection: &mut Connection, _, records| {
        if connection.worker == 1 && connection.attempt < 3 {
            return Err("connection reset".into());
        }
        Ok(sender.send((*connection, records))?)
    };
    job.queue_stream(vec![vec![1, 2]]).foreach_partition_with(connect, write).retry_for(HOUR);
    job.advance(1).unwrap();
    job.stop_now().unwrap();
    assert_eq!(
        written.try_iter().collect::<Vec<_>>(),
        [
            (Connection { worker: 0, attempt: 1 }, vec![1]),
            (Connection { worker: 1, attempt: 3 }, vec![2])
        ]
    );
}

#[test]
fn across_a_gap_windows_and_timeouts_expire_and_state_is_not_updated() {
    let job = job(2);
    let pairs = job.queue_stream(vec![vec![('a', 1)]]);
    let window =
        job.capture(&pairs.reduce_by_key_and_window(|a, b| a + b, 20 * SECOND, 10 * SECOND));
    let calls = job.capture(&pairs.update_state_by_key(|_, _, calls| Some(calls.unwrap_or(0) + 1)));
    let emit_on_timeout = |_: &char, value: Option<i32>, state: &mut State<u8>| {
        let stored = *state.get_or_default();
        if value.is_none() { Some(stored) } else { None }
    };
    let timeouts = job.capture(&pairs.map_with_state(emit_on_timeout).timeout(HOUR / 2));
    job.jump(HOUR).unwrap();
    assert_eq!(
        window.take(),
        [(Time::from_millis(10_000), vec![('a', 1)]), (Time::EPOCH + HOUR, vec![])]
    );
    assert_eq!(calls.take_records().concat(), [('a', 1), ('a', 2), ('a', 3)]);
    assert_eq!(timeouts.take().pop(), Some((Time::EPOCH + HOUR, vec![0])));
}

#[test]
fn a_graceful_stop_goes_past_empty_batches_in_a_queue() {
    let job = job(2);
    let output = job.capture(&job.queue_stream(vec![vec![], vec![1], vec![], vec![2]]));
    job.start().unwrap();
    job.stop_gracefully().unwrap();
    assert_eq!(output.take_records(), [vec![], vec![1], vec![], vec![2]]);
}
