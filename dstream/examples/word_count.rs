//! Word count with no clock: the program itself says when each batch closes.

use microbeat_dstream::{BatchQueue, BoxError, DStreamGraph, Engine, Settings, Text, Time};

fn main() -> Result<(), BoxError> {
    let graph = DStreamGraph::new(std::time::Duration::from_secs(1));
    let lines = BatchQueue::from(vec![
        vec![Text::from("to be or not to be")],
        vec![Text::from("be quick")],
    ]);
    graph.input(lines).flat_map(|line| line.words()).count_by_value().print();

    let mut engine = Engine::start(&graph.freeze()?, Settings::new(2), Time::EPOCH)?;
    for second in 1..=2 {
        engine.run_batch(Time::from_millis(second * 1000))?;
    }
    Ok(())
}
