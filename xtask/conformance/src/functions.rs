//! The functions that cases name.

use std::collections::BTreeSet;

use microbeat::prelude::*;

use crate::case::Record;

fn unknown<F>(name: &str) -> Result<F, BoxError> {
    Err(format!("unknown function {name:?}").into())
}

pub(crate) fn pack(left: i64, right: i64) -> i64 {
    100 * left + right
}

pub(crate) fn mapper(name: &str) -> Result<fn(Record) -> Record, BoxError> {
    Ok(match name {
        "first_char" => |(k, v)| (k.get(..1).unwrap_or("").into(), v),
        "key_by_mod3" => |(_, v)| (format!("m{}", v.rem_euclid(3)).into(), v),
        "one" => |(k, _)| (k, 1),
        _ => return unknown(name),
    })
}

pub(crate) fn expander(name: &str) -> Result<fn(Record) -> Vec<Record>, BoxError> {
    Ok(match name {
        "twice" => |record| vec![record; 2],
        "split_key" => |(k, v)| k.chars().map(|c| (c.to_string().into(), v)).collect(),
        "repeat_mod3" => |(k, v)| vec![(k, v); v.rem_euclid(3) as usize],
        _ => return unknown(name),
    })
}

pub(crate) fn predicate(name: &str) -> Result<fn(&Record) -> bool, BoxError> {
    Ok(match name {
        "even" => |(_, v)| v % 2 == 0,
        "positive" => |(_, v)| *v > 0,
        "nonzero" => |(_, v)| *v != 0,
        "key_not_a" => |(k, _)| k != "a",
        _ => return unknown(name),
    })
}

pub(crate) fn value_mapper(name: &str) -> Result<fn(i64) -> i64, BoxError> {
    Ok(match name {
        "inc" => |v| v + 1,
        "negate" => |v| -v,
        "one_to_97" => |v| v.rem_euclid(97) + 1,
        _ => return unknown(name),
    })
}

pub(crate) fn value_expander(name: &str) -> Result<fn(i64) -> Vec<i64>, BoxError> {
    Ok(match name {
        "both_signs" => |v| vec![v, -v],
        "halve_if_even" => |v| if v % 2 == 0 { vec![v / 2] } else { Vec::new() },
        _ => return unknown(name),
    })
}

pub(crate) fn reducer(name: &str) -> Result<fn(i64, i64) -> i64, BoxError> {
    Ok(match name {
        "sum" => |a, b| a + b,
        "sub" => |a, b| a - b,
        "min" => i64::min,
        "max" => i64::max,
        "xor" => |a, b| a ^ b,
        _ => return unknown(name),
    })
}

pub(crate) fn fold(name: &str) -> Result<fn(Vec<i64>) -> i64, BoxError> {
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

/// The functions of `transform` ignore the second batch.
pub(crate) fn transformer(name: &str) -> Result<Transformer, BoxError> {
    Ok(match name {
        "add_time" => |time, batch, _| add_time(time, batch),
        "distinct" => |_, batch, _| BTreeSet::from_iter(batch).into_iter().collect(),
        "subtract_by_key" => |_, batch, other| {
            batch.into_iter().filter(|(k, _)| other.iter().all(|(o, _)| o != k)).collect()
        },
        "union_add_time" => |time, batch, other| [batch, add_time(time, other)].concat(),
        _ => return unknown(name),
    })
}

type Updater = fn(&[i64], i64) -> Option<i64>;

pub(crate) fn updater(name: &str) -> Result<Updater, BoxError> {
    Ok(match name {
        "sum" => |values, state| Some(state + values.iter().sum::<i64>()),
        "sum_drop_idle" => |values, state| {
            if values.is_empty() { None } else { Some(state + values.iter().sum::<i64>()) }
        },
        "sum_while_positive" => |values, state| {
            let sum = state + values.iter().sum::<i64>();
            if sum > 0 { Some(sum) } else { None }
        },
        "age" => |values, state| {
            let age = if values.is_empty() { state + 1 } else { 0 };
            if age < 3 { Some(age) } else { None }
        },
        _ => return unknown(name),
    })
}

/// Returns the value to emit under the record's key.
type StateMapper = fn(i64, &mut State<'_, i64>) -> Option<i64>;

pub(crate) fn state_mapper(name: &str) -> Result<StateMapper, BoxError> {
    fn add(amount: i64, state: &mut State<'_, i64>) -> i64 {
        let sum = state.get_or_default();
        *sum += amount;
        *sum
    }
    Ok(match name {
        "count" => |_, state| Some(add(1, state)),
        "running_sum" => |v, state| Some(add(v, state)),
        "sum_quiet" => |v, state| {
            add(v, state);
            None
        },
        "every_third" => |_, state| if add(1, state) >= 3 { state.remove() } else { None },
        "first_seen" => |_, state| {
            if state.exists() { None } else { Some(add(state.time().as_millis(), state)) }
        },
        "peek" => |_, state| Some(state.get().copied().unwrap_or(-1)),
        _ => return unknown(name),
    })
}
