//! State either comes back as it was written, or is refused before its batch is output.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::net::IpAddr;

use microbeat_dstream::*;
use serde::{Deserialize, Deserializer, Serialize};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use crate::driver::Stored;
use crate::rig::Rig;
use crate::{SECOND, assert_says};

macro_rules! storable {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*
    };
}

storable! {
    struct Big { unsigned: u128, signed: i128 }
    struct Field<T> { value: T }
    struct Flat<T> { id: u8, #[serde(flatten)] rest: T }
    struct Options { a: Option<Option<u8>>, b: Option<()>, c: Option<Value> }
    enum External { Unit, One(u8), Two(u8, u8), Named { a: u8 }, Empty(), Nothing(()), Maybe(Option<u8>) }
    #[serde(tag = "t")] enum Internal<T> { Value { value: T }, Unit }
    #[serde(tag = "t", content = "c")] enum Adjacent<T> { One(T), Unit, Named { x: T }, Two(T, T) }
    #[serde(untagged)] enum Untagged { Int(i64), Float(f64), Text(Text), Bytes(ByteBuf), Unit }
    #[serde(untagged)] enum UntaggedBig { Number(u128), Text(String) }
    #[serde(tag = "kind")] struct Tagged { a: u8 }
    #[serde(deny_unknown_fields)] struct Strict { a: u8 }
    struct Trie { next: BTreeMap<char, Trie> }

    struct Parsed { #[serde(deserialize_with = "parse")] number: u64 }
    #[derive(Eq, Hash)] struct Millis { #[serde(deserialize_with = "from_millis")] time: Time }
    #[serde(rename_all(deserialize = "camelCase"))] struct Camel { user_id: u64 }
    struct Renamed { #[serde(rename(deserialize = "userId"))] user_id: Option<u64> }
    struct NotRead { a: u8, #[serde(skip_deserializing)] b: u8 }
    struct NotWritten { #[serde(skip_serializing_if = "Vec::is_empty")] items: Vec<u8> }
    struct Shifted(#[serde(skip_serializing_if = "Option::is_none", default)] Option<u8>, #[serde(default)] u8);
}

fn parse<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

fn from_millis<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    i64::deserialize(deserializer).map(Time::from_millis)
}

fn millis() -> Millis {
    Millis { time: Time::from_millis(1_800_000) }
}

/// Keeps `value` as state, and says whether it is equal after a restart.
fn is_equal_after_restart<T: Storable + PartialEq>(value: T) -> Result<bool, RunError> {
    let mut rig = Rig::new(1, move |pairs: DStream<(u8, u8)>| {
        let value = value.clone();
        let keep = move |_: &u8, _, state: &mut State<T>| {
            let is_equal = state.get() == Some(&value);
            state.update(value.clone());
            Some(is_equal)
        };
        pairs.map_with_state(keep).named("kept").into()
    });
    rig.try_batch(vec![(0, 0)])?;
    rig.restart(2);
    Ok(rig.batch(vec![(0, 0)]) == [true])
}

#[track_caller]
fn assert_comes_back<T: Storable + PartialEq>(value: T) {
    assert!(is_equal_after_restart(value).unwrap());
}

#[track_caller]
fn assert_refused<T: Storable + PartialEq>(value: T, cause: &str) {
    assert_says(is_equal_after_restart(value).unwrap_err(), &["the state \"kept\"", cause]);
}

#[track_caller]
fn assert_comes_back_or_is_refused<T: Storable + PartialEq + Debug>(value: T) {
    match is_equal_after_restart(value.clone()) {
        Ok(is_equal) => assert!(is_equal, "{value:?} changed"),
        Err(error) => assert_says(error, &["the state \"kept\"", "does not read back"]),
    }
}

fn flat<T>(value: T) -> Flat<Field<T>> {
    Flat { id: 1, rest: Field { value } }
}

#[test]
fn types_with_one_form_come_back() {
    let options = Options { a: Some(None), b: Some(()), c: Some(Value::Null) };
    let variants = vec![
        External::Unit,
        External::One(1),
        External::Two(1, 2),
        External::Named { a: 1 },
        External::Empty(),
        External::Nothing(()),
        External::Maybe(None),
    ];
    assert_comes_back((
        Big { unsigned: u128::MAX, signed: -1 },
        (options.clone(), flat(options)),
        (variants.clone(), flat(variants.clone()), Internal::Value { value: variants }),
        [Adjacent::One(5_i128), Adjacent::Unit, Adjacent::Named { x: 1 }, Adjacent::Two(1, 2)],
        [Untagged::Int(-1), Untagged::Float(1.0), Untagged::Text("a".into()), Untagged::Unit],
        (Untagged::Bytes(ByteBuf::from([255])), UntaggedBig::Text("a".into())),
        (Tagged { a: 1 }, Strict { a: 1 }, Internal::<u8>::Unit),
        flat((BTreeMap::from([((0_u32, -1_i8), 1)]), IpAddr::from([1, 2, 3, 4]), Time::MIN)),
        (f64::INFINITY, f32::MIN_POSITIVE, i64::MIN, u64::MAX, 'é', SECOND, 1..3),
        json!({"a": [1, -1, 1.5, null, {"b.c": u64::MAX}], "": {}}),
    ));
}

#[test]
fn hash_tables_are_not_refused_for_their_order() {
    let set = HashSet::<u32>::from_iter(0..100);
    assert_comes_back(HashMap::<u8, _>::from_iter((0..20).map(|key| (key, set.clone()))));
}

#[test]
fn types_with_two_forms_are_refused_with_the_cause() {
    assert_refused(Parsed { number: 7 }, "expected a string");
    assert_refused(millis(), "field `time`");
    assert_refused(Camel { user_id: 7 }, "missing field `userId`");
    assert_refused(Renamed { user_id: Some(7) }, "field `user_id`");
    assert_refused(NotRead { a: 1, b: 2 }, "field `b`");
    assert_refused(NotWritten { items: vec![] }, "missing field `items`");
    assert_refused(Shifted(None, 3), "does not read back");
}

#[test]
fn types_that_serde_buffers_come_back_or_are_refused() {
    assert_comes_back_or_is_refused(Flat { id: 1, rest: Big { unsigned: 5, signed: -1 } });
    assert_comes_back_or_is_refused(Internal::Value { value: i128::MIN });
    assert_comes_back_or_is_refused(UntaggedBig::Number(5));
    assert_comes_back_or_is_refused(Untagged::Bytes(ByteBuf::from(*b"abc")));
    assert_comes_back_or_is_refused(Flat { id: 1, rest: BTreeMap::from([(0_u32, 1), (300, 2)]) });
}

#[test]
fn state_that_is_nested_too_deeply_is_refused() {
    let mut trie = Trie { next: BTreeMap::new() };
    for _ in 0..130 {
        trie = Trie { next: [('a', trie)].into() };
    }
    assert_refused(trie, "nested");
}

#[test]
fn a_first_some_is_checked_after_many_values_that_were_fine() {
    let mut rig = Rig::new(1, |pairs: DStream<(u32, Option<u64>)>| {
        let keep = |_: &u32, user_id, state: &mut State<Renamed>| {
            state.update(Renamed { user_id: user_id? });
            None::<u64>
        };
        pairs.map_with_state(keep).named("kept").into()
    });
    rig.batch((0..5000).map(|key| (key, None)).collect());
    assert_says(rig.try_batch(vec![(0, Some(7))]).unwrap_err(), &["\"kept\"", "field `user_id`"]);
}

#[test]
fn every_kind_of_state_is_checked() {
    fn events(pairs: &DStream<(u8, Millis)>) -> EventStream<(u8, Millis)> {
        pairs.event_time(|_| Time::EPOCH, SECOND)
    }
    type Keep = fn(&DStream<(u8, Millis)>) -> DStream<u64>;
    let kinds: [Keep; 8] = [
        |pairs| pairs.update_state_by_key(|_, mut new, _| new.pop()).named("kept").count(),
        |pairs| pairs.window(2 * SECOND, SECOND).named("kept").count(),
        |pairs| pairs.reduce_by_key_and_window(|a, _| a, 2 * SECOND, SECOND).named("kept").count(),
        |pairs| {
            let slide = 2 * SECOND;
            pairs.reduce_by_key_and_window(|a, _| a, slide, slide).named("kept").count()
        },
        |pairs| {
            let keys = pairs.map(|(_, value)| (value, ()));
            keys.update_state_by_key(|_, _, _| Some(())).named("kept").count()
        },
        |pairs| {
            let windows = EventWindows::tumbling(SECOND);
            events(pairs).reduce_by_key(windows, |a, _| a).named("kept").count()
        },
        |pairs| {
            let windows = EventWindows::sessions(SECOND);
            events(pairs).reduce_by_key(windows, |a, _| a).named("kept").count()
        },
        |pairs| events(pairs).join_within(&events(pairs), SECOND).named("kept").count(),
    ];
    for keep in kinds {
        let mut rig = Rig::new(2, move |keys: DStream<u8>| keep(&keys.map(|key| (key, millis()))));
        assert_says(rig.try_batch(vec![0]).unwrap_err(), &["the state \"kept\"", "field `time`"]);
    }
}

#[test]
fn the_rows_of_a_reloading_table_are_checked() {
    let table = LookupTable::reloading(SECOND, || Ok([(0, millis())]));
    let start = Rig::resume(Stored::default(), 1, move |keys: DStream<u8>| {
        keys.map(|key| (key, ())).lookup(&table).named("kept").count()
    });
    assert_says(start.err().unwrap(), &["lookup \"kept\"", "field `time`"]);
}

#[test]
fn input_that_is_written_ahead_is_checked() {
    let mut rig = Rig::new(1, |records: DStream<Millis>| records.count());
    assert_says(rig.try_batch(vec![millis()]).unwrap_err(), &["queue_stream", "field `time`"]);
}
