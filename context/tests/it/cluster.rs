//! Several contexts in this process, joined over loopback as processes would be.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use microbeat::Error;
use microbeat::prelude::*;
use microbeat::testing::TestJob;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::event_time::{CLOSER, all_operators, histories, model};
use crate::*;

/// Ports below the range that the system hands out, so that nothing takes one before it is bound.
fn addresses(count: usize) -> Vec<String> {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let next = || {
        format!(
            "127.0.0.1:{}",
            10_000
                + (std::process::id() * 499
                    + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
                    % 20_000
        )
    };
    std::iter::repeat_with(next)
        .filter(|address| TcpListener::bind(address).is_ok())
        .take(count)
        .collect()
}

fn member(peers: &[String], index: usize) -> StreamingConf {
    conf(1).cluster(peers, index).cluster_secret("only for this test")
}

fn start_all(jobs: &[TestJob]) -> Vec<Result<(), Error>> {
    std::thread::scope(|scope| {
        let starts: Vec<_> = jobs.iter().rev().map(|job| scope.spawn(|| job.start())).collect();
        starts.into_iter().rev().map(|start| start.join().unwrap()).collect()
    })
}

fn cluster<C>(
    count: usize,
    conf: impl Fn(StreamingConf, usize) -> StreamingConf,
    build: impl Fn(&TestJob, usize) -> C,
) -> (Vec<TestJob>, C) {
    let peers = addresses(count);
    let jobs: Vec<_> = (0..count)
        .map(|index| TestJob::new(conf(member(&peers, index), index), SECOND).unwrap())
        .collect();
    let mut built: Vec<_> = jobs.iter().enumerate().map(|(index, job)| build(job, index)).collect();
    (jobs, built.swap_remove(0))
}

#[test]
fn any_type_crosses_and_a_stop_anywhere_stops_all() {
    let input: Vec<(u8, Option<Value>)> = (0..50)
        .map(|n| {
            (
                n % 5,
                [None, Some(Value::Null), Some(json!({"n": [n, 0.5]}))][usize::from(n % 3)].clone(),
            )
        })
        .collect();
    let (jobs, output) = cluster(
        3,
        |conf, _| conf.workers(2),
        |job, _| {
            let regrouped = job
                .queue_stream(vec![input.clone()])
                .group_by_key()
                .flat_map_values(|values| values);
            job.capture_by(&regrouped, |a, b| a.0.cmp(&b.0))
        },
    );
    start_all(&jobs).into_iter().for_each(Result::unwrap);
    jobs[2].stop_gracefully().unwrap();
    jobs.iter().for_each(|job| job.await_termination().unwrap());
    let mut expected = input;
    expected.sort_by_key(|(key, _)| *key);
    assert_eq!(output.take_records(), [expected]);
}

#[test]
fn stray_and_silent_callers_hold_nobody_up() {
    let peers = addresses(2);
    let jobs = [0, 1]
        .map(|index| TestJob::new(member(&peers, index).failure_timeout(HOUR), SECOND).unwrap());
    let counts = jobs.each_ref().map(|job| job.capture(&job.rate_stream(5).count()));
    std::thread::scope(|scope| {
        scope.spawn(|| jobs[0].start().unwrap());
        let mut strays = std::iter::repeat_with(|| TcpStream::connect(&peers[0])).flatten();
        strays.next().unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let _silent: Vec<_> = strays.take(3).collect();
        jobs[1].start().unwrap();
    });
    jobs[0].advance(1).unwrap();
    assert_eq!(counts[0].take_records(), [[5]]);
}

#[test]
fn what_keeps_a_cluster_from_forming_is_named() {
    let errors = |conf: fn(StreamingConf, usize) -> StreamingConf, window: fn(usize) -> u32| {
        let (jobs, _) = cluster(2, conf, |job, index| {
            job.capture(&job.rate_stream(1).window(SECOND * window(index), SECOND))
        });
        start_all(&jobs).into_iter().map(Result::unwrap_err).collect::<Vec<_>>()
    };
    errors(|conf, _| conf, |index| 1 + index as u32)
        .iter()
        .for_each(|error| assert_says(error, &["process 1 at", "different graph"]));
    errors(|conf, index| conf.workers(1 + index), |_| 1)
        .iter()
        .for_each(|error| assert_says(error, &["number of workers", "2, not 1"]));
    let strangers =
        errors(|conf, index| conf.cluster_secret(index.to_string()).join_timeout(SECOND), |_| 1);
    assert_says(&strangers[0], &["process 1 at", "never came"]);
    assert_says(&strangers[1], &["process 0 at", "another secret"]);
    assert_says(
        StreamingContext::new(conf(1).cluster(addresses(2), 0), SECOND).unwrap_err(),
        &["MICROBEAT_SECRET"],
    );
}

#[test]
fn directories_that_are_not_shared_are_refused() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (jobs, _) = cluster(
        2,
        |conf, _| conf,
        |job, index| (job.checkpoint(dirs[index].path()), job.rate_stream(1).print()),
    );
    start_all(&jobs)
        .into_iter()
        .for_each(|start| assert_says(start.unwrap_err(), &["checkpoint", "not shared"]));
    let (jobs, _) = cluster(
        2,
        |conf, _| conf,
        |job, index| job.rate_stream(1).save_as_text_files(dirs[index].path().join("n")),
    );
    assert_says(start_all(&jobs).remove(0).unwrap_err(), &["in process 1", "not shared"]);
    assert_says(jobs[1].await_termination().unwrap_err(), &["not shared"]);
}

#[test]
fn without_a_checkpoint_every_survivor_names_the_lost_process() {
    let (jobs, _) = cluster(3, |conf, _| conf, |job, _| job.capture(&job.rate_stream(1)));
    start_all(&jobs).into_iter().for_each(Result::unwrap);
    jobs[2].stop_now().unwrap();
    jobs[..2]
        .iter()
        .for_each(|job| assert_says(job.await_termination().unwrap_err(), &["lost process 2"]));
}

#[test]
fn a_panic_in_one_process_is_an_error_in_all() {
    let (jobs, _) = cluster(
        3,
        |conf, _| conf,
        |job, index| {
            job.rate_stream(1)
                .foreach_partition(move |_, _| if index == 1 { panic!("boom") } else { Ok(()) })
        },
    );
    start_all(&jobs).into_iter().for_each(Result::unwrap);
    jobs[0].advance(1).unwrap_err();
    jobs.iter().for_each(|job| {
        assert_says(job.await_termination().unwrap_err(), &["in process 1", "panicked: boom"])
    });
}

#[test]
fn a_busy_process_is_not_taken_for_a_lost_one() {
    let timeout = SECOND;
    // Here the passing of real time is what is tested.
    let be_busy = move |_, _| {
        std::thread::sleep(2 * timeout);
        Ok(())
    };
    let (jobs, _) = cluster(
        2,
        |conf, _| conf.failure_timeout(timeout),
        |job, _| job.rate_stream(1).foreach_partition(be_busy),
    );
    start_all(&jobs).into_iter().for_each(Result::unwrap);
    jobs[0]
        .advance(1)
        .and_then(|()| jobs[0].stop_now())
        .and_then(|()| jobs[1].await_termination())
        .unwrap();
}

#[test]
fn with_a_checkpoint_the_others_wait_and_the_job_can_later_shrink_to_one() {
    let (dir, peers) = (tempfile::tempdir().unwrap(), addresses(3));
    let build = |conf, now| {
        let job = resumed(conf, now, dir.path());
        (job.capture(&running_totals(&job.rate_stream(30).map(|n| n % 3))), job)
    };
    let (outputs, mut jobs): (Vec<_>, Vec<_>) =
        (0..3).map(|index| build(member(&peers, index), 0)).unzip();
    start_all(&jobs).into_iter().for_each(Result::unwrap);
    jobs[0].advance(1).unwrap();
    let events = events(&jobs[0]);
    jobs[1].stop_now().unwrap();
    jobs[1] = build(member(&peers, 1), 1).1;
    jobs[1].start().unwrap();
    assert!(events.iter().any(|event| matches!(event, Event::StreamingStarted { .. })));
    jobs[0].advance(1).and_then(|()| jobs[0].stop_now()).unwrap();
    jobs.iter().for_each(|job| job.await_termination().unwrap());
    let (alone, job) = build(conf(2), 2);
    job.advance(1).unwrap();
    let totals = |total| vec![(0, total), (1, total), (2, total)];
    assert_eq!(
        [outputs[0].take_records(), alone.take_records()].concat(),
        [10, 20, 30].map(totals)
    );
}

#[test]
fn a_stop_while_waiting_outputs_what_was_accepted_and_discards_nothing_again() {
    let dir = tempfile::tempdir().unwrap();
    let (jobs, (sender, totals)) = cluster(
        2,
        |conf, _| conf.discard_state("map_with_state"),
        |job, _| {
            job.checkpoint(dir.path()).unwrap();
            let (sender, keys) = job.channel_stream();
            (sender, job.capture(&running_totals(&keys)))
        },
    );
    start_all(&jobs).into_iter().for_each(Result::unwrap);
    sender.send('a').unwrap();
    jobs[0].advance(1).and_then(|()| jobs[1].stop_now()).unwrap();
    sender.send('a').unwrap();
    jobs[0].stop_gracefully().unwrap();
    assert_eq!(totals.take_records().concat(), [('a', 1), ('a', 2)]);
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn event_time_equals_its_model_in_a_cluster(mut batches in histories(), size in 1..7_u32, slide in 1..5_u32) {
        let expected = model(&batches.concat(), size, slide);
        batches.push(vec![CLOSER]);
        let (jobs, output) = cluster(2, |conf, _| conf, |job, _| job.capture(&all_operators(&job.queue_stream(batches.clone()), size, slide)));
        start_all(&jobs).into_iter().for_each(Result::unwrap);
        jobs[0].advance(batches.len()).unwrap();
        let mut rows = output.take_records().concat();
        rows.sort();
        prop_assert_eq!(rows, expected);
    }
}
