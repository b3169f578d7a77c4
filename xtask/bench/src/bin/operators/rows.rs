//! Each operator beside the loop that one would write for it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::{HashMap, HashSet};
use microbeat::Key;
use microbeat::prelude::*;

use crate::rig::{Input, Row, consume};

const SECOND: Duration = Duration::from_secs(1);
const WINDOW: usize = 3;

pub(crate) trait BenchKey: Key + Ord + Sync + std::fmt::Debug {}
impl<K: Key + Ord + Sync + std::fmt::Debug> BenchKey for K {}

type Pairs<K> = Input<(K, u64)>;

/// A map that keeps its room from batch to batch.
struct ReusedMap<K, V>(HashMap<K, V>);

impl<K, V> Default for ReusedMap<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

fn sum_into<K: BenchKey>(sums: &mut HashMap<K, u64>, pairs: impl Iterator<Item = (K, u64)>) {
    for (key, value) in pairs {
        *sums.entry(key).or_default() += value;
    }
}

pub(crate) fn reduce<K: BenchKey>(input: &Pairs<K>) -> Row<'_> {
    input.row(
        "reduce_by_key",
        |pairs| pairs.reduce_by_key(|a, b| a + b).count(),
        |ReusedMap(sums), batch| {
            sum_into(sums, batch.iter().cloned());
            consume(sums.drain())
        },
    )
}

/// The operators whose cost depends most on the keys.
pub(crate) fn keyed<K: BenchKey>(input: &Pairs<K>) -> Vec<Row<'_>> {
    let total = |key: &K, value: Option<u64>, total: &mut State<u64>| {
        *total.get_or_default() += value?;
        Some((key.clone(), *total.get()?))
    };
    vec![
        reduce(input),
        input.row(
            "group_by_key",
            |pairs| pairs.group_by_key().count(),
            |ReusedMap::<K, Vec<u64>>(groups), batch| {
                for (key, value) in batch.iter().cloned() {
                    groups.entry(key).or_default().push(value);
                }
                consume(groups.drain())
            },
        ),
        input.row(
            "join",
            |pairs| pairs.join(&pairs.reduce_by_key(|a, b| a + b)).count(),
            |ReusedMap(sums), batch| {
                sums.clear();
                sum_into(sums, batch.iter().cloned());
                consume(
                    batch
                        .iter()
                        .cloned()
                        .filter_map(|(key, value)| sums.get(&key).map(|&sum| (key, (value, sum)))),
                )
            },
        ),
        input.row(
            "map_with_state",
            move |pairs| pairs.map_with_state(total).count(),
            |ReusedMap::<K, u64>(totals), batch| {
                consume(batch.iter().cloned().map(|(key, value)| {
                    let emitted_key = key.clone();
                    let total =
                        totals.entry(key).and_modify(|total| *total += value).or_insert(value);
                    (emitted_key, *total)
                }))
            },
        ),
        input.row(
            "reduce_by_key_and_window",
            |pairs| {
                pairs.reduce_by_key_and_window(|a, b| a + b, SECOND * WINDOW as u32, SECOND).count()
            },
            |(ReusedMap(totals), panes): &mut (_, VecDeque<HashMap<K, u64>>), batch| {
                let mut pane = HashMap::default();
                sum_into(&mut pane, batch.iter().cloned());
                sum_into(totals, pane.iter().map(|(key, sum)| (key.clone(), *sum)));
                panes.push_back(pane);
                for (key, sum) in panes.drain(..panes.len().saturating_sub(WINDOW)).flatten() {
                    totals.entry(key).and_modify(|total| *total -= sum);
                }
                consume(totals.iter().map(|(key, total)| (key.clone(), *total)))
            },
        ),
    ]
}

pub(crate) fn all<K: BenchKey>(input: &Pairs<K>) -> Vec<Row<'_>> {
    keyed(input).into_iter().chain(others(input)).collect()
}

fn others<K: BenchKey>(input: &Pairs<K>) -> Vec<Row<'_>> {
    let twice = |(key, value): (K, u64)| (key, value * 2);
    let is_kept = |(_, value): &(K, u64)| !value.is_multiple_of(3);
    let copy_all = |(): &mut (), batch: &[(K, u64)]| consume(batch.to_vec());
    // `collect` would make room for every record, and so slow the loop.
    let mut rows = HashMap::default();
    for (key, value) in input.records.iter().step_by(2).cloned() {
        rows.insert(key, value);
    }
    let table = LookupTable::fixed(rows.clone());
    vec![
        input.row(
            "map",
            move |pairs| pairs.map(twice).count(),
            move |(), batch| consume(batch.iter().cloned().map(twice)),
        ),
        input.row(
            "filter",
            move |pairs| pairs.filter(is_kept).count(),
            move |(), batch| consume(batch.iter().cloned().filter(is_kept)),
        ),
        input.row(
            "flat_map",
            |pairs| pairs.flat_map(|pair| [pair.clone(), pair]).count(),
            |(), batch| consume(batch.iter().cloned().flat_map(|pair| [pair.clone(), pair])),
        ),
        input.row(
            "try_map",
            |pairs| pairs.try_map(|pair| Ok(u32::try_from(pair.1)?)).count(),
            |(), batch| {
                consume(
                    batch.iter().cloned().map(|pair| u32::try_from(std::hint::black_box(&pair).1)),
                )
            },
        ),
        input.row(
            "union",
            |pairs| pairs.union(&pairs).count(),
            |(), batch| consume(batch.iter().chain(batch).cloned()),
        ),
        input.row(
            "reduce",
            |pairs| pairs.reduce(Ord::max).count(),
            |(), batch| consume(batch.iter().cloned().max()),
        ),
        input.row(
            "lookup",
            move |pairs| pairs.lookup(&table).count(),
            move |(), batch| {
                consume(
                    batch.iter().cloned().map(|(key, value)| (rows.get(&key).copied(), key, value)),
                )
            },
        ),
        input.row("map_partitions", |pairs| pairs.map_partitions(|share| share).count(), copy_all),
        input.row("repartition", |pairs| pairs.repartition(2).count(), copy_all),
        input.row("transform", |pairs| pairs.transform(|_, batch| batch).count(), copy_all),
        input.row(
            "distinct",
            |pairs| pairs.map(|(key, _)| key).distinct().count(),
            |seen: &mut HashSet<K>, batch| {
                for (key, _) in batch {
                    seen.insert(key.clone());
                }
                consume(seen.drain())
            },
        ),
        input.row(
            "top_k",
            |pairs| pairs.top_k(10, |pair| pair.1).count(),
            |(), batch| {
                let mut best = BinaryHeap::new();
                for (key, value) in batch.iter().cloned() {
                    if best.len() < 10
                        || best.peek().is_some_and(|worst: &(Reverse<u64>, K)| {
                            (Reverse(value), &key) < (worst.0, &worst.1)
                        })
                    {
                        best.push((Reverse(value), key));
                        if best.len() > 10 {
                            best.pop();
                        }
                    }
                }
                consume(best)
            },
        ),
        input.row(
            "cogroup",
            |pairs| pairs.cogroup(&pairs).count(),
            |ReusedMap::<K, [Vec<u64>; 2]>(groups), batch| {
                for side in 0..2 {
                    for (key, value) in batch.iter().cloned() {
                        groups.entry(key).or_default()[side].push(value);
                    }
                }
                consume(groups.drain())
            },
        ),
        input.row(
            "window",
            |pairs| pairs.window(SECOND * WINDOW as u32, SECOND).count(),
            |kept: &mut VecDeque<Vec<(K, u64)>>, batch| {
                kept.push_back(batch.to_vec());
                kept.drain(..kept.len().saturating_sub(WINDOW));
                consume(kept.iter().flatten().cloned())
            },
        ),
        input.row(
            "update_state_by_key",
            |pairs| {
                pairs
                    .update_state_by_key(|_, values, total| {
                        Some(total.unwrap_or(0) + values.iter().sum::<u64>())
                    })
                    .count()
            },
            |ReusedMap::<K, (u64, Vec<u64>)>(state), batch| {
                for (key, value) in batch.iter().cloned() {
                    let (_, values) = state.entry(key).or_default();
                    values.push(value);
                }
                consume(state.iter_mut().map(|(key, (total, values))| {
                    *total += std::mem::take(values).iter().sum::<u64>();
                    (key.clone(), *total)
                }))
            },
        ),
    ]
}
