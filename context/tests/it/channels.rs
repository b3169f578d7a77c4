//! Channels in a whole job, which stops. `microbeat-live` tests the rest.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use microbeat::input::{SendError, TrySendError};
use microbeat::prelude::*;
use microbeat::testing::TestJob;

use crate::*;

#[test]
fn a_full_channel_holds_senders_back_and_a_stopped_one_hands_records_back() {
    let job = job(2);
    let (sender, records) = job.channel_stream::<String>();
    let counts = job.capture(&records.count());
    let accepted = (0..).take_while(|_| sender.try_send("x".repeat(1 << 20)).is_ok()).count();
    assert_eq!(accepted, 8);
    assert_eq!(sender.try_send("y".into()), Err(TrySendError::Full("y".into())));
    let mut waiting = pin!(sender.send_async("z".into()));
    let mut task = Context::from_waker(Waker::noop());
    assert!(waiting.as_mut().poll(&mut task).is_pending());
    job.start().unwrap();
    sender.send_all(vec!["a".into(), "b".into()]).unwrap();
    assert_eq!(waiting.poll(&mut task), Poll::Ready(Ok(())));
    job.stop_gracefully().unwrap();
    assert_eq!(counts.take_records(), [[11]]);
    assert_eq!(sender.send("late".into()), Err(SendError("late".into())));
    assert!(matches!(pin!(job.terminated()).poll(&mut task), Poll::Ready(Ok(()))));
}

#[test]
fn a_receiver_that_fails_stops_the_job_after_its_records() {
    let job = job(1);
    let output = job
        .receiver_stream(|out| {
            out.send(1)?;
            Err("the sensor fell off".into())
        })
        .to_channel(8);
    job.start().unwrap();
    assert_says(job.await_termination().unwrap_err(), &["receiver_stream", "the sensor fell off"]);
    assert_eq!(output.flat_map(|(_, records)| records).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_receiver_is_told_of_a_stop() {
    let job = job(1);
    let output = job.capture(&job.receiver_stream::<u8>(|out| {
        if out.wait_for_stop(HOUR) { Ok(out.send(1)?) } else { Err("no stop came".into()) }
    }));
    job.advance(1).unwrap();
    job.stop_gracefully().unwrap();
    assert_eq!(output.take_records(), [[0; 0]; 2]);
}

#[test]
fn try_map_sends_its_failures_to_dead_letters_or_stops_the_job() {
    let parsed = |job: &TestJob| {
        job.queue_stream(vec![vec![Text::from("1"), "x".into(), "2".into()]])
            .try_map(|text| Ok(text.parse::<u8>()?))
    };
    let job = job(2);
    let numbers = parsed(&job);
    let good = job.capture(&numbers);
    let bad = job.capture(&numbers.bad_records().map(|bad| bad.raw));
    job.advance(1).unwrap();
    assert_eq!(good.take_records(), [[1, 2]]);
    assert_eq!(bad.take_records(), [[b"x"]]);

    let job = crate::job(2);
    let good = job.capture(&parsed(&job));
    job.start().unwrap();
    assert_says(
        job.await_termination().unwrap_err(),
        &["try_map at", "queue_stream", "invalid digit"],
    );
    assert_eq!(good.take_records(), [[1, 2]]);
}
