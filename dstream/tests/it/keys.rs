//! Keys whose equality is not that of their encodings.

use microbeat_dstream::*;

use crate::pipelines::*;
use crate::rig::Rig;
use crate::{SECOND, assert_says, sorted};

fn in_mixed_case(spelling: String, occurrence: u64) -> String {
    if occurrence % 3 == 1 { spelling.to_ascii_uppercase() } else { spelling }
}

/// Runs each operator on keys of one spelling, and on keys of two with a restart after each batch.
fn assert_spelling_does_not_matter(
    spell: fn(u64, u64) -> String,
    finish: fn(&DStream<Pair>) -> DStream<Row>,
) {
    for (operator, step) in [&STATEFUL[..], &STATELESS].concat() {
        // It settles ties by the encoding.
        if operator == "top_k_by" {
            continue;
        }
        let pipeline = move |pairs| finish(&step(&pairs, "state"));
        let mut plain = Rig::new(1, pipeline);
        let mut mixed = Rig::new(2, pipeline);
        let mixed_input = input(|key, n| in_mixed_case(spell(key, n), n));
        for (n, (batch, mixed_batch)) in input(spell).into_iter().zip(mixed_input).enumerate() {
            let expected = sorted(plain.batch(batch));
            assert_eq!(sorted(mixed.batch(mixed_batch)), expected, "{operator}, batch {n}");
            if n % 3 != 0 {
                mixed.restart(1 + n % 4);
            }
        }
    }
}

#[test]
fn equal_keys_that_encode_differently_share_their_state() {
    assert_spelling_does_not_matter(colliding_spelling, rows);
}

#[test]
fn equal_keys_that_encode_differently_have_one_place_in_the_order() {
    assert_spelling_does_not_matter(distinct_spelling, in_sequence);
}

#[test]
fn a_key_that_is_removed_in_another_spelling_stays_removed() {
    let mut rig = Rig::new(2, |pairs: DStream<Pair>| {
        let set_or_remove = |_: &Word, value, state: &mut State<u64>| match value? {
            0 => state.remove(),
            value => Some(std::mem::replace(state.get_or_default(), value)),
        };
        rows(&pairs.map_with_state(set_or_remove).state_snapshots())
    });
    let pair = |key: &str, value| (Word(key.into()), value);
    rig.batch(vec![pair("a", 1), pair("b", 1)]);
    rig.batch(vec![pair("A", 0), pair("B", 0), pair("B", 2)]);
    rig.restart(3);
    assert_eq!(rig.batch(vec![]), [("b".into(), 2)]);
    rig.batch(vec![pair("b", 0)]);
    assert_eq!(rig.stop().size(), 0);
}

/// Keeps state with `old` for the keys `a` and `A`, and resumes it with `new`, which ignores case.
fn after_keys_became_equal(
    workers: usize,
    old: fn(DStream<Row>) -> DStream<Row>,
    new: fn(DStream<Pair>) -> DStream<Pair>,
) -> Result<Vec<Row>, RunError> {
    let mut rig = Rig::new(2, old);
    rig.batch(vec![("a".into(), 1), ("A".into(), 2)]);
    Rig::resume(rig.stop(), workers, move |pairs| rows(&new(pairs)))?.try_batch(vec![])
}

fn with_state<K: Key>(pairs: DStream<(K, u64)>) -> DStream<(K, u64)> {
    let keep = |_: &K, value, state: &mut State<u64>| {
        state.update(value?);
        None::<()>
    };
    pairs.map_with_state(keep).named("totals").state_snapshots()
}

fn with_updated_state<K: Key>(pairs: DStream<(K, u64)>) -> DStream<(K, u64)> {
    pairs
        .update_state_by_key(|_, values, state| values.last().copied().or(state))
        .named("totals")
        .into()
}

fn with_window<K: Key>(pairs: DStream<(K, u64)>) -> DStream<(K, u64)> {
    pairs.reduce_by_key_and_window(|a, b| a + b, 3 * SECOND, SECOND)
}

#[test]
fn stored_keys_that_have_become_equal_are_refused() {
    for workers in [1, 3] {
        let outcomes = [
            after_keys_became_equal(workers, with_state, with_state),
            after_keys_became_equal(workers, with_updated_state, with_updated_state),
        ];
        for outcome in outcomes {
            assert_says(outcome.unwrap_err(), &["\"totals\"", "are now equal"]);
        }
    }
}

#[test]
fn a_reducing_window_reduces_stored_keys_that_have_become_equal() {
    assert_eq!(after_keys_became_equal(3, with_window, with_window).unwrap(), [("a".into(), 3)]);
}

#[test]
fn equal_keys_that_encode_differently_keep_their_order_among_colliding_keys() {
    let mut rig = Rig::new(1, |pairs: DStream<Pair>| {
        let latest = pairs.map_with_state(|key, value, state: &mut State<u64>| {
            let earlier = state.remove().unwrap_or(0);
            state.update(value?);
            Some((key.clone(), earlier * 10 + value?))
        });
        in_sequence(&latest.named("latest").filter(|(key, _)| *key == Word("kka".into())))
    });
    let batch = [("kka", 1), ("KKA", 2), ("kkb", 3)].map(|(key, value)| (Word(key.into()), value));
    assert_eq!(rig.batch(batch.to_vec()), [("kka".into(), 1), ("kka".into(), chain(1, 12))]);
}
