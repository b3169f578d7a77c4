//! The crate alone, with batches closed by hand.

mod codec;
mod graph;
mod model;
mod operators;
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

/// Each batch of the pipeline's output in the order that it came, and the last batch's reports.
fn run<T: Storable, U: Storable>(
    workers: usize,
    input: Vec<Vec<T>>,
    pipeline: impl FnOnce(DStream<T>) -> DStream<U>,
) -> (Vec<Vec<U>>, Vec<StageReport>) {
    let (graph, batches, (send, output)) =
        (DStreamGraph::new(SECOND), input.len(), std::sync::mpsc::channel());
    pipeline(graph.input(BatchQueue::from(input)))
        .foreach_batch(move |_, records| send.send(records).map_err(|_| "closed".into()));
    let mut engine =
        Engine::start(&graph.freeze().unwrap(), Settings::new(workers), Time::EPOCH).unwrap();
    let reports = (1..=batches).fold(Vec::new(), |_, n| engine.run_batch(second(n)).unwrap());
    (output.try_iter().collect(), reports)
}
