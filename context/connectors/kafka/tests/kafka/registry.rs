//! Avro and framed JSON, with Apicurio's registry and against Java's Avro library.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::{io, thread};

use microbeat_dstream::{OnBadRecord, RunError, Storable, Text, Time};
use microbeat_kafka::{KafkaRecord, KafkaSource, SchemaRegistry};
use microbeat_rig::{Captured, Rig, assert_says};
use rdkafka::Message;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::broker::{PATIENCE, Topic, brokers, client, setting};
use crate::java;
use crate::sink::{Producers, sink, write};

const SCHEMA: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "id", "type": "long"},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "note", "type": ["null", "string"], "default": null},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["Open", "Paid"]}, "default": "Open"},
    {"name": "prices", "type": {"type": "map", "values": {"type": "array", "items": "double"}}, "default": {}}
]}"#;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Order {
    at: Time,
    id: i64,
    note: Option<Text>,
    state: State,
    prices: BTreeMap<String, Vec<f64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum State {
    #[default]
    Open,
    Paid,
}

fn order() -> Order {
    let prices = [("tea".into(), vec![1.5, -2.25])].into();
    Order {
        at: Time::from_millis(1_800_000_000_123),
        id: -7,
        note: Some("größer".into()),
        state: State::Paid,
        prices,
    }
}

fn order_in_avros_json() -> Value {
    json!({"id": -7, "at": 1_800_000_000_123_i64, "note": {"string": "größer"}, "state": "Paid", "prices": {"tea": [1.5, -2.25]}})
}

fn url_at(address: &str) -> String {
    format!("http://{address}/apis/ccompat/v6")
}

fn registry() -> SchemaRegistry {
    SchemaRegistry::new(url_at(&setting("REGISTRY")))
}

/// Sends a document to the registry as any other client would, or gets one if it is null.
fn ask(path: &str, document: Value) -> Value {
    let url = format!("{}/{path}", url_at(&setting("REGISTRY")));
    let response = match document {
        Value::Null => ureq::get(url).call(),
        _ if path.starts_with("config") => {
            ureq::put(url).content_type("application/json").send(document.to_string())
        }
        _ => ureq::post(url).content_type("application/json").send(document.to_string()),
    };
    serde_json::from_str(&response.unwrap().body_mut().read_to_string().unwrap()).unwrap()
}

fn send_framed(topic: Topic, schema_id: &Value, body: &[u8]) {
    let id = schema_id.as_u64().unwrap() as u32;
    let value = [&[0], &id.to_be_bytes()[..], body].concat();
    let producer: BaseProducer = client(&[]);
    producer.send(BaseRecord::<(), _>::to(topic.0).payload(&value)).unwrap();
    producer.flush(PATIENCE).unwrap();
}

fn source(topic: Topic, group: &str) -> KafkaSource<KafkaRecord> {
    KafkaSource::new(brokers(), format!("{}-{group}", topic.0), [topic.0])
}

fn read<T: Storable>(
    source: KafkaSource<T>,
    policy: OnBadRecord,
) -> Result<(Vec<T>, String), RunError> {
    let mut rig = Rig::new(1);
    let records = Captured::of(&rig.input(source).on_bad_record(policy));
    rig.advance(1)?;
    Ok((records.take_records(), rig.notices()))
}

#[test]
fn java_reads_the_avro_that_the_sink_writes_and_so_does_the_source() {
    let topic = Topic::new("avro-out", 1, &[]);
    let registry = registry();
    let avro = sink(topic).avro(&registry, SCHEMA).avro_keys(&registry, r#""int""#);
    write(avro, Producers::One, OnBadRecord::Stop, vec![(3, Some(order())), (4, None)]).unwrap();

    let messages = topic.messages(0);
    let (header, body) = messages[0].payload().unwrap().split_at(5);
    let id = u32::from_be_bytes(header[1..].try_into().unwrap());
    let registered = ask(&format!("schemas/ids/{id}"), Value::Null);
    assert_eq!(
        java::read_avro(registered["schema"].as_str().unwrap(), body),
        order_in_avros_json()
    );
    assert_eq!(messages[1].payload(), None);

    let pairs = source(topic, "pairs").decode(move |message| {
        Ok(Some((registry.read_avro::<i32>(message.key())?, registry.read_avro(message.value())?)))
    });
    assert_eq!(read(pairs, OnBadRecord::Stop).unwrap().0, [(3, Some(order())), (4, None)]);
    let error = read(source(topic, "json").json::<Value>(), OnBadRecord::Stop).unwrap_err();
    assert_says(error, &["offset 0", "a schema registry's framing", "`avro`"]);
}

#[test]
fn one_type_reads_what_java_wrote_with_each_version_of_a_schema() {
    let topic = Topic::new("avro-in", 1, &[]);
    let older = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
        {"name": "dropped", "type": {"type": "array", "items": "string"}}, {"name": "id", "type": "int"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}}]}"#;
    for (schema, record) in
        [(older, json!({"dropped": ["x"], "id": 1, "at": 5})), (SCHEMA, order_in_avros_json())]
    {
        let registered = ask("subjects/avro-in-value/versions", json!({"schema": schema}));
        send_framed(topic, &registered["id"], &java::write_avro(schema, &record));
    }
    send_framed(topic, &json!(99_999), &[]);

    let orders = |group| source(topic, group).avro::<Order>(&registry());
    let first = Order { id: 1, at: Time::from_micros(5), ..Order::default() };
    assert_eq!(read(orders("skips"), OnBadRecord::Skip).unwrap().0, [first, order()]);
    assert_says(read(orders("stops"), OnBadRecord::Stop).unwrap_err(), &["offset 2", "ids/99999"]);

    let misled = source(topic, "misled")
        .avro::<Order>(&SchemaRegistry::new(format!("http://{}/no", setting("REGISTRY"))));
    assert_says(read(misled, OnBadRecord::Skip).unwrap_err(), &["the schema registry at", "/no"]);
}

#[test]
fn a_schema_that_the_registry_refuses_fails_the_start() {
    let topic = Topic::new("strict", 1, &[]);
    ask("subjects/strict-value/versions", json!({"schema": r#""string""#}));
    ask("config/strict-value", json!({"compatibility": "BACKWARD"}));
    let error = write(
        sink(topic).avro(&registry(), SCHEMA),
        Producers::One,
        OnBadRecord::Skip,
        Vec::<((), Order)>::new(),
    );
    assert_says(error.unwrap_err(), &["cannot register the schema of \"strict-value\"", "409"]);
}

/// The address of the registry, as seen by a client whose first two connections are cut.
fn registry_that_is_away_at_first() -> SchemaRegistry {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url_at(&listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for client in listener.incoming().flatten().skip(2) {
            let server = TcpStream::connect(setting("REGISTRY")).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    SchemaRegistry::new(url)
}

#[test]
fn a_registry_that_is_away_is_waited_for() {
    let topic = Topic::new("awaited", 1, &[]);
    let avro = sink(topic).avro(&registry_that_is_away_at_first(), SCHEMA);
    write(avro, Producers::AllWorkers, OnBadRecord::Skip, vec![((), order())]).unwrap();
    assert_eq!(topic.messages(0).len(), 1);
    let orders = source(topic, "g").avro::<Order>(&registry_that_is_away_at_first());
    let (orders, notices) = read(orders, OnBadRecord::Skip).unwrap();
    assert_eq!(orders, [order()]);
    assert_says(notices, &["the schema registry at", "does not answer"]);
}

#[test]
fn json_goes_out_and_in_with_the_framing() {
    let topic = Topic::new("framed", 1, &[]);
    let schema = r##"{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}"##;
    let json = sink(topic).framed_json(&registry(), schema);
    write(json, Producers::One, OnBadRecord::Stop, vec![((), Some(order())), ((), None)]).unwrap();
    let id = ask("subjects/framed-value/versions", json!({"schema": schema, "schemaType": "JSON"}))
        ["id"]
        .clone();
    let header = [&[0], &(id.as_u64().unwrap() as u32).to_be_bytes()[..], b"{"].concat();
    assert!(topic.messages(0)[0].payload().unwrap().starts_with(&header));
    assert_eq!(
        read(source(topic, "g").framed_json::<Option<Order>>(), OnBadRecord::Stop).unwrap().0,
        [Some(order()), None]
    );
}
