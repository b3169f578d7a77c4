//! State comes back after a restart, on any number of workers.

use microbeat_dstream::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::driver::Stored;
use crate::pipelines::{STATEFUL, distinct_spelling, input, rows};
use crate::rig::Rig;
use crate::{SECOND, assert_says, seeded, sorted};

type Pair = (char, u64);

#[test]
fn every_stateful_operator_restores_rescales_and_replays() {
    for (operator, step) in STATEFUL {
        let pipeline = move |pairs| rows(&step(&pairs, "state"));
        let mut undisturbed = Rig::new(1, pipeline);
        let mut restarted = Rig::new(3, pipeline);
        let mut replayed = Rig::new(2, pipeline);
        let mut records = 0;
        for (n, batch) in input(distinct_spelling).into_iter().enumerate() {
            let expected = sorted(undisturbed.batch(batch.clone()));
            records += expected.len();
            assert_eq!(sorted(restarted.batch(batch.clone())), expected, "{operator}, batch {n}");
            restarted.restart(1 + n * 2 % 5);
            assert_eq!(sorted(replayed.uncommitted_batch(batch)), expected, "{operator}");
            replayed.restart(1 + n * 3 % 4);
            assert_eq!(sorted(replayed.replay()), expected, "{operator}, replay of batch {n}");
        }
        assert!(records > 0, "{operator} had no output");
    }
}

fn sum(key: &char, value: Option<u64>, state: &mut State<u64>) -> Option<Pair> {
    *state.get_or_default() += value.unwrap_or(0);
    Some((*key, *state.get()?))
}

fn count(key: &char, _: Option<u64>, state: &mut State<u64>) -> Option<Pair> {
    *state.get_or_default() += 1;
    Some((*key, *state.get()?))
}

/// All operators in one expansion have the same file and line.
macro_rules! sums_and_counts {
    ($pairs:expr $(, $sums:expr, $counts:expr)?) => {{
        let sums = $pairs.map_with_state(sum)$(.named($sums))?;
        let counts = $pairs.map_with_state(count)$(.named($counts))?;
        sums.union(&counts).named("both")
    }};
}

fn refusal(pipeline: fn(DStream<Pair>) -> DStream<Pair>) -> RunError {
    Rig::resume(Stored::default(), 1, pipeline).err().expect("the graph is refused")
}

#[test]
fn states_that_one_macro_builds_are_kept_apart() {
    let mut rig = Rig::new(1, |pairs: DStream<Pair>| sums_and_counts!(pairs, "sums", "counts"));
    assert_eq!(rig.batch(vec![('a', 100)]), [('a', 100), ('a', 1)]);
    rig.restart(2);
    assert_eq!(rig.batch(vec![('a', 100)]), [('a', 200), ('a', 2)]);
}

#[test]
fn states_without_names_of_their_own_are_refused() {
    assert_says(refusal(|pairs| sums_and_counts!(pairs)), &["could be confused"]);
    assert_says(refusal(|pairs| sums_and_counts!(pairs, "x", "x")), &["under the name \"x\""]);
    let in_a_loop = refusal(|mut pairs| {
        for _ in 0..2 {
            pairs = pairs.map_with_state(sum).named("x").into();
        }
        pairs
    });
    assert_says(in_a_loop, &["under the name \"x\""]);
    let of_two_kinds =
        refusal(|pairs| pairs.map_with_state(sum).window(SECOND, SECOND).named("map_with_state"));
    assert_says(of_two_kinds, &["under the name \"map_with_state\""]);
    let like_the_source = refusal(|pairs| pairs.map_with_state(sum).named("queue_stream").into());
    assert_says(like_the_source, &["under the name \"queue_stream\""]);
}

#[test]
fn every_stateful_operator_refuses_a_name_that_is_taken() {
    for (operator, step) in STATEFUL {
        let twice = move |pairs| rows(&step(&pairs, "x").union(&step(&pairs, "x")));
        let error = Rig::resume(Stored::default(), 1, twice).err().expect(operator);
        assert_says(error, &["under the name \"x\""]);
    }
}

#[test]
fn initial_state_is_used_once_even_if_it_was_all_removed() {
    let mut rig = Rig::new(2, |pairs: DStream<Pair>| {
        let remove = |_: &char, _, state: &mut State<u64>| state.remove();
        pairs.map_with_state(remove).initial_state([('a', 5), ('b', 6)]).state_snapshots()
    });
    rig.restart(3);
    assert_eq!(rig.batch(vec![('a', 0)]), [('b', 6)]);
    assert_eq!(rig.batch(vec![('b', 0)]), []);
    rig.restart(1);
    assert_eq!(rig.batch(vec![]), []);
}

fn totals(stored: Stored, workers: usize, timeout: Option<u32>) -> Rig<Pair, Pair> {
    let pipeline = move |pairs: DStream<Pair>| match timeout {
        Some(seconds) => pairs.map_with_state(sum).timeout(seconds * SECOND).into(),
        None => pairs.map_with_state(sum).into(),
    };
    Rig::resume(stored, workers, pipeline).unwrap()
}

#[test]
fn a_new_timeout_counts_from_its_first_batch_across_restarts() {
    let mut rig = totals(Stored::default(), 2, None);
    rig.batch(vec![('a', 1), ('b', 2)]);
    rig.batch_at(10, vec![]);
    let mut rig = totals(rig.stop(), 3, Some(2));
    assert_eq!(rig.batch(vec![]), []);
    assert_eq!(rig.batch(vec![('b', 2)]), [('b', 4)]);
    rig.restart(1);
    assert_eq!(rig.batch(vec![]), []);
    assert_eq!(rig.batch(vec![]), [('a', 1)]);
    assert_eq!(rig.batch(vec![]), [('b', 4)]);
    assert_eq!(rig.stop().size(), 0);
}

#[test]
fn state_outlives_a_timeout_that_was_removed() {
    let mut rig = totals(Stored::default(), 2, Some(2));
    rig.batch(vec![('a', 1), ('b', 2)]);
    let mut rig = totals(rig.stop(), 3, None);
    assert_eq!(rig.batch_at(10, vec![]), []);
    assert_eq!(rig.batch(vec![('a', 1)]), [('a', 2)]);

    // When the timeout returns, `b` has been idle all along and `a` has not.
    let mut rig = totals(rig.stop(), 1, Some(2));
    assert_eq!(rig.batch(vec![]), [('b', 2)]);
    assert_eq!(rig.batch(vec![('a', 1)]), [('a', 3)]);
}

#[test]
fn what_has_left_a_window_or_timed_out_leaves_the_checkpoint_after_rescaling() {
    let expiring = ["timeout", "window", "reduce_by_key_and_window", "count_by_value_and_window"];
    for (operator, step) in STATEFUL {
        if !expiring.contains(&operator) {
            continue;
        }
        let mut rig = Rig::new(5, move |pairs| rows(&step(&pairs, "state")));
        for (n, batch) in input(distinct_spelling).into_iter().enumerate() {
            rig.batch(batch);
            rig.restart(5 - n % 4);
        }
        rig.batch_at(20, vec![]);
        assert_eq!(rig.stop().size(), 0, "{operator}");
    }
}

#[test]
fn the_changes_of_join_within_follow_the_batch_and_not_the_records_held() {
    let mut rig = Rig::new(2, |numbers: DStream<u64>| {
        let times = numbers.event_time(|n| Time::from_millis(*n as i64 * 10), SECOND);
        let left = times.map(|n| (n % 10, n));
        let right = left.filter(|(_, n)| *n == 0);
        left.join_within(&right, 3600 * SECOND).count()
    });
    let mut sizes = Vec::new();
    for batch in 0..50 {
        assert_eq!(rig.batch((batch * 100..batch * 100 + 100).collect()), [10]);
        sizes.push(rig.changed_bytes);
        if batch == 25 {
            rig.restart(3);
        }
    }
    assert!(sizes.iter().all(|&size| size > 0 && size < sizes[5] * 3 / 2), "{sizes:?}");
}

/// How far the time moves, the batch's records, and the workers to restart on after it, if any.
type WindowStep = (usize, Vec<Pair>, Option<usize>);

fn window_steps() -> impl Strategy<Value = Vec<WindowStep>> {
    let advance = prop_oneof![4 => Just(1), 1 => 2..9_usize];
    let records = vec((prop::char::range('a', 'e'), 0..100_u64), 0..5);
    vec((advance, records, prop::option::weighted(0.3, 1..5_usize)), 16)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_reducing_window_with_a_long_slide_is_exact_across_restarts_and_jumps(
        steps in window_steps(),
        length in 1..10_usize,
        slide in 2..5_usize,
        has_inverse: bool,
    ) {
        let mut rig = Rig::new(2, move |pairs: DStream<Pair>| {
            let length = SECOND * length as u32;
            let slide = SECOND * slide as u32;
            if has_inverse {
                pairs.reduce_by_key_and_window_with_inverse(|a, b| a + b, |a, b| a - b, length, slide)
            } else {
                pairs.reduce_by_key_and_window(|a, b| a + b, length, slide)
            }
        });
        let mut now = 0;
        let mut history = Vec::new();
        for (advance, records, restart) in steps {
            now += advance;
            history.extend(records.iter().map(|&pair| (now, pair)));
            let mut expected = std::collections::BTreeMap::new();
            for &(time, (key, value)) in &history {
                if now % slide == 0 && time + length > now {
                    *expected.entry(key).or_insert(0) += value;
                }
            }
            prop_assert_eq!(sorted(rig.batch_at(now, records)), Vec::from_iter(expected), "at {}", now);
            if let Some(workers) = restart {
                rig.restart(workers);
            }
        }
    }
}
