//! Whole jobs through the public API.

mod channels;
#[cfg(feature = "cluster")]
mod cluster;
mod damage;
#[cfg(feature = "ui")]
mod dashboard;
mod event_time;
mod event_time_files;
mod file_model;
mod files;
mod lifecycle;
mod new_code;
mod overload;
mod own_files;
mod random_pipelines;
mod recovery;
mod released_sources;
mod released_state;
mod saving;
mod simulation;
mod sockets;
mod storage;

use std::collections::BTreeMap;
use std::path::Path;

use crossbeam_channel::Receiver;
use microbeat::prelude::*;
use microbeat::testing::TestJob;
use proptest::test_runner::{Config, RngSeed};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn conf(workers: usize) -> StreamingConf {
    StreamingConf::new().workers(workers)
}

fn job(workers: usize) -> TestJob {
    TestJob::new(conf(workers), SECOND).unwrap()
}

/// A job with a checkpoint, whose clock starts `now` seconds after the epoch.
fn resumed(conf: StreamingConf, now: i64, checkpoint: &Path) -> TestJob {
    let job = TestJob::starting_at(conf, SECOND, Time::from_millis(now * 1000)).unwrap();
    job.checkpoint(checkpoint).unwrap();
    job
}

/// Starts the job, runs so many batches, and stops it at once.
fn run_batches(job: &TestJob, batches: usize) -> Result<(), microbeat::Error> {
    job.start()?;
    job.advance(batches)?;
    job.stop_now()
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn events(ssc: &StreamingContext) -> Receiver<Event> {
    let (send, events) = crossbeam_channel::unbounded();
    ssc.on_event(move |event| drop(send.send(event.clone())));
    events
}

/// The messages of the notices so far.
fn notices(events: &Receiver<Event>) -> String {
    let mut messages = String::new();
    for event in events.try_iter() {
        if let Event::Notice(notice) = event {
            messages += &notice.message;
            messages.push('\n');
        }
    }
    messages
}

#[track_caller]
fn assert_says(error: impl ToString, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}

fn names(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> = std::fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn contents(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for name in names(dir) {
        let content = std::fs::read(dir.join(&name)).unwrap();
        files.insert(name, content);
    }
    files
}

/// Each saved batch in `dir`, with its sorted lines.
fn saved(dir: &Path) -> Vec<(String, Vec<String>)> {
    let batch = |name: String| {
        let parts = names(&dir.join(&name))
            .into_iter()
            .map(|part| std::fs::read_to_string(dir.join(&name).join(part)).unwrap());
        let mut lines: Vec<_> = parts.collect::<String>().lines().map(String::from).collect();
        lines.sort();
        (name, lines)
    };
    names(dir).into_iter().filter(|name| !name.starts_with('.')).map(batch).collect()
}

fn running_totals<K: microbeat::Key>(keys: &DStream<K>) -> DStream<(K, u64)> {
    let totals = keys.count_by_value().map_with_state(|key, count, total: &mut State<u64>| {
        *total.get_or_default() += count?;
        Some((key.clone(), *total.get()?))
    });
    totals.into()
}
