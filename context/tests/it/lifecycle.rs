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
    assert_eq!(
        (job.state(), job.await_termination_or_timeout(Duration::ZERO).unwrap()),
        (ContextState::Active, false)
    );
    assert!(matches!(job.start(), Err(Error::AlreadyStarted)));
    assert!(matches!(job.checkpoint("too late"), Err(Error::AlreadyStarted)));
    std::thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| job.stop_gracefully().unwrap())))
    });
    job.stop_now().unwrap();
    assert_eq!((job.state(), output.take_records()), (ContextState::Stopped, vec![vec![1]]));
    assert!(matches!(job.start(), Err(Error::Stopped)));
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
    job.capture(
        &job.queue_stream(vec![vec![], vec![('a', 1), ('a', 1)]])
            .reduce_by_key(|_, _| panic!("boom")),
    );
    assert_says(
        job.advance(2).unwrap_err(),
        &["batch at 2000 ms", "reduce_by_key at", "panicked: boom"],
    );

    let job = crate::job(2);
    job.queue_stream(vec![vec![1]])
        .foreach_partition(|_, _| Err("disk on fire".into()))
        .named("archive");
    assert_says(
        job.advance(1).unwrap_err(),
        &["batch at 1000 ms", "foreach_partition \"archive\"", "disk on fire"],
    );
    assert_eq!(job.state(), ContextState::Stopped);
}

#[test]
fn a_job_can_be_stopped_from_inside() {
    type Wire = fn(StreamingContext, DStream<u8>);
    let places: [Wire; 3] = [
        |ssc, _| {
            ssc.clone().add_streaming_listener(move |_: &Event| ssc.stop_gracefully().unwrap())
        },
        |ssc, numbers| drop(numbers.foreach_batch(move |_, _| Ok(ssc.stop_gracefully()?))),
        |ssc, numbers| drop(numbers.foreach_partition(move |_, _| Ok(ssc.stop_gracefully()?))),
    ];
    for wire in places {
        let job = job(2);
        let numbers = job.queue_stream(vec![vec![1], vec![2], vec![3]]);
        let output = job.capture(&numbers);
        wire(job.clone(), numbers);
        job.start().unwrap();
        job.clock().advance(SECOND);
        job.await_termination().unwrap();
        assert_eq!(output.take_records().concat(), [1, 2, 3]);
    }
}

#[test]
fn a_graceful_stop_runs_the_next_slide_of_nested_windows() {
    let job = job(2);
    let output = job.capture(
        &job.queue_stream(vec![vec![1], vec![2]]).window(5 * SECOND, 5 * SECOND).window(HOUR, HOUR),
    );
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
fn dropping_the_last_handle_outputs_what_was_accepted() {
    let job = job(2);
    let output = job.capture(&job.queue_stream(vec![vec![1]]));
    job.start().unwrap();
    drop(job);
    assert_eq!(output.take_records(), [[1]]);
}

#[test]
fn only_failed_partitions_are_retried_and_they_reconnect() {
    let (job, (send, log)) = (job(2), crossbeam_channel::unbounded());
    let mut connections = [0; 2];
    let connect = move |worker: usize| {
        connections[worker] += 1;
        Ok((worker, connections[worker]))
    };
    let write = move |connection: &mut (usize, u8), _, records| match *connection {
        (1, ..3) => Err("connection reset".into()),
        connection => Ok(send.send((connection, records))?),
    };
    job.queue_stream(vec![vec![1, 2]]).foreach_partition_with(connect, write).retry_for(HOUR);
    job.advance(1).and_then(|()| job.stop_now()).unwrap();
    assert_eq!(log.try_iter().collect::<Vec<_>>(), [((0, 1), vec![1]), ((1, 3), vec![2])]);
}

#[test]
fn across_a_gap_windows_and_timeouts_expire_and_state_is_not_updated() {
    let job = job(2);
    let pairs = job.queue_stream(vec![vec![('a', 1)]]);
    let window =
        job.capture(&pairs.reduce_by_key_and_window(|a, b| a + b, 20 * SECOND, 10 * SECOND));
    let calls = job.capture(&pairs.update_state_by_key(|_, _, calls| Some(calls.unwrap_or(0) + 1)));
    let timeouts = job.capture(
        &pairs
            .map_with_state(|_, value, state: &mut State<u8>| {
                Some(*state.get_or_default()).filter(|_| value.is_none())
            })
            .timeout(HOUR / 2),
    );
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
    job.start().and_then(|()| job.stop_gracefully()).unwrap();
    assert_eq!(output.take_records(), [vec![], vec![1], vec![], vec![2]]);
}
