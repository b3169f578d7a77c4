//! Every operator that aggregates, shuffles or keeps state, as a step from pairs to pairs.

use std::hash::{Hash, Hasher};

use microbeat_dstream::*;
use serde::{Deserialize, Serialize};

use crate::SECOND;

/// A key that ignores case. Only its first two letters are hashed, so longer keys can collide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Word(pub(crate) String);

impl PartialEq for Word {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Eq for Word {}

impl Hash for Word {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for letter in self.0.bytes().take(2) {
            hasher.write_u8(letter.to_ascii_lowercase());
        }
    }
}

pub(crate) type Pair = (Word, u64);
type Pairs = DStream<Pair>;

/// Eight batches. Keys come and go, and values rise by about 100 a batch, to serve as event times.
pub(crate) fn input(spell: impl Fn(u64, u64) -> String) -> Vec<Vec<Pair>> {
    let mut batches = Vec::new();
    for batch in 0..8 {
        let length = if batch == 4 { 0 } else { 30 };
        let pair = |n: u64| {
            let key = (batch * 3 + n * n % 23 % 11) % 20;
            (Word(spell(key, batch + n)), batch * 100 + n * 37 % 130)
        };
        batches.push((0..length).map(pair).collect());
    }
    batches
}

/// Each key has a hash of its own.
pub(crate) fn distinct_spelling(key: u64, _: u64) -> String {
    format!("{}x", char::from(b'a' + key as u8))
}

/// Four keys share each hash.
pub(crate) fn colliding_spelling(key: u64, _: u64) -> String {
    format!("k{}{}", key / 4, char::from(b'a' + key as u8))
}

/// Depends on the order of its calls.
pub(crate) fn chain(so_far: u64, value: u64) -> u64 {
    (so_far * 31 + value) % 1009
}

fn chain_all(values: Vec<u64>) -> u64 {
    values.into_iter().fold(1, chain)
}

fn add(a: u64, b: u64) -> u64 {
    a + b
}

fn subtract(a: u64, b: u64) -> u64 {
    a - b
}

fn chain_state(key: &Word, value: Option<u64>, state: &mut State<u64>) -> Option<Pair> {
    let chained = chain(state.get().copied().unwrap_or(1), value.unwrap_or(7));
    if chained.is_multiple_of(5) {
        state.remove();
    } else {
        state.update(chained);
    }
    Some((key.clone(), chained))
}

fn chain_with_timers(
    key: &Word,
    call: Call<u64>,
    state: &mut State<u64>,
    context: &mut KeyContext<Pair>,
) {
    let mut value = None;
    if let Call::Record(record) = call {
        value = Some(record);
        context.set_timer(context.time() + SECOND);
        context.set_batch_timer(state.time() + SECOND);
    }
    if let Some(pair) = chain_state(key, value, state) {
        context.emit(pair);
    }
}

fn keyless(value: u64) -> Pair {
    (Word("all".into()), value)
}

fn events(pairs: &Pairs) -> EventStream<Pair> {
    pairs.event_time(|(_, value)| Time::from_millis(*value as i64 * 10), SECOND / 5)
}

fn event_windows(pairs: &Pairs, windows: EventWindows, name: &str) -> Pairs {
    let sums = events(pairs).reduce_by_key(windows, add).named(name);
    sums.map(|(span, key, sum)| (key, chain(span.end.as_millis() as u64, sum)))
}

fn odd(pairs: &Pairs) -> Pairs {
    pairs.filter(|(_, value)| value % 2 == 1)
}

fn thirds(pairs: &Pairs) -> Pairs {
    pairs.filter(|(_, value)| value % 3 == 0)
}

/// An operator's description, and what adds it. Its state is stored under the name that is given.
pub(crate) type Step = (&'static str, fn(&Pairs, &str) -> Pairs);

pub(crate) const STATEFUL: [Step; 19] = [
    ("map_with_state", |pairs, name| pairs.map_with_state(chain_state).named(name).into()),
    ("timeout", |pairs, name| pairs.map_with_state(chain_state).timeout(SECOND).named(name).into()),
    ("state_snapshots", |pairs, name| {
        pairs.map_with_state(chain_state).timeout(2 * SECOND).named(name).state_snapshots()
    }),
    ("update_state_by_key", |pairs, name| {
        let update = |_: &Word, values: Vec<u64>, state: Option<u64>| {
            let chained = values.into_iter().fold(state.unwrap_or(1), chain);
            if chained.is_multiple_of(5) { None } else { Some(chained) }
        };
        pairs.update_state_by_key(update).named(name).into()
    }),
    ("window", |pairs, name| pairs.window(3 * SECOND, SECOND).named(name)),
    ("group_by_key_and_window", |pairs, name| {
        pairs.group_by_key_and_window(3 * SECOND, SECOND).named(name).map_values(chain_all)
    }),
    ("reduce_by_key_and_window", |pairs, name| {
        pairs.reduce_by_key_and_window(add, 3 * SECOND, SECOND).named(name)
    }),
    ("reduce_by_key_and_window_with_inverse", |pairs, name| {
        pairs.reduce_by_key_and_window_with_inverse(add, subtract, 3 * SECOND, SECOND).named(name)
    }),
    ("reduce_by_window", |pairs, name| {
        let values = pairs.map(|(_, value)| value);
        values.reduce_by_window(add, 3 * SECOND, SECOND).named(name).map(keyless)
    }),
    ("count_by_window", |pairs, name| {
        pairs.count_by_window(3 * SECOND, SECOND).named(name).map(keyless)
    }),
    ("count_by_value_and_window", |pairs, name| {
        pairs.map(|(key, _)| key).count_by_value_and_window(3 * SECOND, SECOND).named(name)
    }),
    ("tumbling", |pairs, name| event_windows(pairs, EventWindows::tumbling(2 * SECOND), name)),
    ("sliding", |pairs, name| {
        event_windows(pairs, EventWindows::sliding(3 * SECOND, SECOND), name)
    }),
    ("sessions", |pairs, name| event_windows(pairs, EventWindows::sessions(SECOND / 2), name)),
    ("dedup_within", |pairs, name| events(pairs).dedup_within(SECOND).named(name).map(|pair| pair)),
    ("join_within", |pairs, name| {
        let events = events(pairs);
        let left = events.filter(|(_, value)| value % 2 == 1);
        let right = events.filter(|(_, value)| value % 3 == 0);
        left.join_within(&right, SECOND).named(name).map_values(|(a, b)| chain(a, b))
    }),
    ("full_outer_join_within", |pairs, name| {
        let events = events(pairs);
        let left = events.filter(|(_, value)| value % 2 == 1);
        let right = events.filter(|(_, value)| value % 3 == 0);
        let joined = left.full_outer_join_within(&right, Within::after(SECOND)).named(name);
        joined.map_values(|(a, b)| chain(a.unwrap_or(0), b.unwrap_or(0)))
    }),
    ("join_as_of", |pairs, name| {
        let events = events(pairs);
        let versions = events.filter(|(_, value)| value % 3 == 0);
        events.join_as_of(&versions).named(name).map_values(|(a, b)| chain(a, b.unwrap_or(0)))
    }),
    ("process", |pairs, name| events(pairs).process(chain_with_timers).named(name).into()),
];

pub(crate) const STATELESS: [Step; 14] = [
    ("reduce_by_key", |pairs, _| pairs.reduce_by_key(add)),
    ("count_by_value", |pairs, _| pairs.map(|(key, _)| key).count_by_value()),
    ("distinct", |pairs, _| pairs.map(|(key, _)| key).distinct().map(|key| (key, 1))),
    ("group_by_key", |pairs, _| pairs.group_by_key().map_values(chain_all)),
    ("cogroup", |pairs, _| {
        let groups = odd(pairs).cogroup(&thirds(pairs));
        groups.map_values(|(left, right)| chain(chain_all(left), chain_all(right)))
    }),
    ("join", |pairs, _| odd(pairs).join(&thirds(pairs)).map_values(|(a, b)| chain(a, b))),
    ("full_outer_join", |pairs, _| {
        let joined = odd(pairs).reduce_by_key(add).full_outer_join(&thirds(pairs));
        joined.map_values(|(a, b)| chain(a.unwrap_or(0), b.unwrap_or(0)))
    }),
    ("top_k_by", |pairs, _| pairs.top_k_by(9, |(_, a), (_, b)| (a % 3).cmp(&(b % 3)))),
    ("repartition", |pairs, _| pairs.repartition(3)),
    ("union", |pairs, _| odd(pairs).union(pairs)),
    ("union of aggregations", |pairs, _| {
        pairs.reduce_by_key(add).union(&odd(pairs).reduce_by_key(add))
    }),
    ("new keys", |pairs, _| pairs.map(|(_, value)| (Word((value % 7).to_string()), value))),
    ("transform", |pairs, _| pairs.transform(|_, records| records.into_iter().rev())),
    ("lookup", |pairs, _| {
        let table = LookupTable::fixed([(Word("ax".into()), 5)]);
        pairs.lookup(&table).map_values(|(value, found)| value + found.unwrap_or(0))
    }),
];

/// A pair with its key in one spelling.
pub(crate) type Row = (String, u64);

pub(crate) fn rows(pairs: &Pairs) -> DStream<Row> {
    pairs.map(|(key, value)| (key.0.to_ascii_lowercase(), value))
}

/// Chains all values through the state of one key, so that any change of order changes the result.
pub(crate) fn in_sequence(pairs: &Pairs) -> DStream<Row> {
    let one_key = rows(pairs).key_by(|_| ());
    let chained = one_key.map_with_state(|(), row, state: &mut State<u64>| {
        let (key, value) = row?;
        let so_far = state.get_or_default();
        *so_far = chain(*so_far, value);
        Some((key, *so_far))
    });
    chained.named("sequence").into()
}
