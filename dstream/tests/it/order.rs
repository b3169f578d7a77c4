//! Where order can change a result, it is the same on any number of workers and with any seed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::pipelines::*;
use crate::rig::Rig;
use crate::seeded;

fn all_steps() -> Vec<Step> {
    [&STATEFUL[..], &STATELESS].concat()
}

/// The steps, and then state that depends on the order of all their results.
fn rig(workers: usize, steps: &[Step]) -> Rig<Pair, Row> {
    let steps = steps.to_vec();
    Rig::new(workers, move |mut pairs| {
        for (index, (_, step)) in steps.iter().enumerate() {
            pairs = step(&pairs, &index.to_string());
        }
        in_sequence(&pairs)
    })
}

fn output(workers: usize, steps: &[Step], input: &[Vec<Pair>]) -> Vec<Vec<Row>> {
    let mut rig = rig(workers, steps);
    input.iter().map(|batch| rig.batch(batch.clone())).collect()
}

#[test]
fn the_order_behind_each_operator_does_not_depend_on_the_workers() {
    for input in [input(distinct_spelling), input(colliding_spelling)] {
        for step @ (operator, _) in all_steps() {
            let expected = output(1, &[step], &input);
            assert!(!expected.concat().is_empty(), "{operator} had no output");
            for workers in 2..=5 {
                assert_eq!(output(workers, &[step], &input), expected, "{operator} on {workers}");
            }
        }
    }
}

#[test]
fn the_order_of_many_keys_holds_across_chunks_and_parcels() {
    let key =
        |n: u64| Word([n % 90, n / 90 % 90].map(|n| char::from(33 + n as u8)).iter().collect());
    let input = [Vec::from_iter((0..20_000).map(|n| (key(n * 7), n)))];
    let names = ["reduce_by_key", "repartition", "map_with_state"];
    let steps = names.map(|name| all_steps().into_iter().find(|step| step.0 == name).unwrap());
    assert!(output(1, &steps, &input) == output(3, &steps, &input));
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_chain_of_operators_replays_and_rescales_to_the_same_order(
        steps in vec(select(all_steps()), 2..4),
        keys_collide: bool,
        workers in vec(1..6_usize, 3),
        crashes in [0..4_usize, 4..8_usize],
    ) {
        let input = input(if keys_collide { colliding_spelling } else { distinct_spelling });
        let expected = output(1, &steps, &input);
        let mut workers = workers.into_iter();
        let mut rig = rig(workers.next().unwrap(), &steps);
        for (n, batch) in input.into_iter().enumerate() {
            if crashes.contains(&n) {
                prop_assert_eq!(&rig.uncommitted_batch(batch), &expected[n], "batch {}", n);
                rig.restart(workers.next().unwrap());
                prop_assert_eq!(&rig.replay(), &expected[n], "replay of batch {}", n);
            } else {
                prop_assert_eq!(&rig.batch(batch), &expected[n], "batch {}", n);
            }
        }
    }
}
