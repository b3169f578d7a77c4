//! Random pipelines against a plain sequential model.

use std::collections::BTreeMap;

use microbeat_dstream::{DStream, State};
use proptest::{collection::vec, prelude::*};

use crate::{SECOND, run};

type Pair = (u8, u64);
type Batches = Vec<Vec<Pair>>;

/// Each keeps a key's records in a fixed order, so that the answer is the same to the last record.
#[derive(Clone, Copy, Debug)]
enum Step {
    Double,
    Filter,
    Repartition(usize),
    WithOwnOdd,
    Sum,
    Group,
    JoinSums,
    Window(u32),
    WindowMax(u32),
    WindowSum { length: u32, has_inverse: bool },
    Chain,
    ChainAll,
}

/// Depends on the order of its calls.
fn chain(so_far: u64, value: u64) -> u64 {
    (so_far * 31 + value) % 10_007
}

fn build(step: Step, pairs: DStream<Pair>) -> DStream<Pair> {
    let add = |a, b| a + b;
    match step {
        Step::Double => pairs.flat_map_values(|v| [v, v + 1]),
        Step::Filter => pairs.filter(|(_, v)| v % 3 != 0),
        Step::Repartition(n) => pairs.repartition(n),
        Step::WithOwnOdd => pairs.union(&pairs.filter(|(_, v)| v % 2 == 1)),
        Step::Sum => pairs.reduce_by_key(add),
        Step::Group => pairs.group_by_key().map_values(|values| values.into_iter().fold(1, chain)),
        Step::JoinSums => {
            pairs.join(&pairs.reduce_by_key(add)).map_values(|(v, sum)| chain(v, sum))
        }
        Step::Window(n) => pairs.window(SECOND * n, SECOND),
        Step::WindowMax(n) => pairs.reduce_by_key_and_window(u64::max, SECOND * n, SECOND),
        Step::WindowSum { length, has_inverse: false } => {
            pairs.reduce_by_key_and_window(add, SECOND * length, SECOND)
        }
        Step::WindowSum { length, .. } => {
            pairs.reduce_by_key_and_window_with_inverse(add, |a, b| a - b, SECOND * length, SECOND)
        }
        Step::Chain => DStream::from(pairs.map_with_state(|key, value, state: &mut State<u64>| {
            state.update(chain(state.get().copied().unwrap_or(1), value?));
            Some((*key, *state.get()?))
        })),
        Step::ChainAll => pairs
            .update_state_by_key(|_, values, state| {
                Some(values.into_iter().fold(state.unwrap_or(1), chain))
            })
            .into(),
    }
}

fn per_key(batch: &[Pair], reduce: impl Fn(&[u64]) -> u64) -> Vec<Pair> {
    let mut groups = BTreeMap::<u8, Vec<u64>>::new();
    for &(key, value) in batch {
        groups.entry(key).or_default().push(value);
    }
    groups.into_iter().map(|(key, values)| (key, reduce(&values))).collect()
}

fn model(step: Step, batches: Batches) -> Batches {
    let sum = |values: &[u64]| values.iter().sum();
    let chained = |values: &[u64]| values.iter().copied().fold(1, chain);
    let mut state = BTreeMap::new();
    let batch = |(now, batch): (usize, &Vec<Pair>)| {
        let window =
            |length: u32| batches[(now + 1).saturating_sub(length as usize)..=now].concat();
        let pairs = batch.iter().copied();
        match step {
            Step::Double => pairs.flat_map(|(k, v)| [(k, v), (k, v + 1)]).collect(),
            Step::Filter => pairs.filter(|(_, v)| v % 3 != 0).collect(),
            Step::Repartition(_) => batch.clone(),
            Step::WithOwnOdd => pairs.clone().chain(pairs.filter(|(_, v)| v % 2 == 1)).collect(),
            Step::Sum => per_key(batch, sum),
            Step::Group => per_key(batch, chained),
            Step::JoinSums => {
                let sums = BTreeMap::from_iter(per_key(batch, sum));
                pairs.map(|(k, v)| (k, chain(v, sums[&k]))).collect()
            }
            Step::Window(length) => window(length),
            Step::WindowMax(length) => {
                per_key(&window(length), |values| *values.iter().max().unwrap())
            }
            Step::WindowSum { length, .. } => per_key(&window(length), sum),
            Step::Chain => pairs
                .map(|(k, v)| {
                    (k, *state.entry(k).and_modify(|s| *s = chain(*s, v)).or_insert(chain(1, v)))
                })
                .collect(),
            Step::ChainAll => per_key(&window(u32::MAX), chained),
        }
    };
    batches.iter().enumerate().map(batch).collect()
}

fn steps() -> impl Strategy<Value = Step> {
    (0..12_usize, 1..5_u32, any::<bool>()).prop_map(|(index, length, has_inverse)| {
        use Step::*;
        let sized = [
            Repartition(length as usize),
            Window(length),
            WindowMax(length),
            WindowSum { length, has_inverse },
        ];
        [[Double, Filter, WithOwnOdd, Sum], [Group, JoinSums, Chain, ChainAll], sized].concat()
            [index]
    })
}

fn by_key(mut batches: Batches) -> Batches {
    for batch in &mut batches {
        batch.sort_by_key(|(key, _)| *key);
    }
    batches
}

fn inputs(most: usize) -> impl Strategy<Value = Batches> {
    vec(vec((0..6_u8, 0..100_u64), 0..most), 1..10)
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn pipelines_equal_the_model_with_each_key_in_order(input in inputs(12), steps in vec(steps(), 1..6), workers in 1..5_usize) {
        let (output, _) = run(workers, input.clone(), |pairs| steps.iter().fold(pairs, |pairs, &step| build(step, pairs)));
        prop_assert_eq!(by_key(output), by_key(steps.iter().fold(input, |batches, &step| model(step, batches))));
    }

    #[test]
    fn inverse_plain_and_unreduced_windows_agree(input in vec(vec((0..4_u8, 0..100_u64), 0..3), 40), length in 1..9_u32, slide in 1..7_u32) {
        let length = SECOND * length;
        let slide = SECOND * slide;
        let add = |a, b| a + b;
        let expected = by_key(run(1, input.clone(), |pairs| pairs.window(length, slide).reduce_by_key(add)).0);
        let plain = run(2, input.clone(), |pairs| pairs.reduce_by_key_and_window(add, length, slide)).0;
        let inverse = run(1, input, |pairs| pairs.reduce_by_key_and_window_with_inverse(add, |a, b| a - b, length, slide)).0;
        prop_assert_eq!(&by_key(plain), &expected);
        prop_assert_eq!(&by_key(inverse), &expected);
    }
}

#[test]
fn order_holds_across_chunks_splits_and_parcels() {
    let input: Batches = vec![(0..150_000).map(|n| ((n % 7) as u8, n % 1000)).collect()];
    let steps =
        [Step::Repartition(2), Step::Double, Step::Repartition(3), Step::Chain, Step::Group];
    let (output, _) =
        run(3, input.clone(), |pairs| steps.iter().fold(pairs, |pairs, &step| build(step, pairs)));
    assert_eq!(by_key(output), steps.iter().fold(input, |batches, &step| model(step, batches)));
}
