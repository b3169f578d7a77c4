//! Sets up topics on the broker of `cargo xtask kafka-test`, and reads them as a plain client would.
//!
//! The tests of whole jobs, in `examples/tests/kafka`, use this file too.

#![allow(dead_code, reason = "each of the two test programs uses a part")]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rustix::process::{Pid, Signal, kill_process};

pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) fn setting(name: &str) -> String {
    std::env::var(name).expect("these tests are run by `cargo xtask kafka-test`")
}

pub(crate) fn brokers() -> String {
    setting("KAFKA_PLAIN")
}

pub(crate) fn client<C: rdkafka::config::FromClientConfig>(settings: &[(&str, &str)]) -> C {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers()).set("reconnect.backoff.max.ms", "500");
    for &(key, value) in settings {
        config.set(key, value);
    }
    config.create().unwrap()
}

/// The broker works in real time, and has no events to wait on.
#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn administer<R>(
    act: impl AsyncFnOnce(&AdminClient<DefaultClientContext>, &AdminOptions) -> R,
) -> R {
    let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(act(&client(&[]), &options))
}

/// Kills the broker, which xtask then starts again, and waits for it.
pub(crate) fn restart(topic: Topic) {
    let pid = || std::fs::read_to_string(format!("{}/pid", setting("KAFKA_DIR"))).unwrap();
    let old = pid();
    kill_process(Pid::from_raw(old.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    eventually(|| pid() != old);
    topic.await_partition(0);
}

/// Keeps the broker from answering for as long as `act` takes.
pub(crate) fn while_frozen(act: impl FnOnce()) {
    let pid = std::fs::read_to_string(format!("{}/pid", setting("KAFKA_DIR"))).unwrap();
    let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    let outcome = catch_unwind(AssertUnwindSafe(act));
    kill_process(pid, Signal::CONT).unwrap();
    if let Err(panic) = outcome {
        resume_unwind(panic);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Topic(pub(crate) &'static str);

impl Topic {
    pub(crate) fn new(name: &'static str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        for (key, value) in settings {
            topic = topic.set(key, value);
        }
        eventually(|| {
            let outcomes =
                administer(async |admin, options| admin.create_topics([&topic], options).await);
            outcomes.unwrap()[0].is_ok()
        });
        Self(name).await_partition(partitions - 1)
    }

    fn await_partition(self, partition: i32) -> Self {
        eventually(|| {
            client::<BaseConsumer>(&[])
                .fetch_watermarks(self.0, partition, Duration::from_secs(1))
                .is_ok()
        });
        self
    }

    pub(crate) fn grow_to(self, partitions: i32) {
        let grown = NewPartitions::new(self.0, partitions as usize);
        administer(async |admin, options| admin.create_partitions([&grown], options).await)
            .unwrap()
            .remove(0)
            .unwrap();
        self.await_partition(partitions - 1);
    }

    pub(crate) fn delete(self) {
        administer(async |admin, options| admin.delete_topics(&[self.0], options).await)
            .unwrap()
            .remove(0)
            .unwrap();
    }

    pub(crate) fn delete_before(self, offset: i64) {
        administer(async |admin, options| {
            admin.delete_records(&self.at(0, Offset::Offset(offset)), options).await
        })
        .unwrap();
    }

    fn at(self, partition: i32, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(self.0, partition, offset).unwrap();
        list
    }

    pub(crate) fn record(self, partition: i32, value: &str) -> BaseRecord<'_, str, str> {
        BaseRecord::to(self.0).partition(partition).payload(value)
    }

    pub(crate) fn write(self, partition: i32, values: &[&str]) {
        send(
            &client(&[("enable.idempotence", "true")]),
            values.iter().map(|value| self.record(partition, value)),
        );
    }

    pub(crate) fn committed(self, group: &str) -> Offset {
        client::<BaseConsumer>(&[("group.id", group)])
            .committed_offsets(self.at(0, Offset::Invalid), PATIENCE)
            .unwrap()
            .elements()[0]
            .offset()
    }

    /// The keys and values that a `read_committed` consumer finds in a partition.
    pub(crate) fn read(self, partition: i32) -> Vec<(String, Option<String>)> {
        let consumer: BaseConsumer = client(&[
            ("group.id", "reader"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ]);
        consumer.assign(&self.at(partition, Offset::Beginning)).unwrap();
        let text =
            |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8(bytes.to_vec()).unwrap());
        let mut pairs = Vec::new();
        for event in consumer.iter() {
            match event {
                Ok(message) => {
                    pairs.push((text(message.key()).unwrap_or_default(), text(message.payload())))
                }
                Err(KafkaError::PartitionEOF(_)) => break,
                // The consumer rides out a broker that is starting.
                Err(_) => {}
            }
        }
        pairs
    }
}

pub(crate) fn send<'a>(
    producer: &BaseProducer,
    records: impl IntoIterator<Item = BaseRecord<'a, str, str>>,
) {
    for record in records {
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}
