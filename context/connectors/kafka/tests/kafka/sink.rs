use microbeat_dstream::{BatchQueue, OnBadRecord, RunError, Storable, Text, Time};
use microbeat_kafka::encoding::{Encode, Encoding, Produce};
use microbeat_kafka::{KafkaRecord, KafkaSink, KafkaSource, ProducerRecord};
use microbeat_rig::{Captured, Rig, assert_says};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use crate::broker::{Topic, brokers, client, eventually, send};
use crate::java;

/// Who produces.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Producers {
    One,
    AllWorkers,
}

const BOTH: [Producers; 2] = [Producers::One, Producers::AllWorkers];

/// The sink's id is the topic's name.
pub(crate) fn sink(topic: Topic) -> KafkaSink {
    KafkaSink::new(brokers(), topic.0, topic.0)
}

/// Writes one batch, and returns the notices.
pub(crate) fn write<R, K, V>(
    sink: KafkaSink<K, V>,
    producers: Producers,
    policy: OnBadRecord,
    records: Vec<R>,
) -> Result<String, RunError>
where
    R: Produce + Storable,
    K: Encoding + Encode<R::Key>,
    V: Encoding + Encode<R::Value>,
{
    let mut rig = Rig::new(2);
    let records = rig.input(BatchQueue::from(vec![records]));
    let output = match producers {
        Producers::One => records.output(sink),
        Producers::AllWorkers => sink.on_all_workers(&records),
    };
    output.on_bad_record(policy);
    rig.advance(2)?;
    Ok(rig.notices())
}

fn topic_for(
    name: &str,
    producers: Producers,
    partitions: i32,
    settings: &[(&str, &str)],
) -> Topic {
    Topic::new(format!("{name}-{producers:?}").leak(), partitions, settings)
}

#[test]
fn keys_go_where_java_clients_put_them() {
    // The murmur2 hashes that Java's partitioner goes by.
    let hashes = [
        ("21", -973_932_308_i32),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    for producers in BOTH {
        let topic = topic_for("keyed", producers, 7, &[]);
        let tombstones = hashes.map(|(key, _)| (Text::from(key), None::<Text>));
        write(sink(topic), producers, OnBadRecord::Stop, tombstones.to_vec()).unwrap();
        for (key, hash) in hashes {
            assert!(topic.read((hash & i32::MAX) % 7).contains(&(key.into(), None)), "{key}");
        }
    }
}

#[test]
fn a_topic_is_copied_without_loss() {
    let kept = [("retention.ms", "-1")];
    let original = Topic::new("original", 3, &kept);
    let headers = [("h", Some("1")), ("h", None), ("", Some(""))];
    let headers = headers
        .iter()
        .fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
    let records = [
        original.record(2, "value").key("k").timestamp(7).headers(headers),
        original.record(2, "").key(""),
        original.record(1, "no key"),
        BaseRecord::to(original.0).partition(0).key("tombstone"),
    ];
    send(&client(&[]), records);
    let records_of = |topic: Topic, group: &str| {
        let mut rig = Rig::new(1);
        let records = Captured::of(&rig.input(KafkaSource::new(brokers(), group, [topic.0])));
        rig.advance(1).unwrap();
        let mut records = records.take_records();
        records.sort();
        Vec::from_iter(records.into_iter().map(|it| KafkaRecord { topic: Text::default(), ..it }))
    };
    let records = records_of(original, "original");
    for producers in BOTH {
        let copy = topic_for("copy", producers, 3, &kept);
        let copies = records.iter().cloned().map(ProducerRecord::from).collect();
        write(sink(copy), producers, OnBadRecord::Stop, copies).unwrap();
        eventually(|| (0..3).map(|partition| copy.messages(partition).len()).sum::<usize>() == 4);
        assert_eq!(records_of(copy, copy.0), records);
    }
}

#[test]
fn records_choose_their_topics_and_those_that_cannot_be_written_are_bad() {
    for producers in BOTH {
        let own = topic_for("own", producers, 1, &[]);
        let other = topic_for("other", producers, 1, &[]);
        let record = |key: &str, value: Option<f64>| ProducerRecord::new(Text::from(key), value);
        let good = [record("a", Some(0.5)), record("b", None).topic(other.0)];
        let bad = [
            (record("c", Some(f64::NAN)), "NaN"),
            (record("d", None).topic("no such\0topic"), "no such"),
            (record("e", None).partition(1), "none is number 1"),
            (record("f", None).timestamp(Time::EPOCH), "not after the epoch"),
        ];
        let sink = || sink(own).other_topics([other.0]).json();
        for (bad, cause) in bad.clone() {
            let key = format!("the key {:?}", bad.key);
            let error = write(sink(), producers, OnBadRecord::Stop, vec![bad]).unwrap_err();
            assert_says(error, &[&key, cause, "on_bad_record"]);
        }
        let all = bad.map(|(bad, _)| bad).into_iter().chain(good).collect();
        assert_says(
            write(sink(), producers, OnBadRecord::Skip, all).unwrap(),
            &["skipped a bad record"],
        );
        assert_eq!(own.read(0), [("a".into(), Some("0.5".into()))]);
        assert_eq!(other.read(0), [("b".into(), None)]);
    }
    let error = write(sink(Topic("absent")), Producers::One, OnBadRecord::Stop, vec![((), ())]);
    assert_says(error.unwrap_err(), &["\"absent\"", "Unknown topic"]);
}

fn sized(sizes: &[usize]) -> Vec<(String, String)> {
    sizes.iter().enumerate().map(|(n, &size)| (format!("key-{n}"), "x".repeat(size))).collect()
}

fn sizes_in(topic: Topic) -> Vec<usize> {
    topic.read(0).into_iter().map(|(_, value)| value.unwrap().len()).collect()
}

#[test]
fn only_a_record_that_is_too_large_by_itself_is_refused() {
    for producers in BOTH {
        let small = topic_for("small", producers, 1, &[("max.message.bytes", "65536")]);
        let sizes = [vec![100; 2500], vec![70_000, 60_000, 66_000], vec![100; 2500]].concat();
        write(sink(small), producers, OnBadRecord::Skip, sized(&sizes)).unwrap();
        assert_eq!(
            sizes_in(small),
            Vec::from_iter(sizes.into_iter().filter(|&size| size < 65_536))
        );

        let usual = topic_for("usual", producers, 1, &[]);
        let error =
            write(sink(usual), producers, OnBadRecord::Stop, sized(&[5, 2_000_000])).unwrap_err();
        assert_says(error, &["\"key-1\"", "2000005 bytes", usual.0]);
        write(sink(usual), producers, OnBadRecord::Stop, sized(&[5, 1_020_000, 6])).unwrap();
        assert_eq!(sizes_in(usual), [5, 1_020_000, 6]);
    }
}

#[test]
fn a_batch_that_takes_over_a_minute_under_a_quota_is_sent_once() {
    java::administer(&["quota", "slow", "300000"]);
    let topic = Topic::new("slow", 1, &[]);
    let records = sized(&[100_000; 230]);
    let slow = || sink(topic).set("client.id", "slow");
    write(slow(), Producers::One, OnBadRecord::Stop, records.clone()).unwrap();
    assert_eq!(topic.read(0).len(), 230);
    assert_eq!(topic.end(0), Some(231), "there is more than the records and one commit");

    let impatient = slow().set("transaction.timeout.ms", "3000");
    let error = write(impatient, Producers::One, OnBadRecord::Stop, records).unwrap_err();
    assert_says(error, &["takes longer to send than a transaction may", "max_rate"]);
}
