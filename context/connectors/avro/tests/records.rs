//! Records against another implementation of Avro, and against the schemas that they meet in time.

use std::collections::BTreeMap;

use microbeat_avro::Schema;
use microbeat_clock::Time;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The fields are not in the schema's order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: i64,
    note: Option<String>,
    price: f64,
    state: State,
    lines: Vec<Vec<i32>>,
    tags: BTreeMap<String, bool>,
    #[serde(with = "serde_bytes")]
    blob: Vec<u8>,
    payment: Payment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum State {
    Open,
    Paid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Payment {
    Long(i64),
    Card { number: String },
}

fn record(fields: Value) -> Value {
    let fields = fields.as_array().unwrap().iter();
    let fields = Vec::from_iter(fields.map(|field| json!({"name": field[0], "type": field[1]})));
    json!({"type": "record", "name": "Root", "fields": fields})
}

fn order_schema() -> String {
    let card =
        json!({"type": "record", "name": "Card", "fields": [{"name": "number", "type": "string"}]});
    record(json!([
        ["id", "long"],
        ["price", "double"],
        ["unknown_to_the_type", ["int", "null"]],
        ["note", ["null", "string"]],
        ["state", {"type": "enum", "name": "State", "symbols": ["Paid", "Open"]}],
        ["lines", {"type": "array", "items": {"type": "array", "items": "int"}}],
        ["payment", ["long", card]],
        ["blob", "bytes"],
        ["tags", {"type": "map", "values": "boolean"}],
    ]))
    .to_string()
}

prop_compose! {
    fn order()(
        id: i64,
        note: Option<String>,
        price in -1e9..1e9,
        state in prop_oneof![Just(State::Open), Just(State::Paid)],
        lines in prop::collection::vec(any::<Vec<i32>>(), 0..3),
        tags in prop::collection::btree_map(".*", any::<bool>(), 0..3),
        blob: Vec<u8>,
        payment in prop_oneof![any::<i64>().prop_map(Payment::Long), ".*".prop_map(|number| Payment::Card { number })],
    ) -> Order {
        Order { id, note, price, state, lines, tags, blob, payment }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn another_library_writes_the_same_bytes(order in order()) {
        let theirs = order_schema().parse().unwrap();
        let config = &mut serde_avro_fast::ser::SerializerConfig::new(&theirs);
        let expected = serde_avro_fast::to_datum_vec(&order, config).unwrap();

        let schema = Schema::parse(&order_schema(), &[]).unwrap();
        let mut bytes = Vec::new();
        schema.write(&order, &mut bytes).unwrap();
        prop_assert_eq!(&bytes, &expected);
        prop_assert_eq!(schema.read::<Order>(&bytes).unwrap(), order);
    }

    #[test]
    fn a_record_that_is_cut_short_is_refused(order in order(), cut: prop::sample::Index) {
        let schema = Schema::parse(&order_schema(), &[]).unwrap();
        let mut bytes = Vec::new();
        schema.write(&order, &mut bytes).unwrap();
        prop_assert!(schema.read::<Order>(&bytes[..cut.index(bytes.len())]).is_err());
    }
}

fn written(schema: &Value, value: impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let outcome = Schema::parse(&schema.to_string(), &[]).unwrap().write(&value, &mut bytes);
    outcome.map(|()| bytes).map_err(|error| error.to_string())
}

fn read<T: DeserializeOwned>(schema: &Value, bytes: &[u8]) -> Result<T, String> {
    Schema::parse(&schema.to_string(), &[]).unwrap().read(bytes).map_err(|error| error.to_string())
}

#[test]
fn a_type_reads_what_older_and_newer_schemas_wrote() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Id(u64);
    #[derive(Debug, PartialEq, Deserialize)]
    struct Reading {
        #[serde(alias = "number")]
        id: Id,
        value: f64,
        #[serde(default)]
        unit: String,
        place: Option<String>,
    }
    let old = record(json!([["number", "int"], ["value", "int"], ["dropped", "string"]]));
    let bytes = written(&old, json!({"number": 7, "value": 2, "dropped": "x"})).unwrap();
    let reading = Reading { id: Id(7), value: 2.0, unit: String::new(), place: None };
    assert_eq!(read(&old, &bytes), Ok(reading));

    let unfit = record(json!([["id", "string"]]));
    let error = read::<Reading>(&unfit, b"\x02x").unwrap_err();
    assert!(error.starts_with("in `id`, invalid type: string"), "{error}");
}

#[test]
fn a_time_takes_the_unit_of_its_timestamp() {
    let time = Time::from_millis(-5);
    for (unit, count) in [("millis", -5_i64), ("micros", -5000), ("nanos", -5_000_000)] {
        let schema = json!(["null", {"type": "long", "logicalType": format!("timestamp-{unit}")}]);
        let bytes = written(&schema, Some(time)).unwrap();
        assert_eq!(read(&schema, &bytes), Ok(count));
        assert_eq!(read(&schema, &bytes), Ok(Some(time)));
    }
    assert!(written(&json!("long"), time).unwrap_err().contains("needs a timestamp"));
    assert!(read::<Time>(&json!("long"), &[2]).unwrap_err().contains("needs a timestamp"));
}

#[test]
fn decimals_are_exact() {
    let schema = json!({"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2});
    let cases: [(&str, &[u8]); 4] =
        [("0.00", &[2, 0]), ("1.28", &[4, 0, 0x80]), ("-1.28", &[2, 0x80]), ("-0.01", &[2, 0xff])];
    for (text, bytes) in cases {
        assert_eq!(written(&schema, text).unwrap(), bytes);
        assert_eq!(read(&schema, bytes), Ok(text.to_owned()));
        assert_eq!(read(&schema, bytes), Ok(text.parse::<f64>().unwrap()));
    }
    for text in ["0.001", "1000", "", "one"] {
        assert!(written(&schema, text).unwrap_err().contains("no decimal(5, 2)"), "{text}");
    }
}

#[test]
fn what_does_not_fit_is_named() {
    let schema =
        record(json!([["small", "int"], ["hash", {"type": "fixed", "name": "Hash", "size": 2}]]));
    assert_eq!(written(&schema, json!({"small": 1, "hash": [3, 4]})).unwrap(), [2, 3, 4]);
    for (value, says) in [
        (json!({"small": 1_i64 << 40}), "in `small`, the number 1099511627776 does not fit"),
        (json!({"small": 1}), "in `hash`, the type has no such field"),
        (json!({"hash": [1]}), "in `hash`, a length of 1"),
        (json!({"other": 1}), "in `other`, the schema has no such field"),
    ] {
        let error = written(&schema, value).unwrap_err();
        assert!(error.starts_with(says), "{error}");
    }
}

#[test]
fn endless_records_are_refused() {
    let nulls = json!({"type": "array", "items": "null"});
    let count = written(&json!("long"), i64::MAX).unwrap();
    assert!(read::<IgnoredAny>(&nulls, &count).unwrap_err().contains("too many items"));
    let list = record(json!([["next", ["null", "Root"]]]));
    assert!(read::<IgnoredAny>(&list, &[2; 1000]).unwrap_err().contains("nested more than"));
}
