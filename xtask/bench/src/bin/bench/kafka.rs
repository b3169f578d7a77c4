//! Word count from a topic of two partitions, and a consumer that does nothing else.

use std::time::Instant;

use microbeat::kafka::KafkaSource;
use microbeat::prelude::*;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::digest::Total;
use crate::files::word_counts;
use crate::{SECOND, conf};
use xtask_bench::cpu_secs;

const TOPIC: &str = "corpus";

fn config(brokers: &str) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers).clone()
}

pub(crate) fn fill(brokers: &str, corpus: &str) -> Result<String, BoxError> {
    let (admin, topic) = (
        config(brokers).create::<AdminClient<_>>()?,
        NewTopic::new(TOPIC, 2, TopicReplication::Fixed(1)),
    );
    tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(admin.create_topics([&topic], &AdminOptions::new()))?;
    let producer: BaseProducer = config(brokers).set("enable.idempotence", "true").create()?;
    for (n, line) in (0..).zip(std::fs::read_to_string(corpus)?.lines()) {
        producer
            .send(BaseRecord::<(), _>::to(TOPIC).partition(n % 2).payload(line))
            .map_err(|(error, _)| error)?;
        (n % 90_000 == 0).then(|| producer.flush(60 * SECOND)).transpose()?;
    }
    Ok(producer.flush(60 * SECOND).map(|()| String::new())?)
}

/// Both measure from the first record to the last, so that connecting is left out, as for the peers.
pub(crate) fn bare(brokers: &str, records: usize) -> Result<String, BoxError> {
    let consumer: BaseConsumer = config(brokers)
        .set("group.id", "bare")
        .set("fetch.queue.backoff.ms", "5")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    (0..2).try_for_each(|partition| {
        partitions.add_partition_offset(TOPIC, partition, Offset::Beginning)
    })?;
    consumer.assign(&partitions)?;
    let mut messages = consumer.iter().take(records).peekable();
    messages.peek();
    let (began, cpu) = (Instant::now(), cpu_secs());
    let bytes = messages
        .map(|message| message.map(|message| message.payload_len()))
        .sum::<Result<usize, _>>()?;
    Ok(format!(
        "secs={:.4} cpu_secs={:.3} bytes={bytes}",
        began.elapsed().as_secs_f64(),
        cpu_secs() - cpu
    ))
}

pub(crate) fn count(brokers: &str) -> Result<String, BoxError> {
    let (ssc, first) = (
        StreamingContext::new(conf().drain(true), SECOND)?,
        std::sync::Arc::new(std::sync::OnceLock::new()),
    );
    let (began, (send, ends)) = (first.clone(), std::sync::mpsc::channel());
    let lines = ssc
        .input(KafkaSource::new(brokers, format!("count-{}", std::process::id()), [TOPIC]).text());
    let total = Total::of(&word_counts(
        &lines.inspect(move |_| _ = began.get_or_init(|| (Instant::now(), cpu_secs()))),
    ));
    ssc.add_streaming_listener(move |event: &Event| {
        _ = matches!(event, Event::BatchCompleted(_))
            .then(|| send.send((Instant::now(), cpu_secs())))
    });
    ssc.start().and_then(|()| ssc.await_termination())?;
    let ((began, cpu_before), (ended, cpu)) =
        first.get().zip(ends.iter().last()).ok_or("no record came")?;
    Ok(format!(
        "secs={:.4} cpu_secs={:.3} sum={}",
        (ended - *began).as_secs_f64(),
        cpu - cpu_before,
        total.get().sum
    ))
}
