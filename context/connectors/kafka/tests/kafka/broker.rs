//! Sets up topics on the brokers of `cargo xtask kafka-test`, and reads them as a plain client would.
//!
//! The tests of whole jobs, in `examples/tests/kafka`, use this file too.

#![allow(dead_code, reason = "each of the two test programs uses a part")]

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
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

/// The brokers work in real time, and have no events to wait on.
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

/// One of the three brokers, by its id.
#[derive(Clone, Copy)]
pub(crate) struct Node(pub(crate) i32);

pub(crate) const NODES: [Node; 3] = [Node(1), Node(2), Node(3)];

impl Node {
    pub(crate) fn path(self, name: &str) -> PathBuf {
        PathBuf::from(format!("{}/{}/{name}", setting("KAFKA_DIR"), self.0))
    }

    fn pid(self) -> Pid {
        Pid::from_raw(fs::read_to_string(self.path("pid")).unwrap().parse().unwrap()).unwrap()
    }

    /// It stays dead until the result is dropped, and xtask then starts it again.
    pub(crate) fn kill(self) -> Down {
        fs::write(self.path("down"), "").unwrap();
        let pid = self.pid();
        kill_process(pid, Signal::KILL).unwrap();
        Down { node: self, pid }
    }

    pub(crate) fn restart(self) {
        drop(self.kill());
        await_full_replication();
    }
}

pub(crate) struct Down {
    node: Node,
    pid: Pid,
}

impl Drop for Down {
    fn drop(&mut self) {
        fs::remove_file(self.node.path("down")).unwrap();
        eventually(|| self.node.pid() != self.pid);
    }
}

/// Waits until all brokers are back, and have all that they should.
pub(crate) fn await_full_replication() {
    let is_served = |address: &str| {
        let client: BaseConsumer = client(&[("bootstrap.servers", address)]);
        client.fetch_metadata(None, Duration::from_secs(1)).is_ok_and(|metadata| {
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            metadata.brokers().len() == NODES.len()
                && partitions.all(|it| it.leader() > 0 && it.isr().len() == it.replicas().len())
        })
    };
    eventually(|| brokers().split(',').all(is_served));
}

/// Keeps all brokers from answering for as long as `act` takes.
pub(crate) fn while_frozen(act: impl FnOnce()) {
    let signal = |signal| NODES.map(|node| kill_process(node.pid(), signal).unwrap());
    signal(Signal::STOP);
    let outcome = catch_unwind(AssertUnwindSafe(act));
    signal(Signal::CONT);
    await_full_replication();
    if let Err(panic) = outcome {
        resume_unwind(panic);
    }
}

pub(crate) fn delete_group(group: &str) {
    let outcomes = administer(async |admin, options| admin.delete_groups(&[group], options).await);
    outcomes.unwrap().remove(0).unwrap();
}

#[derive(Clone, Copy)]
pub(crate) struct Topic(pub(crate) &'static str);

impl Topic {
    /// A topic that all brokers hold.
    pub(crate) fn new(name: &'static str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::create(name, partitions, TopicReplication::Fixed(NODES.len() as i32), settings)
    }

    /// A topic whose partitions are held by these brokers, and led by the first of each.
    pub(crate) fn on(name: &'static str, replicas: &[&[i32]], settings: &[(&str, &str)]) -> Self {
        let settings = [settings, &[("min.insync.replicas", "1")]].concat();
        Self::create(name, replicas.len() as i32, TopicReplication::Variable(replicas), &settings)
    }

    /// Many topics at once, with one partition each.
    pub(crate) fn many(prefix: &str, count: usize) -> Vec<Self> {
        let topics = Vec::from_iter((0..count).map(|n| Self(format!("{prefix}{n}").leak())));
        let new = topics.iter().map(|topic| {
            NewTopic::new(topic.0, 1, TopicReplication::Fixed(1)).set("min.insync.replicas", "1")
        });
        let new = Vec::from_iter(new);
        administer(async |admin, options| admin.create_topics(&new, options).await).unwrap();
        await_full_replication();
        topics
    }

    fn create(
        name: &'static str,
        partitions: i32,
        replication: TopicReplication<'_>,
        settings: &[(&str, &str)],
    ) -> Self {
        let mut topic = NewTopic::new(name, partitions, replication);
        for (key, value) in settings {
            topic = topic.set(key, value);
        }
        eventually(|| {
            let outcomes =
                administer(async |admin, options| admin.create_topics([&topic], options).await);
            outcomes.unwrap()[0].is_ok()
        });
        Self(name).await_partitions(partitions)
    }

    fn await_partitions(self, count: i32) -> Self {
        eventually(|| (0..count).all(|partition| self.end(partition).is_some()));
        await_full_replication();
        self
    }

    /// The last stable offset, if the leader answers.
    pub(crate) fn end(self, partition: i32) -> Option<i64> {
        let client: BaseConsumer = client(&[]);
        client.fetch_watermarks(self.0, partition, Duration::from_secs(1)).ok().map(|(_, end)| end)
    }

    /// That of the first partition, if it has one.
    pub(crate) fn leader(self) -> Option<Node> {
        let metadata =
            client::<BaseConsumer>(&[]).fetch_metadata(Some(self.0), Duration::from_secs(1));
        let leader = metadata.ok()?.topics()[0].partitions().first()?.leader();
        (leader > 0).then_some(Node(leader))
    }

    /// Replaces all of the topic's own settings.
    pub(crate) fn configure(self, settings: &[(&str, &str)]) {
        let mut config = AlterConfig::new(ResourceSpecifier::Topic(self.0));
        for (key, value) in settings {
            config = config.set(key, value);
        }
        let outcomes =
            administer(async |admin, options| admin.alter_configs([&config], options).await);
        outcomes.unwrap().remove(0).unwrap();
    }

    pub(crate) fn commit(self, group: &str, offset: i64) {
        let client: BaseConsumer = client(&[("group.id", group)]);
        eventually(|| client.commit(&self.at(0, Offset::Offset(offset)), CommitMode::Sync).is_ok());
    }

    pub(crate) fn grow_to(self, partitions: i32) {
        let grown = NewPartitions::new(self.0, partitions as usize);
        administer(async |admin, options| admin.create_partitions([&grown], options).await)
            .unwrap()
            .remove(0)
            .unwrap();
        self.await_partitions(partitions);
    }

    pub(crate) fn delete(self) {
        Self::delete_all(&[self]);
    }

    pub(crate) fn delete_all(topics: &[Self]) {
        let names = Vec::from_iter(topics.iter().map(|topic| topic.0));
        for outcome in
            administer(async |admin, options| admin.delete_topics(&names, options).await).unwrap()
        {
            outcome.unwrap();
        }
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

    /// The keys and values of [`messages`](Self::messages), as text.
    pub(crate) fn read(self, partition: i32) -> Vec<(String, Option<String>)> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let pair = |it: &OwnedMessage| (text(it.key().unwrap_or_default()), it.payload().map(text));
        self.messages(partition).iter().map(pair).collect()
    }

    /// What a `read_committed` consumer finds in a partition, once no transaction is open there.
    pub(crate) fn messages(self, partition: i32) -> Vec<OwnedMessage> {
        let uncommitted: BaseConsumer = client(&[("isolation.level", "read_uncommitted")]);
        eventually(|| {
            let all = uncommitted.fetch_watermarks(self.0, partition, Duration::from_secs(1));
            all.is_ok_and(|(_, end)| Some(end) == self.end(partition))
        });
        let consumer: BaseConsumer = client(&[
            ("group.id", "reader"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ]);
        consumer.assign(&self.at(partition, Offset::Beginning)).unwrap();
        let mut messages = Vec::new();
        for event in consumer.iter() {
            match event {
                Ok(message) => messages.push(message.detach()),
                Err(KafkaError::PartitionEOF(_)) => break,
                // The consumer rides out a broker that is starting.
                Err(_) => {}
            }
        }
        messages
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
