//! Word count from a topic of two partitions, and a consumer that does nothing else. The timing
//! and the handling of topics also serve `kafka_json`.
//!
//! All measure from the first record to the last, so that connecting is left out, as for the peers.

use std::ops::Range;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use microbeat::Data;
use microbeat::kafka::KafkaSource;
use microbeat::prelude::*;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use xtask_bench::process_cpu_secs;

use crate::digest::Total;
use crate::jobs::{SECOND, conf, word_counts};

const TOPIC: &str = "corpus";
pub(crate) const PARTITIONS: i32 = 2;
/// The producer's queue holds 100,000 messages.
pub(crate) const FLUSH_EVERY: i32 = 90_000;

/// A reading of the wall clock and of the process's processor time.
pub(crate) struct Moment {
    at: Instant,
    cpu_secs: f64,
}

impl Moment {
    pub(crate) fn now() -> Self {
        Self { at: Instant::now(), cpu_secs: process_cpu_secs() }
    }

    pub(crate) fn figures_since(&self, earlier: &Self) -> String {
        let secs = (self.at - earlier.at).as_secs_f64();
        format!("secs={secs:.4} cpu_secs={:.3}", self.cpu_secs - earlier.cpu_secs)
    }
}

/// Times a job from its first record to the end of its last batch.
#[derive(Default)]
pub(crate) struct Stopwatch {
    first_record: Arc<OnceLock<Moment>>,
}

impl Stopwatch {
    /// Returns the same records, the first of which starts the stopwatch.
    pub(crate) fn start_at_first<T: Data>(&self, records: &DStream<T>) -> DStream<T> {
        let first_record = self.first_record.clone();
        records.inspect(move |_| {
            first_record.get_or_init(Moment::now);
        })
    }

    /// Runs the job to its end, and returns the figures.
    pub(crate) fn run(&self, ssc: &StreamingContext) -> Result<String, BoxError> {
        let (sender, batch_ends) = mpsc::channel();
        ssc.on_event(move |event| {
            if let Event::BatchCompleted(_) = event {
                let _ = sender.send(Moment::now());
            }
        });
        ssc.start()?;
        ssc.await_termination()?;
        let began = self.first_record.get().ok_or("no record came")?;
        let ended = batch_ends.try_iter().last().ok_or("no batch completed")?;
        Ok(ended.figures_since(began))
    }
}

pub(crate) fn config(brokers: &str) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers).clone()
}

pub(crate) fn create_topic(brokers: &str, name: &str) -> Result<(), BoxError> {
    let admin: AdminClient<_> = config(brokers).create()?;
    let topic = NewTopic::new(name, PARTITIONS, TopicReplication::Fixed(1));
    await_admin(admin.create_topics([&topic], &AdminOptions::new()))
}

pub(crate) fn delete_topic(brokers: &str, name: &str) -> Result<(), BoxError> {
    let admin: AdminClient<_> = config(brokers).create()?;
    await_admin(admin.delete_topics(&[name], &AdminOptions::new()))
}

fn await_admin(
    request: impl Future<Output = KafkaResult<Vec<TopicResult>>>,
) -> Result<(), BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    for result in runtime.block_on(request)? {
        result.map_err(|(topic, code)| format!("the topic {topic:?}: {code}"))?;
    }
    Ok(())
}

/// A consumer of these partitions from their beginnings, which commits nothing.
pub(crate) fn plain_reader(
    mut settings: ClientConfig,
    topic: &str,
    ids: Range<i32>,
) -> Result<BaseConsumer, BoxError> {
    let consumer: BaseConsumer = settings
        .set("group.id", "bare")
        .set("fetch.queue.backoff.ms", "5")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in ids {
        partitions.add_partition_offset(topic, partition, Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;
    Ok(consumer)
}

pub(crate) fn fill(brokers: &str, corpus: &str) -> Result<String, BoxError> {
    create_topic(brokers, TOPIC)?;
    let producer: BaseProducer = config(brokers).set("enable.idempotence", "true").create()?;
    for (number, line) in (0..).zip(std::fs::read_to_string(corpus)?.lines()) {
        let record = BaseRecord::<(), _>::to(TOPIC).partition(number % PARTITIONS).payload(line);
        producer.send(record).map_err(|(error, _)| error)?;
        if number % FLUSH_EVERY == 0 {
            producer.flush(60 * SECOND)?;
        }
    }
    producer.flush(60 * SECOND)?;
    Ok(String::new())
}

pub(crate) fn bare(brokers: &str, records: usize) -> Result<String, BoxError> {
    let consumer = plain_reader(config(brokers), TOPIC, 0..PARTITIONS)?;
    let mut messages = consumer.iter().take(records).peekable();
    messages.peek();
    let began = Moment::now();
    let mut bytes = 0;
    for message in messages {
        bytes += message?.payload_len();
    }
    Ok(format!("{} bytes={bytes}", Moment::now().figures_since(&began)))
}

pub(crate) fn count(brokers: &str) -> Result<String, BoxError> {
    let ssc = StreamingContext::new(conf().drain(true), SECOND)?;
    let group = format!("count-{}", std::process::id());
    let stopwatch = Stopwatch::default();
    let lines = ssc.input(KafkaSource::new(brokers, group, [TOPIC]).text());
    let total = Total::of(&word_counts(&stopwatch.start_at_first(&lines)));
    let figures = stopwatch.run(&ssc)?;
    Ok(format!("{figures} sum={}", total.get().sum))
}
