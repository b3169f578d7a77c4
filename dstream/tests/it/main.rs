//! The crate alone, with batches closed by hand.

mod codec;
mod driver;
mod event_time;
mod graph;
mod keys;
mod lookup;
mod model;
mod operators;
mod order;
mod pipelines;
mod read_back;
mod restore;
mod rig;
mod sinks;
mod storage;
mod text;

use std::time::Duration;

use microbeat_dstream::*;
use proptest::test_runner::{Config, RngSeed};

const SECOND: Duration = Duration::from_secs(1);

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn second(n: usize) -> Time {
    Time::from_millis(1000 * n as i64)
}

fn sorted<T: Ord>(mut records: Vec<T>) -> Vec<T> {
    records.sort();
    records
}

#[track_caller]
fn assert_says(error: impl ToString, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}

/// Each batch of the pipeline's output in the order that it came, and the last batch's reports.
fn run<T: Storable, U: Storable>(
    workers: usize,
    input: Vec<Vec<T>>,
    pipeline: impl FnOnce(DStream<T>) -> DStream<U>,
) -> (Vec<Vec<U>>, Vec<StageReport>) {
    let graph = DStreamGraph::new(SECOND);
    let batches = input.len();
    let (send, output) = std::sync::mpsc::channel();
    pipeline(graph.input(BatchQueue::from(input)))
        .foreach_batch(move |_, records| send.send(records).map_err(|_| "closed".into()));
    let mut engine =
        Engine::start(&graph.freeze().unwrap(), Settings::new(workers), Time::EPOCH).unwrap();
    let mut reports = Vec::new();
    for n in 1..=batches {
        reports = engine.run_batch(second(n)).unwrap();
    }
    (output.try_iter().collect(), reports)
}
