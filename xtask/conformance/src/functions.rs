//! The functions that cases name.

use microbeat::prelude::*;

use crate::case::Record;

type Found<F> = Result<F, BoxError>;

fn unknown<F>(name: &str) -> Found<F> {
    Err(format!("unknown function {name:?}").into())
}

pub(crate) fn pack(left: i64, right: i64) -> i64 {
    100 * left + right
}

pub(crate) fn mapper(name: &str) -> Found<fn(Record) -> Record> {
    Ok(match name {
        "first_char" => |(k, v)| (k.get(..1).unwrap_or("").into(), v),
        "key_by_mod3" => |(_, v)| (format!("m{}", v.rem_euclid(3)).into(), v),
        "one" => |(k, _)| (k, 1),
        _ => return unknown(name),
    })
}

pub(crate) fn expander(name: &str) -> Found<fn(Record) -> Vec<Record>> {
    Ok(match name {
        "twice" => |record| vec![record; 2],
        "split_key" => |(k, v)| k.chars().map(|c| (c.to_string().into(), v)).collect(),
        "repeat_mod3" => |(k, v)| vec![(k, v); v.rem_euclid(3) as usize],
        _ => return unknown(name),
    })
}

pub(crate) fn predicate(name: &str) -> Found<fn(&Record) -> bool> {
    Ok(match name {
        "even" => |(_, v)| v % 2 == 0,
        "positive" => |(_, v)| *v > 0,
        "nonzero" => |(_, v)| *v != 0,
        "key_not_a" => |(k, _)| k != "a",
        _ => return unknown(name),
    })
}

pub(crate) fn value_mapper(name: &str) -> Found<fn(i64) -> i64> {
    Ok(match name {
        "inc" => |v| v + 1,
        "negate" => |v| -v,
        "one_to_97" => |v| v.rem_euclid(97) + 1,
        _ => return unknown(name),
    })
}

pub(crate) fn value_expander(name: &str) -> Found<fn(i64) -> Vec<i64>> {
    Ok(match name {
        "both_signs" => |v| vec![v, -v],
        "halve_if_even" => |v| Vec::from_iter((v % 2 == 0).then_some(v / 2)),
        _ => return unknown(name),
    })
}

pub(crate) fn reducer(name: &str) -> Found<fn(i64, i64) -> i64> {
    Ok(match name {
        "sum" => |a, b| a + b,
        "sub" => |a, b| a - b,
        "min" => i64::min,
        "max" => i64::max,
        "xor" => |a, b| a ^ b,
        _ => return unknown(name),
    })
}

pub(crate) fn fold(name: &str) -> Found<fn(Vec<i64>) -> i64> {
    Ok(match name {
        "len" => |values| values.len() as i64,
        "total" => |values| values.iter().sum(),
        "digest" => |mut values| {
            values.sort();
            values.iter().fold(1, |h, v| (31 * h + v).rem_euclid(10007))
        },
        _ => return unknown(name),
    })
}

type Transformer = fn(Time, Vec<Record>, Vec<Record>) -> Vec<Record>;

fn add_time(time: Time, records: Vec<Record>) -> Vec<Record> {
    records.into_iter().map(|(k, v)| (k, v + time.as_millis())).collect()
}

/// Those of `transform` ignore the second batch.
pub(crate) fn transformer(name: &str) -> Found<Transformer> {
    Ok(match name {
        "add_time" => |time, batch, _| add_time(time, batch),
        "distinct" => {
            |_, batch, _| std::collections::BTreeSet::from_iter(batch).into_iter().collect()
        }
        "subtract_by_key" => |_, batch, other| {
            batch.into_iter().filter(|(k, _)| other.iter().all(|(o, _)| o != k)).collect()
        },
        "union_add_time" => |time, batch, other| [batch, add_time(time, other)].concat(),
        _ => return unknown(name),
    })
}

type Updater = fn(&[i64], i64) -> Option<i64>;

pub(crate) fn updater(name: &str) -> Found<Updater> {
    Ok(match name {
        "sum" => |values, s| Some(s + values.iter().sum::<i64>()),
        "sum_drop_idle" => |values, s| (!values.is_empty()).then(|| s + values.iter().sum::<i64>()),
        "sum_while_positive" => |values, s| Some(s + values.iter().sum::<i64>()).filter(|&s| s > 0),
        "age" => |values, s| Some(if values.is_empty() { s + 1 } else { 0 }).filter(|&age| age < 3),
        _ => return unknown(name),
    })
}

/// Returns the value to emit under the record's key.
type StateMapper = fn(i64, &mut State<'_, i64>) -> Option<i64>;

pub(crate) fn state_mapper(name: &str) -> Found<StateMapper> {
    fn add(amount: i64, state: &mut State<'_, i64>) -> Option<i64> {
        *state.get_or_default() += amount;
        state.get().copied()
    }
    Ok(match name {
        "count" => |_, state| add(1, state),
        "running_sum" => add,
        "sum_quiet" => |v, state| add(v, state).and(None),
        "every_third" => |_, state| add(1, state).filter(|&s| s >= 3).and_then(|_| state.remove()),
        "first_seen" => {
            |_, state| if state.exists() { None } else { add(state.time().as_millis(), state) }
        }
        "peek" => |_, state| Some(state.get().copied().unwrap_or(-1)),
        _ => return unknown(name),
    })
}
