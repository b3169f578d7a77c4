//! Word count from a topic of two partitions, and a consumer that does nothing else.
//!
//! Both measure from the first record to the last, so that connecting is left out, as for the peers.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use microbeat::kafka::KafkaSource;
use microbeat::prelude::*;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use xtask_bench::cpu_secs;

use crate::digest::Total;
use crate::jobs::{SECOND, conf, word_counts};

const TOPIC: &str = "corpus";
const PARTITIONS: i32 = 2;
/// The producer's queue holds 100,000 messages.
const FLUSH_EVERY: i32 = 90_000;

/// A reading of the wall clock and of the process's processor time.
struct Moment {
    at: Instant,
    cpu_secs: f64,
}

impl Moment {
    fn now() -> Self {
        Self { at: Instant::now(), cpu_secs: cpu_secs() }
    }

    fn figures_since(&self, earlier: &Self) -> String {
        let secs = (self.at - earlier.at).as_secs_f64();
        format!("secs={secs:.4} cpu_secs={:.3}", self.cpu_secs - earlier.cpu_secs)
    }
}

fn config(brokers: &str) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers).clone()
}

pub(crate) fn fill(brokers: &str, corpus: &str) -> Result<String, BoxError> {
    let admin: AdminClient<_> = config(brokers).create()?;
    let topic = NewTopic::new(TOPIC, PARTITIONS, TopicReplication::Fixed(1));
    tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(admin.create_topics([&topic], &AdminOptions::new()))?;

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
    let consumer: BaseConsumer = config(brokers)
        .set("group.id", "bare")
        .set("fetch.queue.backoff.ms", "5")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in 0..PARTITIONS {
        partitions.add_partition_offset(TOPIC, partition, Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;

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
    let first_record = Arc::new(OnceLock::new());
    let lines = ssc.input(KafkaSource::new(brokers, group, [TOPIC]).text()).inspect({
        let first_record = first_record.clone();
        move |_| {
            first_record.get_or_init(Moment::now);
        }
    });
    let total = Total::of(&word_counts(&lines));
    let (sender, batch_ends) = mpsc::channel();
    ssc.on_event(move |event| {
        if let Event::BatchCompleted(_) = event {
            let _ = sender.send(Moment::now());
        }
    });

    ssc.start()?;
    ssc.await_termination()?;
    let began = first_record.get().ok_or("no record came")?;
    let ended = batch_ends.iter().last().ok_or("no batch completed")?;
    Ok(format!("{} sum={}", ended.figures_since(began), total.get().sum))
}
