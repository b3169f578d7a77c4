use std::net::TcpListener;
use std::sync::mpsc;

use microbeat_dstream::{OnBadRecord, RunError, Time};
use microbeat_kafka::{KafkaRecord, KafkaSource, OffsetRange};
use microbeat_rig::{Captured, Rig, assert_says};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use crate::broker::{Topic, brokers, client, eventually, send};

/// The source's group has the topic's name.
fn source(topic: Topic) -> KafkaSource<KafkaRecord> {
    KafkaSource::new(brokers(), topic.0, [topic.0])
}

fn started(source: KafkaSource<KafkaRecord>) -> Result<Rig, RunError> {
    let mut rig = Rig::new(1);
    Captured::of(&rig.input(source));
    rig.start()?;
    Ok(rig)
}

#[test]
fn records_come_whole_and_outputs_see_their_ranges() {
    let topic = Topic::new("whole", 2, &[("retention.ms", "-1")]);
    let headers = OwnedHeaders::new().insert(Header { key: "h", value: Some("v") });
    let full = topic.record(1, "value").key("k").timestamp(7).headers(headers);
    let tombstone = BaseRecord::to(topic.0).partition(1).key("k").timestamp(8);
    send(&client(&[]), [full, tombstone]);

    let source = source(topic);
    let ranges = source.offset_ranges();
    let (sender, batches) = mpsc::channel();
    let mut rig = Rig::new(2);
    rig.input(source).foreach_batch(move |_, records| Ok(sender.send((ranges.get(), records))?));
    rig.advance(1).unwrap();

    let (ranges, records) = batches.recv().unwrap();
    let range = OffsetRange { topic: "whole".into(), partition: 1, from: 0, until: 2, records: 2 };
    assert_eq!(ranges, [range]);
    let first = KafkaRecord {
        topic: "whole".into(),
        partition: 1,
        offset: 0,
        timestamp: Some(Time::from_millis(7)),
        key: Some(b"k".to_vec()),
        value: Some(b"value".to_vec()),
        headers: vec![("h".into(), Some(b"v".to_vec()))],
    };
    let second = KafkaRecord {
        offset: 1,
        timestamp: Some(Time::from_millis(8)),
        value: None,
        headers: vec![],
        ..first.clone()
    };
    assert_eq!(records, [first, second]);
}

#[test]
fn a_deleted_topic_stops_the_job() {
    let topic = Topic::new("deleted", 1, &[]);
    let mut rig = started(source(topic)).unwrap();
    rig.advance(1).unwrap();
    topic.delete();
    let mut outcome = Ok(());
    eventually(|| {
        outcome = rig.advance(1);
        outcome.is_err()
    });
    assert_says(outcome.unwrap_err(), &["\"deleted\" was deleted", "skip_lost_offsets"]);
}

#[test]
fn undecodable_records_follow_the_policy() {
    let topic = Topic::new("undecodable", 1, &[]);
    topic.write(0, &["1", "one", "2"]);
    let run = |policy| {
        let mut rig = Rig::new(1);
        let numbers = Captured::of(&rig.input(source(topic).json::<u8>()).on_bad_record(policy));
        rig.advance(1).map(|()| numbers.take_batches())
    };
    let error = run(OnBadRecord::Stop).unwrap_err();
    assert_says(error, &["offset 1 of partition 0 of the topic \"undecodable\""]);
    assert_eq!(run(OnBadRecord::Skip).unwrap(), [[1, 2]]);
}

#[test]
fn a_wrong_address_or_topic_fails_the_start() {
    let silent_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent_server.local_addr().unwrap().to_string();
    let error = started(KafkaSource::new(&address, "g", ["t"])).err().unwrap();
    assert_says(error, &["no answer from Kafka", &address]);

    let error = started(source(Topic("no-such-topic"))).err().unwrap();
    assert_says(error, &["\"no-such-topic\"", "Unknown topic"]);
}
