// Included by the examples in the docs; not a module.
use microbeat_dstream::*;

#[allow(dead_code)]
fn secs(n: u64) -> std::time::Duration {
    std::time::Duration::from_secs(n)
}

fn run<T: Storable, U: Storable + Ord>(
    input: Vec<Vec<T>>,
    pipeline: impl FnOnce(DStream<T>) -> DStream<U>,
) -> Vec<Vec<U>> {
    let graph = DStreamGraph::new(secs(1));
    let batches = input.len() as i64;
    let (send, output) = std::sync::mpsc::channel();
    pipeline(graph.input(BatchQueue::from(input))).foreach_batch(move |_, mut records| {
        records.sort();
        Ok(send.send(records).unwrap())
    });
    let mut engine = Engine::start(&graph.freeze().unwrap(), Settings::new(2), Time::EPOCH).unwrap();
    for second in 1..=batches {
        engine.run_batch(Time::from_millis(second * 1000)).unwrap();
    }
    output.try_iter().collect()
}
