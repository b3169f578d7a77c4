//! Exactly once from Kafka to Kafka with JSON values, and the modes that fill and check its topics.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;
use std::thread;
use std::time::Instant;

use microbeat::kafka::{KafkaSink, KafkaSource};
use microbeat::prelude::*;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::clicks::{Charge, Click, hash};
use crate::digest::Digest;
use crate::jobs::{SECOND, conf};
use crate::kafka::{
    FLUSH_EVERY, Moment, PARTITIONS, Stopwatch, config, create_topic, delete_topic, plain_reader,
};

const INPUT_TOPIC: &str = "clicks";
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the job over the whole input, into a new topic.
pub(crate) fn run(brokers: &str, output: &str) -> Result<String, BoxError> {
    create_topic(brokers, output)?;
    let checkpoint = tempfile::tempdir()?;
    let ssc = StreamingContext::new(conf().drain(true), SECOND)?;
    ssc.checkpoint(checkpoint.path())?;
    // An id that an earlier run had used would bring that run's last batch with it.
    let id = format!("{output}-{}", std::process::id());

    let stopwatch = Stopwatch::default();
    let clicks = ssc.input(KafkaSource::new(brokers, &id, [INPUT_TOPIC]).json::<Click>());
    let charges = stopwatch.start_at_first(&clicks).map(|click| (click.user, click.into_charge()));
    let records = charges.map_with_state(|user, charge: Option<Charge>, total: &mut State<u64>| {
        let mut charge = charge?;
        charge.add_to(total.get_or_default());
        Some((Text::from(user.to_string()), charge))
    });
    records.output(KafkaSink::new(brokers, &id, output).json());
    stopwatch.run(&ssc)
}

/// The same work with no engine: a thread for each partition, and no shuffle, checkpoint or transaction.
pub(crate) fn bare(brokers: &str, output: &str) -> Result<String, BoxError> {
    create_topic(brokers, output)?;
    let began = &OnceLock::new();
    thread::scope(|scope| {
        let spawn = |id| scope.spawn(move || charge_partition(brokers, id, output, began));
        let threads = Vec::from_iter((0..PARTITIONS).map(spawn));
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    Ok(Moment::now().figures_since(began.get().ok_or("no record came")?))
}

fn charge_partition(
    brokers: &str,
    partition: i32,
    output: &str,
    began: &OnceLock<Moment>,
) -> Result<(), BoxError> {
    let mut settings = config(brokers);
    settings.set("enable.partition.eof", "true").set("check.crcs", "true");
    let consumer = plain_reader(settings, INPUT_TOPIC, partition..partition + 1)?;
    let producer: BaseProducer = config(brokers)
        .set("enable.idempotence", "true")
        .set("delivery.report.only.error", "true")
        .set("linger.ms", "100")
        .create()?;
    let mut totals = HashMap::new();
    let mut json = Vec::new();
    for message in consumer.iter() {
        let message = match message {
            Err(KafkaError::PartitionEOF(_)) => break,
            message => message?,
        };
        began.get_or_init(Moment::now);
        let click: Click = serde_json::from_str(message.payload_view().ok_or("no value")??)?;
        let total = totals.entry(click.user).or_default();
        let mut charge = click.into_charge();
        charge.add_to(total);
        json.clear();
        serde_json::to_writer(&mut json, &charge)?;
        let key = message.key().ok_or("no key")?;
        let mut record = BaseRecord::to(output).partition(partition).key(key).payload(&json);
        while let Err((error, unsent)) = producer.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            thread::sleep(Duration::from_millis(1));
            record = unsent;
        }
    }
    Ok(producer.flush(PATIENCE)?)
}

/// Fills a new topic with clicks, and returns the digest that the job's output must have.
///
/// Clicks are keyed by user, so each user's are in one order and the running totals have one answer.
pub(crate) fn fill(brokers: &str, topic: &str, records: u64) -> Result<String, BoxError> {
    create_topic(brokers, topic)?;
    let producer: BaseProducer = config(brokers)
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random")
        .create()?;
    let mut totals = HashMap::new();
    let mut expected = Digest::default();
    for number in 0..records {
        let click = Click::generate(number);
        let key = click.user.to_string();
        let json = serde_json::to_vec(&click)?;
        let record = BaseRecord::to(topic).key(&key).payload(&json);
        producer.send(record).map_err(|(error, _)| error)?;
        if number % FLUSH_EVERY as u64 == 0 {
            producer.flush(PATIENCE)?;
        }

        let total = totals.entry(click.user).or_default();
        let mut charge = click.into_charge();
        charge.add_to(total);
        expected = expected.add(record_hash(key.as_bytes(), &serde_json::to_vec(&charge)?));
    }
    producer.flush(PATIENCE)?;
    Ok(expected.to_string())
}

/// Returns the digest of a topic's committed records, and deletes the topic to free the disk.
pub(crate) fn digest_and_delete(brokers: &str, topic: &str) -> Result<String, BoxError> {
    await_transactions(brokers, topic)?;
    let mut settings = config(brokers);
    settings.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
    let consumer = plain_reader(settings, topic, 0..PARTITIONS)?;
    let mut digest = Digest::default();
    let mut ended = HashSet::new();
    while ended.len() < PARTITIONS as usize {
        match consumer.poll(PATIENCE).ok_or("the broker sent nothing")? {
            Ok(message) => {
                let key = message.key().unwrap_or_default();
                digest = digest.add(record_hash(key, message.payload().unwrap_or_default()));
            }
            Err(KafkaError::PartitionEOF(partition)) => {
                ended.insert(partition);
            }
            Err(error) => return Err(error.into()),
        }
    }
    drop(consumer);
    delete_topic(brokers, topic)?;
    Ok(digest.to_string())
}

/// Waits until no transaction is open, since a commit returns before readers can see its records.
fn await_transactions(brokers: &str, topic: &str) -> Result<(), BoxError> {
    let stable: BaseConsumer = config(brokers).set("isolation.level", "read_committed").create()?;
    let all: BaseConsumer = config(brokers).set("isolation.level", "read_uncommitted").create()?;
    let began = Instant::now();
    for partition in 0..PARTITIONS {
        while stable.fetch_watermarks(topic, partition, PATIENCE)?
            != all.fetch_watermarks(topic, partition, PATIENCE)?
        {
            if began.elapsed() > PATIENCE {
                return Err(format!("a transaction was left open in {topic:?}").into());
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}

fn record_hash(key: &[u8], value: &[u8]) -> u64 {
    hash((key, value))
}
