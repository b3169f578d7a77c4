//! The source on a cluster that lags, loses brokers and damages records.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use microbeat_dstream::{OnBadRecord, RunError, Text};
use microbeat_kafka::{KafkaRecord, KafkaSource, StartAt};
use microbeat_rig::{Captured, Rig, assert_says};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, Producer};

use crate::broker::*;

fn source(topic: Topic, group: &str) -> KafkaSource<KafkaRecord> {
    KafkaSource::new(brokers(), format!("{}-{group}", topic.0), [topic.0])
}

struct Reading {
    rig: Rig,
    values: Captured<Text>,
}

impl Reading {
    fn new(source: KafkaSource<KafkaRecord>, workers: usize) -> Self {
        let rig = Rig::new(workers);
        Self { values: Captured::of(&rig.input(source.text())), rig }
    }

    fn batch(&mut self) -> Result<Vec<Text>, RunError> {
        self.rig.advance(1)?;
        Ok(self.values.take_records())
    }

    /// Runs batches until one has records or fails.
    fn next_records(&mut self) -> Result<Vec<Text>, RunError> {
        let mut outcome = Ok(Vec::new());
        eventually(|| {
            outcome = self.batch();
            !outcome.as_ref().is_ok_and(Vec::is_empty)
        });
        outcome
    }
}

#[test]
fn a_follower_that_lags_gives_every_record() {
    let follower = Node(3);
    let properties = fs::read_to_string(follower.path("server.properties")).unwrap();
    let lagging = "\nreplica.fetch.min.bytes=100000000\nreplica.fetch.wait.max.ms=200";
    fs::write(follower.path("server.properties"), properties.clone() + lagging).unwrap();
    follower.restart();
    fs::write(follower.path("server.properties"), properties).unwrap();

    let topic = Topic::on("followed", &[&[1, follower.0]], &[]);
    let producer = client(&[("linger.ms", "0")]);
    let mut batches = Vec::new();
    // A follower learns how far it may be read only with its next fetch.
    for run in 0..5 {
        let mut reading = Reading::new(source(topic, "g").set("client.rack", "rack-3"), 1);
        for batch in 0..3 {
            let value = format!("{run}.{batch}");
            send(&producer, [topic.record(0, &value)]);
            batches.push((reading.batch().unwrap(), value));
        }
    }
    follower.restart();
    for (read, written) in batches {
        assert_eq!(read, [written.as_str()]);
    }
}

fn first_segment(node: Node, topic: Topic) -> PathBuf {
    node.path(&format!("data/{}-0/00000000000000000000.log", topic.0))
}

#[test]
fn a_flipped_byte_stops_the_job() {
    let topic = Topic::on("flipped", &[&[1]], &[]);
    topic.write(0, &["pay 100"]);
    topic.write(0, &["pay 200"]);
    let segment = first_segment(Node(1), topic);
    let at = fs::read(&segment).unwrap().windows(7).position(|bytes| bytes == b"pay 100").unwrap();
    File::options().write(true).open(&segment).unwrap().write_all_at(b"pay 9", at as u64).unwrap();
    let outcome = Reading::new(source(topic, "g"), 1).next_records();
    topic.delete();
    assert_says(outcome.unwrap_err(), &["offset 0 of partition 0", "\"flipped\"", "CRC32C"]);
}

#[test]
fn a_truncated_log_is_a_loss_although_it_has_grown_back() {
    let topic = Topic::on("truncated", &[&[1, 2]], &[("unclean.leader.election.enable", "true")]);
    topic.write(0, &["kept"]);
    let follower = Node(2).kill();
    topic.write(0, &["lost 1", "lost 2"]);
    let mut running = Reading::new(source(topic, "running"), 1);
    let mut skipping = Reading::new(source(topic, "skipping").skip_lost_offsets(), 1);
    let mut stopped = Reading::new(source(topic, "stopped"), 1);
    for (reading, group) in
        [(&mut running, "running"), (&mut skipping, "skipping"), (&mut stopped, "stopped")]
    {
        assert_eq!(reading.next_records().unwrap(), ["kept", "lost 1", "lost 2"]);
        eventually(|| topic.committed(&format!("truncated-{group}")) == rdkafka::Offset::Offset(3));
    }
    drop(stopped);

    let leader = Node(1).kill();
    drop(follower);
    eventually(|| topic.leader().is_some_and(|leader| leader.0 == 2));
    drop(leader);
    await_full_replication();
    let says = ["\"truncated\" was truncated at offset 1", "read up to 3"];
    topic.write(0, &["new 1"]);
    assert_says(Reading::new(source(topic, "stopped"), 1).next_records().unwrap_err(), &says);
    topic.write(0, &["new 2", "new 3"]);
    assert_says(Reading::new(source(topic, "stopped"), 1).next_records().unwrap_err(), &says);
    assert_says(running.next_records().unwrap_err(), &[says[0], "skip_lost_offsets"]);
    assert_eq!(skipping.next_records().unwrap(), ["new 1", "new 2", "new 3"]);
    assert_says(skipping.rig.notices(), &says);
}

#[test]
fn partitions_are_read_while_another_has_no_leader_and_the_group_cannot_commit() {
    let topic = Topic::on("leaderless", &[&[1], &[3]], &[]);
    topic.write(1, &["out of reach"]);
    topic.commit("leaderless-warm-up", 0);
    let offsets = Topic("__consumer_offsets");
    offsets.configure(&[("cleanup.policy", "compact"), ("min.insync.replicas", "3")]);
    let down = Node(3).kill();
    eventually(|| {
        let client: rdkafka::consumer::BaseConsumer = client(&[]);
        let metadata =
            rdkafka::consumer::Consumer::fetch_metadata(&client, Some(topic.0), PATIENCE);
        metadata.is_ok_and(|metadata| metadata.brokers().len() == 2)
    });

    let from_the_start = StartAt::Offsets([((topic.0.into(), 0), 0)].into());
    let mut reading = Reading::new(source(topic, "g").start_at(from_the_start), 1);
    let producer = client(&[]);
    let mut read = Vec::new();
    for value in ["a", "b", "c"] {
        send(&producer, [topic.record(0, value)]);
        read.extend(reading.batch().unwrap());
    }
    let mut notices = String::new();
    eventually(|| {
        notices += &reading.rig.notices();
        notices.contains("partition 1 of the topic \"leaderless\"")
    });
    drop(down);
    await_full_replication();
    offsets.configure(&[("cleanup.policy", "compact")]);
    assert_eq!(read, ["a", "b", "c"]);
    assert_eq!(reading.next_records().unwrap(), ["out of reach"]);
    eventually(|| topic.committed("leaderless-g") == rdkafka::Offset::Offset(3));
}

#[test]
fn an_offset_inside_an_open_transaction_is_valid() {
    let topic = Topic::new("unstable", 1, &[]);
    let producer: BaseProducer = client(&[("transactional.id", "unstable")]);
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    send(&producer, ["a", "b", "c"].map(|value| topic.record(0, value)));
    topic.commit("unstable-g", 2);
    let mut reading = Reading::new(source(topic, "g").skip_lost_offsets(), 1);
    assert!(reading.batch().unwrap().is_empty());
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(reading.next_records().unwrap(), ["c"]);
    assert!(!reading.rig.notices().contains("offset"));
}

#[test]
fn threads_and_descriptors_do_not_grow_with_the_topics() {
    let topics = Topic::many("many-", 150);
    send(&client(&[]), topics.iter().map(|topic| topic.record(0, topic.0)));
    let count = |what| fs::read_dir(format!("/proc/self/{what}")).unwrap().count();
    let before = count("task") + count("fd");
    let mut reading = Reading::new(KafkaSource::matching(brokers(), "many", "many-.*"), 2);
    assert_eq!(reading.batch().unwrap().len(), 150);
    let added = count("task") + count("fd") - before;
    Topic::delete_all(&topics);
    assert!(added < 100, "{added}");
}

#[test]
fn a_header_whose_name_is_not_text_makes_a_bad_record() {
    let topic = Topic::on("header", &[&[1]], &[]);
    let headers = OwnedHeaders::new().insert(Header { key: "spoil me", value: Some("v") });
    send(&client(&[]), [topic.record(0, "bad").headers(headers), topic.record(0, "good")]);
    // No safe client writes such a name, so it is put into the log, past the checksum.
    let segment = first_segment(Node(1), topic);
    let at = fs::read(&segment).unwrap().windows(8).position(|bytes| bytes == b"spoil me").unwrap();
    File::options().write(true).open(&segment).unwrap().write_all_at(&[0xff], at as u64).unwrap();
    let run = |policy| {
        let mut rig = Rig::new(1);
        let records =
            rig.input(source(topic, "g").set("check.crcs", "false")).on_bad_record(policy);
        let offsets = Captured::of(&records.map(|record| record.offset));
        rig.advance(1).map(|()| offsets.take_records())
    };
    let outcomes = [run(OnBadRecord::Stop), run(OnBadRecord::Skip)];
    topic.delete();
    let [stopped, skipped] = outcomes;
    assert_says(stopped.unwrap_err(), &["offset 0 of partition 0", "not UTF-8"]);
    assert_eq!(skipped.unwrap(), [1]);
}
