//! Several contexts in this process, joined over loopback as processes would be.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{CheckpointError, DirStorage, Error, Storage};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::event_time::{CLOSER, all_operators, histories, model};
use crate::lifecycle::FailsOnce;
use crate::*;

/// A port below the range that the system hands out, so that nothing takes it before it is bound.
fn free_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id() * 499 + NEXT.fetch_add(1, Ordering::Relaxed);
        let address = format!("127.0.0.1:{}", 10_000 + offset % 20_000);
        if TcpListener::bind(&address).is_ok() {
            return address;
        }
    }
}

fn addresses(count: usize) -> Vec<String> {
    std::iter::repeat_with(free_address).take(count).collect()
}

fn member(peers: &[String], index: usize) -> StreamingConf {
    conf(1).cluster(peers, index).cluster_secret("only for this test")
}

fn cluster(count: usize) -> Vec<TestJob> {
    cluster_with(count, |conf, _| conf)
}

/// `configure` is given each process's settings and its index.
fn cluster_with(
    count: usize,
    configure: impl Fn(StreamingConf, usize) -> StreamingConf,
) -> Vec<TestJob> {
    let peers = addresses(count);
    (0..count)
        .map(|index| TestJob::new(configure(member(&peers, index), index), SECOND).unwrap())
        .collect()
}

/// Builds the same graph in every process, and returns what `build` gave in process 0.
fn build_all<T>(jobs: &[TestJob], build: impl Fn(&TestJob) -> T) -> T {
    let mut built: Vec<T> = jobs.iter().map(build).collect();
    built.swap_remove(0)
}

/// Starts process 0 last, so that the others have to call it again.
fn try_start_all(jobs: &[TestJob]) -> Vec<Result<(), Error>> {
    std::thread::scope(|scope| {
        let starts: Vec<_> = jobs.iter().rev().map(|job| scope.spawn(|| job.start())).collect();
        starts.into_iter().rev().map(|start| start.join().unwrap()).collect()
    })
}

fn start_all(jobs: &[TestJob]) {
    for outcome in try_start_all(jobs) {
        outcome.unwrap();
    }
}

fn start_errors(jobs: &[TestJob]) -> Vec<Error> {
    try_start_all(jobs).into_iter().map(Result::unwrap_err).collect()
}

fn await_all(jobs: &[TestJob]) {
    for job in jobs {
        job.await_termination().unwrap();
    }
}

#[test]
fn any_type_crosses_and_a_stop_anywhere_stops_all() {
    let value = |n: u8| match n % 3 {
        0 => None,
        1 => Some(Value::Null),
        _ => Some(json!({"n": [n, 0.5]})),
    };
    let input: Vec<_> = (0..50).map(|n| (n % 5, value(n))).collect();
    let jobs = cluster_with(3, |conf, _| conf.workers(2));
    let output = build_all(&jobs, |job| {
        let groups = job.queue_stream(vec![input.clone()]).group_by_key();
        job.capture_by(&groups.flat_map_values(|values| values), |a, b| a.0.cmp(&b.0))
    });
    start_all(&jobs);
    jobs[2].stop_gracefully().unwrap();
    await_all(&jobs);
    let mut expected = input;
    expected.sort_by_key(|(key, _)| *key);
    assert_eq!(output.take_records(), [expected]);
}

#[test]
fn stray_and_silent_callers_hold_nobody_up() {
    let peers = addresses(2);
    let jobs = [0, 1]
        .map(|index| TestJob::new(member(&peers, index).failure_timeout(HOUR), SECOND).unwrap());
    let counts = build_all(&jobs, |job| job.capture(&job.rate_stream(5).count()));
    let call_process_0 = || loop {
        if let Ok(stream) = TcpStream::connect(&peers[0]) {
            return stream;
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| jobs[0].start().unwrap());
        call_process_0().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let _silent = [call_process_0(), call_process_0(), call_process_0()];
        jobs[1].start().unwrap();
    });
    jobs[0].advance(1).unwrap();
    assert_eq!(counts.take_records(), [[5]]);
}

#[test]
fn a_different_graph_is_named() {
    let jobs = cluster(2);
    jobs[0].capture(&jobs[0].rate_stream(1).window(SECOND, SECOND));
    jobs[1].capture(&jobs[1].rate_stream(1).window(2 * SECOND, SECOND));
    for error in start_errors(&jobs) {
        assert_says(error, &["process 1 at", "different graph"]);
    }
}

#[test]
fn a_different_number_of_workers_is_named() {
    let jobs = cluster_with(2, |conf, index| conf.workers(1 + index));
    build_all(&jobs, |job| job.capture(&job.rate_stream(1).window(SECOND, SECOND)));
    for error in start_errors(&jobs) {
        assert_says(error, &["number of workers", "2, not 1"]);
    }
}

#[test]
fn a_different_or_missing_secret_is_named() {
    let jobs =
        cluster_with(2, |conf, index| conf.cluster_secret(index.to_string()).join_timeout(SECOND));
    build_all(&jobs, |job| job.capture(&job.rate_stream(1)));
    let errors = start_errors(&jobs);
    assert_says(&errors[0], &["process 1 at", "never came"]);
    assert_says(&errors[1], &["process 0 at", "another secret"]);

    let no_secret = conf(1).cluster(addresses(2), 0);
    assert_says(StreamingContext::new(no_secret, SECOND).unwrap_err(), &["MICROBEAT_SECRET"]);
}

#[test]
fn a_checkpoint_that_is_not_shared_is_refused() {
    let dirs = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
    let jobs = cluster(2);
    for (job, dir) in jobs.iter().zip(&dirs) {
        job.checkpoint(dir.path()).unwrap();
        job.rate_stream(1).print();
    }
    for error in start_errors(&jobs) {
        assert_says(error, &["checkpoint", "not shared"]);
    }
}

#[test]
fn an_output_directory_that_is_not_shared_is_refused() {
    let dirs = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
    let jobs = cluster(2);
    for (job, dir) in jobs.iter().zip(&dirs) {
        job.rate_stream(1).save_as_text_files(dir.path().join("n"));
    }
    assert_says(try_start_all(&jobs).remove(0).unwrap_err(), &["in process 1", "not shared"]);
    assert_says(jobs[1].await_termination().unwrap_err(), &["not shared"]);
}

#[derive(Debug, PartialEq)]
enum Access {
    LockRefused,
    Created(String),
    Deleted(String),
}

/// A directory that reports each refused lock and each change.
struct WatchedStorage {
    dir: DirStorage,
    accesses: crossbeam_channel::Sender<Access>,
}

impl Storage for WatchedStorage {
    fn locate(&self, name: &str) -> String {
        self.dir.locate(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.dir.list()
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.dir.read(name)
    }

    fn create(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let _ = self.accesses.send(Access::Created(name.into()));
        self.dir.create(name, content)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        let _ = self.accesses.send(Access::Deleted(name.into()));
        self.dir.delete(name)
    }

    fn try_lock(&self) -> io::Result<Option<Box<dyn Send>>> {
        let lock = self.dir.try_lock()?;
        if lock.is_none() {
            let _ = self.accesses.send(Access::LockRefused);
        }
        Ok(lock)
    }
}

/// Gives every process the checkpoint in `dir`, and returns what they do to it.
fn watch_checkpoint(jobs: &[TestJob], dir: &Path) -> crossbeam_channel::Receiver<Access> {
    let (sender, accesses) = crossbeam_channel::unbounded();
    let storage = Arc::new(WatchedStorage { dir: DirStorage::new(dir), accesses: sender });
    for job in jobs {
        job.checkpoint_to(storage.clone()).unwrap();
    }
    accesses
}

fn capture_total(job: &TestJob) -> microbeat::testing::Captured<(u8, u64)> {
    job.capture(&running_totals(&job.rate_stream(10).map(|_| 0)))
}

#[test]
fn a_second_cluster_is_refused_and_leaves_the_live_checkpoint_alone() {
    let dir = tempfile::tempdir().unwrap();
    let live = resumed(conf(1), 0, dir.path());
    let totals = capture_total(&live);
    live.advance(1).unwrap();
    let being_written = [".partial-live", "shared-probe-1"].map(|name| dir.path().join(name));
    for path in &being_written {
        std::fs::write(path, "").unwrap();
    }

    let second = cluster(2);
    let accesses = watch_checkpoint(&second, dir.path());
    build_all(&second, capture_total);
    let errors = start_errors(&second);
    assert!(
        matches!(errors[0].checkpoint_error(), Some(CheckpointError::InUse { .. })),
        "{errors:?}"
    );
    assert_says(&errors[1], &[&errors[0].to_string()]);
    for access in accesses.try_iter() {
        assert_eq!(access, Access::LockRefused);
    }
    assert!(being_written.iter().all(|path| path.exists()));

    live.advance(1).unwrap();
    assert_eq!(totals.take_records(), [[(0, 10)], [(0, 20)]]);
}

#[test]
fn a_second_cluster_can_wait_for_the_checkpoint_beyond_its_join_timeout() {
    let dir = tempfile::tempdir().unwrap();
    let live = resumed(conf(1), 0, dir.path());
    capture_total(&live);
    live.advance(1).unwrap();

    let timeout = 2 * SECOND;
    let standby = cluster_with(2, |conf, _| {
        conf.wait_for_checkpoint(HOUR).join_timeout(timeout).failure_timeout(timeout)
    });
    let accesses = watch_checkpoint(&standby, dir.path());
    let totals = build_all(&standby, capture_total);
    standby[0].clock().advance(SECOND);
    std::thread::scope(|scope| {
        scope.spawn(|| start_all(&standby));
        // The join timeout follows real time, so that has to pass.
        let began = Instant::now();
        while began.elapsed() < timeout + SECOND {
            assert_eq!(accesses.recv_timeout(60 * SECOND), Ok(Access::LockRefused));
        }
        live.stop_now().unwrap();
    });
    standby[0].advance(1).unwrap();
    assert_eq!(totals.take_records(), [[(0, 20)]]);
}

#[test]
fn without_a_checkpoint_every_survivor_names_the_lost_process() {
    let jobs = cluster(3);
    build_all(&jobs, |job| job.capture(&job.rate_stream(1)));
    start_all(&jobs);
    jobs[2].stop_now().unwrap();
    for survivor in &jobs[..2] {
        assert_says(survivor.await_termination().unwrap_err(), &["lost process 2"]);
    }
}

#[test]
fn a_panic_in_one_process_is_an_error_in_all() {
    let jobs = cluster(3);
    for (index, job) in jobs.iter().enumerate() {
        job.rate_stream(1)
            .foreach_partition(move |_, _| if index == 1 { panic!("boom") } else { Ok(()) });
    }
    start_all(&jobs);
    jobs[0].advance(1).unwrap_err();
    for job in &jobs {
        assert_says(job.await_termination().unwrap_err(), &["in process 1", "panicked: boom"]);
    }
}

#[test]
fn in_any_process_an_outputs_error_is_retried_and_its_panic_is_not() {
    for (process, panics) in [(0, false), (0, true), (1, false), (1, true)] {
        let jobs = cluster(2);
        let flaky = FailsOnce::new(panics);
        for (index, job) in jobs.iter().enumerate() {
            let flaky = flaky.clone();
            job.rate_stream(1)
                .foreach_partition(
                    move |_, _| if index == process { flaky.attempt() } else { Ok(()) },
                )
                .retry_for(HOUR);
        }
        start_all(&jobs);
        flaky.assert_only_an_error_was_retried(jobs[0].advance(1));
    }
}

#[test]
fn process_0_alone_loads_a_table_and_all_see_its_version_also_in_a_replay() {
    let dir = tempfile::tempdir().unwrap();
    // Returns the version that each of the four workers saw in each batch.
    let run = |first_version: u64, now: i64, crashes_at: Time| {
        let peers = addresses(2);
        let jobs = [0, 1].map(|index| resumed(member(&peers, index).workers(2), now, dir.path()));
        let mut outputs = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            let mut versions = first_version..;
            let table = LookupTable::reloading(SECOND, move || {
                assert_eq!(index, 0, "another process has loaded the table");
                Ok([((), versions.next().unwrap())])
            });
            let on_each_worker = job.rate_stream(1).glom().map(|_| ((), ()));
            let versions = on_each_worker.lookup(&table).filter_map(|(_, ((), row))| row);
            outputs.push(job.capture(&versions));
            versions.foreach_batch(move |batch, _| {
                if batch.time == crashes_at { Err("crash".into()) } else { Ok(()) }
            });
        }
        start_all(&jobs);
        assert_says(jobs[0].advance(2).unwrap_err(), &["crash"]);
        outputs[0].take_records()
    };
    assert_eq!(run(1, 0, Time::from_millis(2000)), [[1; 4], [2; 4]]);
    assert_eq!(run(100, 2, Time::from_millis(4000)), [[2; 4], [100; 4], [101; 4]]);
}

#[test]
fn a_busy_process_is_not_taken_for_a_lost_one() {
    let timeout = SECOND;
    // Here the passing of real time is what is tested.
    let be_busy = move |_, _| {
        std::thread::sleep(2 * timeout);
        Ok(())
    };
    let jobs = cluster_with(2, |conf, _| conf.failure_timeout(timeout));
    build_all(&jobs, |job| job.rate_stream(1).foreach_partition(be_busy));
    start_all(&jobs);
    jobs[0].advance(1).unwrap();
    jobs[0].stop_now().unwrap();
    jobs[1].await_termination().unwrap();
}

#[test]
fn with_a_checkpoint_the_others_wait_and_the_job_can_later_shrink_to_one() {
    let dir = tempfile::tempdir().unwrap();
    let peers = addresses(3);
    let build = |job: &TestJob| job.capture(&running_totals(&job.rate_stream(30).map(|n| n % 3)));
    let totals = |total| vec![(0, total), (1, total), (2, total)];
    let mut jobs = [0, 1, 2].map(|index| resumed(member(&peers, index), 0, dir.path()));
    let output = build_all(&jobs, build);
    start_all(&jobs);
    jobs[0].advance(1).unwrap();

    let events = events(&jobs[0]);
    jobs[1].stop_now().unwrap();
    jobs[1] = resumed(member(&peers, 1), 1, dir.path());
    build(&jobs[1]);
    jobs[1].start().unwrap();
    assert!(events.iter().any(|event| matches!(event, Event::StreamingStarted { .. })));
    jobs[0].advance(1).unwrap();
    jobs[0].stop_now().unwrap();
    await_all(&jobs);
    assert_eq!(output.take_records(), [totals(10), totals(20)]);

    let alone = resumed(conf(2), 2, dir.path());
    let output = build(&alone);
    alone.advance(1).unwrap();
    assert_eq!(output.take_records(), [totals(30)]);
}

#[test]
fn a_stop_while_waiting_outputs_what_was_accepted_and_discards_nothing_again() {
    let dir = tempfile::tempdir().unwrap();
    let jobs = cluster_with(2, |conf, _| conf.discard_state("map_with_state"));
    let (sender, totals) = build_all(&jobs, |job| {
        job.checkpoint(dir.path()).unwrap();
        let (sender, keys) = job.channel_stream();
        (sender, job.capture(&running_totals(&keys)))
    });
    start_all(&jobs);
    sender.send('a').unwrap();
    jobs[0].advance(1).unwrap();
    jobs[1].stop_now().unwrap();
    sender.send('a').unwrap();
    jobs[0].stop_gracefully().unwrap();
    assert_eq!(totals.take_records().concat(), [('a', 1), ('a', 2)]);
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn event_time_equals_its_model_in_a_cluster(
        mut batches in histories(),
        size in 1..7_u32,
        slide in 1..5_u32,
    ) {
        let expected = model(&batches.concat(), size, slide);
        batches.push(vec![CLOSER]);
        let jobs = cluster(2);
        let output = build_all(&jobs, |job| {
            job.capture(&all_operators(&job.queue_stream(batches.clone()), size, slide))
        });
        start_all(&jobs);
        jobs[0].advance(batches.len()).unwrap();
        let mut rows = output.take_records().concat();
        rows.sort();
        prop_assert_eq!(rows, expected);
    }
}
