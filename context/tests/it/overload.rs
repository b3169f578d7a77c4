use std::io::{ErrorKind, Write};

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{Clock, Interrupt, ManualClock, Wake};

use crate::sockets::{accept, server};
use crate::*;

/// A directory with 20,000 lines of 100 bytes.
fn two_megabytes() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), format!("{}\n", "x".repeat(99)).repeat(20_000)).unwrap();
    dir
}

#[test]
fn only_what_is_held_counts_against_the_budget() {
    let dir = two_megabytes();
    let sizes = |held: fn(DStream<Text>) -> DStream<u64>| {
        let job = TestJob::new(conf(1).memory_budget(300_000).drain(true), HOUR).unwrap();
        let counts = job.capture(&held(job.text_file_stream(dir.path())));
        job.start().and_then(|()| job.await_termination()).unwrap();
        counts.take_records().concat()
    };
    assert_eq!(sizes(|lines| lines.count()), [20_000]);
    let held = sizes(|lines| lines.transform(|_, batch| [batch.len() as u64]));
    assert!(
        held.iter().sum::<u64>() == 20_000 && held.iter().all(|&lines| lines < 5000),
        "{held:?}"
    );
}

#[test]
fn no_source_starves_another() {
    let (dir, job) =
        (two_megabytes(), TestJob::new(conf(1).memory_budget(300_000), SECOND).unwrap());
    let outputs = [(); 3].map(|()| job.capture(&job.text_file_stream(dir.path())));
    job.advance(2).unwrap();
    assert!(
        outputs.iter().all(|output| output
            .take_records()
            .iter()
            .all(|batch| (1..5000).contains(&batch.len())))
    );
}

#[test]
fn max_rate_caps_each_kind_of_source() {
    let (dir, (server, port), job) =
        (two_megabytes(), server(), TestJob::new(conf(2), SECOND / 2).unwrap());
    let (sender, channel) = job.channel_stream();
    sender.send_all(vec![Text::default(); 100]).unwrap();
    let sources =
        [job.text_file_stream(dir.path()), job.socket_text_stream("127.0.0.1", port), channel];
    let counts = sources.map(|source| job.capture(&source.max_rate(5).count()));
    job.start().unwrap();
    let mut client = accept(&server);
    client.write_all(&[b'\n'; 100]).unwrap();
    job.advance(4).unwrap();
    assert_eq!(counts.map(|counts| counts.take_records().concat()), [[2, 3, 2, 3]; 3]);
}

#[test]
fn a_job_at_its_budget_stops_the_sender_and_loses_nothing() {
    let ((server, port), job) =
        (server(), TestJob::new(conf(1).memory_budget(1 << 20).drain(false), SECOND).unwrap());
    let lines = job.capture(
        &job.socket_text_stream("127.0.0.1", port)
            .transform(|_, batch| [batch.iter().map(|line| line.len() + 1).sum::<usize>()]),
    );
    job.start().unwrap();
    let (mut client, line, mut sent) = (accept(&server), format!("{}\n", "x".repeat(9999)), 0);
    client.set_nonblocking(true).unwrap();
    loop {
        match client.write(&line.as_bytes()[sent % line.len()..]) {
            Ok(length) => sent += length,
            Err(error) => break assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }
        assert!(sent < 200 << 20, "the sender was never held back");
    }
    let (whole_lines, mut received) = (sent - sent % line.len(), 0);
    while received < whole_lines {
        job.advance(1).unwrap();
        let batch: usize = lines.take_records().concat().iter().sum();
        assert!(batch < 2 << 20);
        received += batch;
    }
    assert_eq!(received, whole_lines);
}

/// Moves only when told to, but is treated as the system's clock is.
struct Hurried(ManualClock);

impl Clock for Hurried {
    fn now(&self) -> Time {
        self.0.now()
    }
    fn wait_until(&self, target: Time, interrupt: &Interrupt) -> Wake {
        self.0.wait_until(target, interrupt)
    }
}

#[test]
fn an_output_that_is_always_late_does_not_starve_the_input() {
    let (dir, clock) = (two_megabytes(), ManualClock::default());
    let ssc = StreamingContext::new(
        conf(1).memory_budget(100_000).max_missed_ticks(5).clock(Hurried(clock.clone())),
        SECOND,
    )
    .unwrap();
    let (events, slow) = (events(&ssc), clock.clone());
    ssc.text_file_stream(dir.path()).foreach_batch(move |_, _| {
        slow.advance(3 * SECOND);
        Ok(())
    });
    ssc.start().unwrap();
    clock.advance(SECOND);
    let mut left = 20_000;
    for batch in events
        .iter()
        .filter_map(
            |event| if let Event::BatchCompleted(batch) = event { Some(batch) } else { None },
        )
        .take(100)
    {
        assert!(batch.total_delay() < 60 * SECOND, "{batch:?}");
        left -= batch.records;
    }
    assert_eq!(left, 0);
    ssc.stop_now().unwrap();
}

#[test]
fn a_job_that_a_listener_keeps_late_still_drains() {
    let (dir, clock) = (two_megabytes(), ManualClock::default());
    let conf = conf(1).memory_budget(100_000).drain(true).clock(Hurried(clock.clone()));
    let ssc = StreamingContext::new(conf, SECOND).unwrap();
    ssc.on_event(move |event| {
        if let Event::StreamingStarted { .. } | Event::BatchSubmitted(_) = event {
            clock.advance(2 * SECOND);
        }
    });
    let batches = ssc.text_file_stream(dir.path()).to_channel(1);
    ssc.start().unwrap();
    assert_eq!(batches.map(|(_, lines)| lines.len()).sum::<usize>(), 20_000);
}

#[test]
fn a_job_that_input_makes_late_catches_up_before_it_takes_more() {
    let (dir, clock) = (two_megabytes(), ManualClock::default());
    let conf = conf(1).memory_budget(100_000).clock(Hurried(clock.clone()));
    let ssc = StreamingContext::new(conf, SECOND).unwrap();
    let (events, slow) = (events(&ssc), clock.clone());
    ssc.text_file_stream(dir.path()).foreach_batch(move |_, lines| {
        slow.advance(if lines.is_empty() { Duration::ZERO } else { 3 * SECOND });
        Ok(())
    });
    ssc.start().unwrap();
    clock.advance(SECOND);
    let mut left = 20_000;
    while left > 0 {
        let Event::BatchCompleted(batch) = events.recv().unwrap() else { continue };
        assert!(batch.total_delay() <= 3 * SECOND, "{batch:?}");
        left -= batch.records;
        if clock.now() == batch.time {
            clock.advance(SECOND);
        }
    }
    ssc.stop_now().unwrap();
}

#[test]
fn the_keys_of_an_aggregation_count_with_what_they_own() {
    let (dir, job) = (
        tempfile::tempdir().unwrap(),
        TestJob::new(conf(1).memory_budget(300_000), SECOND).unwrap(),
    );
    std::fs::write(
        dir.path().join("a"),
        (0..200).map(|n| format!("{n:10000}\n")).collect::<String>(),
    )
    .unwrap();
    let counts = job.capture(&job.text_file_stream(dir.path()).distinct().count());
    job.advance(1).unwrap();
    // The budget holds 30 lines, and the split that passes it 26.
    assert!((1..=30 + 26).contains(&counts.take_records()[0][0]));
}
