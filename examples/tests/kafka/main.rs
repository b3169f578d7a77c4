//! Whole jobs against Apache Kafka itself. Run with `cargo xtask kafka-test`.
//!
//! `microbeat-kafka` tests the source and the sink alone.

#[path = "../../../context/connectors/kafka/tests/kafka/broker.rs"]
mod broker;
mod event_time;
mod kills;
#[path = "../event_time/program.rs"]
mod program;
mod released;
#[path = "../event_time/shop.rs"]
mod shop;
mod sink;
mod source;

use microbeat::prelude::*;
use microbeat::testing::TestJob;

const SECOND: Duration = Duration::from_secs(1);

/// A job whose clock starts `now` seconds after the epoch.
fn job(workers: usize, now: i64, checkpoint: Option<&tempfile::TempDir>) -> TestJob {
    let conf = StreamingConf::new().workers(workers);
    let job = TestJob::starting_at(conf, SECOND, Time::from_millis(now * 1000)).unwrap();
    if let Some(dir) = checkpoint {
        job.checkpoint(dir.path()).unwrap();
    }
    job
}

fn copy_of(checkpoint: &std::path::Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in checkpoint.read_dir().unwrap() {
        let entry = entry.unwrap();
        std::fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

#[track_caller]
fn assert_says(error: impl ToString, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}
