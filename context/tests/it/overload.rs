//! The memory budget, rate limits, and jobs that fall behind.

use std::io::{ErrorKind, Write};

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{BatchInfo, Clock, Interrupt, ManualClock, Wake};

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
    let batch_sizes = |count: fn(DStream<Text>) -> DStream<u64>| {
        let job = TestJob::new(conf(1).memory_budget(300_000).drain(true), HOUR).unwrap();
        let counts = job.capture(&count(job.text_file_stream(dir.path())));
        job.start().unwrap();
        job.await_termination().unwrap();
        counts.take_records().concat()
    };
    assert_eq!(batch_sizes(|lines| lines.count()), [20_000]);
    let held = batch_sizes(|lines| lines.transform(|_, batch| [batch.len() as u64]));
    assert_eq!(held.iter().sum::<u64>(), 20_000);
    assert!(held.iter().all(|&lines| lines < 5000), "{held:?}");
}

/// The most that any batch has counted, in a drain of [`two_megabytes`] with a budget of 8 MiB.
fn largest_count(expected_sum: u64, count: fn(DStream<Text>) -> DStream<u64>) -> u64 {
    let dir = two_megabytes();
    let job = TestJob::new(conf(2).memory_budget(8 << 20).drain(true), HOUR).unwrap();
    let counts = job.capture(&count(job.text_file_stream(dir.path())).reduce(|a, b| a + b));
    job.start().unwrap();
    job.await_termination().unwrap();
    let counts = counts.take_records().concat();
    assert_eq!(counts.iter().sum::<u64>(), expected_sum);
    counts.into_iter().max().unwrap()
}

#[test]
fn the_budget_holds_for_input_that_expands() {
    let numbers = largest_count(8_000_000, |lines| {
        lines.flat_map(|_| 0..400_u64).transform(|_, batch| [batch.len() as u64])
    });
    assert!(numbers * 8 < 16 << 20, "{numbers}");
}

#[test]
fn the_budget_counts_what_records_own() {
    let gathered = largest_count(20_000, |lines| {
        lines.map(|_| vec![0_u64; 500]).transform(|_, batch| [batch.len() as u64])
    });
    let shuffled = largest_count(20_000, |lines| {
        let groups = lines.map(|_| ((), Box::new("x".repeat(4000)))).group_by_key();
        groups.map(|((), group)| group.len() as u64)
    });
    assert!(gathered.max(shuffled) * 4000 < 16 << 20, "{gathered} and {shuffled}");
}

#[test]
fn the_budget_counts_aggregates_that_grow() {
    let records = largest_count(20_000, |lines| {
        let blocks = lines.map(|_| ((), vec!["x".repeat(4000)]));
        let joined = blocks.reduce_by_key(|mut all, more| {
            all.extend(more);
            all
        });
        joined.map(|((), all)| all.len() as u64)
    });
    assert!(records * 4000 < 16 << 20, "{records}");
}

#[test]
fn no_source_starves_another() {
    let dir = two_megabytes();
    let job = TestJob::new(conf(1).memory_budget(300_000), SECOND).unwrap();
    let outputs: Vec<_> = (0..3).map(|_| job.capture(&job.text_file_stream(dir.path()))).collect();
    job.advance(2).unwrap();
    for output in outputs {
        for batch in output.take_records() {
            assert!((1..5000).contains(&batch.len()), "{} lines", batch.len());
        }
    }
}

#[test]
fn max_rate_caps_each_kind_of_source() {
    let dir = two_megabytes();
    let (server, port) = server();
    let job = TestJob::new(conf(2), SECOND / 2).unwrap();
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
    let (server, port) = server();
    let job = TestJob::new(conf(1).memory_budget(1 << 20).drain(false), SECOND).unwrap();
    let lines = job.socket_text_stream("127.0.0.1", port);
    let batch_bytes = job.capture(
        &lines.transform(|_, batch| [batch.iter().map(|line| line.len() + 1).sum::<usize>()]),
    );
    job.start().unwrap();

    let mut client = accept(&server);
    client.set_nonblocking(true).unwrap();
    let line = format!("{}\n", "x".repeat(9999));
    let mut sent = 0;
    loop {
        match client.write(&line.as_bytes()[sent % line.len()..]) {
            Ok(length) => sent += length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("cannot send: {error}"),
        }
        assert!(sent < 200 << 20, "the sender was never held back");
    }

    let sent_in_whole_lines = sent - sent % line.len();
    let mut received = 0;
    while received < sent_in_whole_lines {
        job.advance(1).unwrap();
        let batch: usize = batch_bytes.take_records().concat().iter().sum();
        assert!(batch < 2 << 20);
        received += batch;
    }
    assert_eq!(received, sent_in_whole_lines);
}

/// A manual clock that the scheduler takes for a real one, so that batches can be late.
struct RealSeemingClock(ManualClock);

impl Clock for RealSeemingClock {
    fn now(&self) -> Time {
        self.0.now()
    }
    fn wait_until(&self, target: Time, interrupt: &Interrupt) -> Wake {
        self.0.wait_until(target, interrupt)
    }
}

fn next_completed_batch(events: &crossbeam_channel::Receiver<Event>) -> BatchInfo {
    loop {
        if let Event::BatchCompleted(batch) = events.recv().unwrap() {
            return batch;
        }
    }
}

#[test]
fn an_output_that_is_always_late_does_not_starve_the_input() {
    let dir = two_megabytes();
    let clock = ManualClock::default();
    let conf = conf(1).memory_budget(100_000).max_missed_ticks(5);
    let ssc = StreamingContext::new(conf.clock(RealSeemingClock(clock.clone())), SECOND).unwrap();
    let events = events(&ssc);
    let output_clock = clock.clone();
    ssc.text_file_stream(dir.path()).foreach_batch(move |_, _| {
        output_clock.advance(3 * SECOND);
        Ok(())
    });
    ssc.start().unwrap();
    clock.advance(SECOND);
    let mut left = 20_000;
    for _ in 0..100 {
        let batch = next_completed_batch(&events);
        assert!(batch.total_delay() < 60 * SECOND, "{batch:?}");
        left -= batch.records;
    }
    assert_eq!(left, 0);
    ssc.stop_now().unwrap();
}

#[test]
fn a_job_that_a_listener_keeps_late_still_drains() {
    let dir = two_megabytes();
    let clock = ManualClock::default();
    let conf = conf(1).memory_budget(100_000).drain(true).clock(RealSeemingClock(clock.clone()));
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
    let dir = two_megabytes();
    let clock = ManualClock::default();
    let conf = conf(1).memory_budget(100_000).clock(RealSeemingClock(clock.clone()));
    let ssc = StreamingContext::new(conf, SECOND).unwrap();
    let events = events(&ssc);
    let output_clock = clock.clone();
    ssc.text_file_stream(dir.path()).foreach_batch(move |_, lines| {
        if !lines.is_empty() {
            output_clock.advance(3 * SECOND);
        }
        Ok(())
    });
    ssc.start().unwrap();
    clock.advance(SECOND);
    let mut left = 20_000;
    while left > 0 {
        let batch = next_completed_batch(&events);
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
    let dir = tempfile::tempdir().unwrap();
    let long_lines: String = (0..200).map(|n| format!("{n:10000}\n")).collect();
    std::fs::write(dir.path().join("a"), long_lines).unwrap();
    let job = TestJob::new(conf(1).memory_budget(300_000), SECOND).unwrap();
    let counts = job.capture(&job.text_file_stream(dir.path()).distinct().count());
    job.advance(1).unwrap();
    // The budget holds 30 lines, and the split that goes over it adds up to 26.
    assert!((1..=30 + 26).contains(&counts.take_records()[0][0]));
}
