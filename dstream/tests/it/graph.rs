use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microbeat_dstream::*;

use crate::{SECOND, run, second};

fn refusal(build: impl FnOnce(DStream<u8>) -> DStream<u8>) -> String {
    let graph = DStreamGraph::new(SECOND);
    build(graph.input(BatchQueue::new())).print();
    graph.freeze().and_then(|graph| graph.plan().state_signatures()).unwrap_err().to_string()
}

#[test]
fn faults_name_the_durations_and_the_users_line() {
    let line = line!() + 1;
    let message = refusal(|n| n.reduce_by_window(u8::max, SECOND * 3 / 2, SECOND));
    assert!(
        message.starts_with("reduce_by_window at ") && message.contains("graph.rs:"),
        "{message}"
    );
    assert!(
        message.contains(&format!(
            ":{line}: the window of 1.5s must be a positive multiple of its parent's slide of 1s"
        )),
        "{message}"
    );
    assert!(refusal(|n| n.window(SECOND, Default::default())).contains("the slide of 0ns"));
    assert!(refusal(|n| n.union(&n.window(2 * SECOND, 2 * SECOND))).contains("have 1s and 2s"));
}

#[test]
fn options_in_the_wrong_place_are_refused() {
    assert!(refusal(|n| n.map(|n| n).max_rate(5)).contains("directly on a source"));
    assert!(
        refusal(|n| n.map(|n| n).on_bad_record(OnBadRecord::Skip)).contains("directly on a source")
    );
    assert!(refusal(|n| n.repartition(0)).contains("at least one"));
    assert!(
        refusal(|n| n.union(&DStreamGraph::new(SECOND).input(BatchQueue::new())))
            .contains("different contexts")
    );
    let dropped_dead_letters = refusal(|n| {
        drop(n.bad_records());
        n
    });
    assert!(dropped_dead_letters.contains("reach no output"));
}

#[test]
fn state_that_could_be_confused_needs_names() {
    let window = |n: DStream<u8>| n.window(SECOND, SECOND);
    assert!(refusal(|n| window(window(n))).contains("could be confused"));
    assert!(refusal(|n| window(window(n).named("first"))).contains("could be confused"));
    assert!(
        refusal(|n| window(window(n).named("same")).named("same"))
            .contains("under the name \"same\"")
    );
}

#[test]
fn a_branch_is_computed_once_and_a_dead_end_never() {
    let calls = Arc::new(AtomicU64::new(0));
    let counted = calls.clone();
    let (output, _) = run(2, vec![vec![1, 2, 3]], |n| {
        let _dead_end = n.inspect(|_| panic!("it reaches no output"));
        let shared = n.inspect(move |_| _ = counted.fetch_add(1, Ordering::Relaxed));
        shared.union_all([&shared.map(|n| n * 10), &shared.filter(|&n| n == 2)])
    });
    assert_eq!((output, calls.load(Ordering::Relaxed)), (vec![vec![1, 2, 3, 10, 20, 30, 2]], 3));
}

#[test]
fn a_panic_on_any_worker_names_its_operator() {
    for victim in 0..3 {
        let graph = DStreamGraph::new(SECOND);
        let checked = graph
            .input(BatchQueue::from(vec![vec![0, 1, 2]]))
            .inspect(move |&n| assert!(n != victim, "boom"));
        checked.named("check").count_by_value().print();
        let mut engine =
            Engine::start(&graph.freeze().unwrap(), Settings::new(3), Time::EPOCH).unwrap();
        let message = engine.run_batch(second(1)).unwrap_err().to_string();
        assert!(
            message.starts_with("inspect \"check\" at ") && message.ends_with("panicked: boom"),
            "{message}"
        );
    }
}
