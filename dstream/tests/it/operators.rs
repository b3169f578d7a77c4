//! What the conformance cases and the model leave out.

use microbeat_dstream::*;

use crate::{SECOND, run, second};

#[test]
fn glom_and_repartition_go_by_worker() {
    let (output, _) = run(3, vec![(0..12).collect::<Vec<u8>>()], |n| {
        n.repartition(2).glom().map(|share| share.len())
    });
    assert_eq!(output, [[6, 6, 0]]);
}

#[test]
fn top_k_is_in_order_on_any_number_of_workers() {
    let input: Vec<(u32, u32)> = (0..5000).map(|n| (n, n * 7919 % 1000)).collect();
    let mut expected = input.clone();
    expected.sort_by_key(|&(n, score)| (std::cmp::Reverse(score), n));
    for (workers, k) in [(1, 7), (3, 7), (2, 0), (2, 9000)] {
        assert_eq!(
            run(workers, vec![input.clone()], |pairs| pairs.top_k(k, |pair| pair.1)).0,
            [&expected[..k.min(5000)]]
        );
    }
}

#[test]
fn distinct_keeps_one_of_each_through_growth_and_shrinking() {
    let mut input = vec![(0..30_000).map(|n| n % 20_000).collect::<Vec<u32>>()];
    input.extend(vec![vec![5, 5, 6]; 12]);
    let (output, _) = run(2, input, |n| n.distinct().count());
    assert_eq!(output.concat(), [vec![20_000], vec![2; 12]].concat());
}

#[test]
fn windows_and_timeouts_free_what_has_left() {
    let input: Vec<Vec<(u32, u32)>> = (0..50)
        .map(|n| (0..if n == 5 { 5000 } else { 10 }).map(|k| (n * 10_000 + k, 1)).collect())
        .collect();
    let held =
        |reports: Vec<StageReport>| reports.iter().map(|report| report.state_size).sum::<u64>();
    let (output, reports) = run(2, input.clone(), |pairs| {
        pairs.reduce_by_key_and_window(|a, b| a + b, 3 * SECOND, SECOND).count()
    });
    assert_eq!((&output.concat()[7..10], held(reports)), (&[5020, 30, 30][..], 30));
    assert_eq!(held(run(2, input.clone(), |pairs| pairs.window(3 * SECOND, SECOND)).1), 30);
    let remember = |_: &u32, _, state: &mut State<u8>| Some(*state.get_or_default());
    assert_eq!(
        held(run(2, input, |pairs| pairs.map_with_state(remember).timeout(2 * SECOND).into()).1),
        30
    );
}

#[test]
fn a_lookup_table_is_swapped_between_batches_and_survives_a_failed_reload() {
    let mut versions = [Ok(1), Err("the database is away"), Ok(3)].into_iter();
    let table = LookupTable::reloading(2 * SECOND, move || Ok([((), versions.next().unwrap()?)]));
    let graph = DStreamGraph::new(SECOND);
    let (send, seen) = std::sync::mpsc::channel();
    let versions = graph
        .input(BatchQueue::from(vec![vec![((), ()); 4]; 5]))
        .lookup(&table)
        .filter_map(|(_, (_, version))| version);
    versions.distinct().foreach_batch(move |_, batch| Ok(send.send(batch)?));
    let mut engine =
        Engine::start(&graph.freeze().unwrap(), Settings::new(2), Time::EPOCH).unwrap();
    for n in 1..=5 {
        engine.run_batch(second(n)).unwrap();
    }
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [[1], [1], [1], [1], [3]]);
    assert_eq!(engine.next_notice().map(|notice| notice.kind), Some(NoticeKind::ReloadFailed));
    assert_eq!(engine.next_notice(), None);
}

#[test]
fn each_worker_keeps_one_connection_across_batches() {
    let graph = DStreamGraph::new(SECOND);
    let (send, calls) = std::sync::mpsc::channel();
    graph.input(BatchQueue::from(vec![vec![1, 2], vec![]])).foreach_partition_with(
        |worker| Ok((worker, std::rc::Rc::new(std::cell::Cell::new(0)))),
        move |(worker, uses), _, records| {
            Ok(send.send((*worker, uses.replace(uses.get() + 1), records))?)
        },
    );
    let mut engine =
        Engine::start(&graph.freeze().unwrap(), Settings::new(2), Time::EPOCH).unwrap();
    for n in 1..=2 {
        engine.run_batch(second(n)).unwrap();
    }
    let mut calls: Vec<_> = calls.try_iter().collect();
    calls.sort();
    assert_eq!(calls, [(0, 0, vec![1]), (0, 1, vec![]), (1, 0, vec![2]), (1, 1, vec![])]);
}
