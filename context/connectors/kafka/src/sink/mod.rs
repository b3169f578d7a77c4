//! A stream into topics, exactly once.

mod encoded;
pub mod encoding;
mod markers;
mod opening;
mod options;
mod owner;
mod producer;
mod record;
mod refusals;
mod retry;
mod sharded;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;

use microbeat_dstream::{
    Batch, BoxError, DStream, Data, Delivery, Origin, Output, SavedBatch, Sink, SinkContext,
    SinkWriter, Storable, Time,
};

use self::encoded::{Encoded, Encodings, Unencodable};
#[cfg(feature = "registry")]
use self::encoding::{Avro, FramedJson};
use self::encoding::{Encode, Encoding, Json, Raw};
use self::markers::Scope;
use self::options::SinkOptions;
use self::record::Produce;
pub use self::record::{Payload, ProducerRecord};
use self::transactions::{Shard, Transactions};
use crate::client::{ClientSettings, OAuthToken};
use crate::partition::TopicPartition;
#[cfg(feature = "registry")]
use crate::registry::SchemaRegistry;

/// Writes pairs of key and value, or [`ProducerRecord`]s, partitioned as Java clients do. With a
/// checkpoint, a `read_committed` reader sees each once. Pass it to [`DStream::output`].
///
/// `K` and `V` are the [`encoding`]s of keys and values. By default both are [`Payload`]s.
#[must_use]
pub struct KafkaSink<K = Raw, V = Raw> {
    options: SinkOptions,
    encodings: Encodings<K, V>,
    transactions: Option<Box<Transactions>>,
}

impl KafkaSink {
    /// `id` is the transactional id. It must be the same in every run of the job, and no other
    /// job or sink may have it. The topic must exist.
    pub fn new(
        brokers: impl Into<String>,
        id: impl Into<String>,
        topic: impl Into<String>,
    ) -> Self {
        let options = SinkOptions {
            client: ClientSettings::new(brokers.into()),
            id: id.into(),
            topics: vec![topic.into()],
            settled: BTreeMap::new(),
        };
        Self { options, encodings: Encodings { keys: Raw, values: Raw }, transactions: None }
    }
}

impl<K: Encoding, V: Encoding> KafkaSink<K, V> {
    /// Passes a setting to librdkafka, such as `security.protocol`. Values are never logged or stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.client.set(key, value);
        self
    }

    /// Signs in as [`KafkaSource::oauth`](crate::KafkaSource::oauth) does.
    pub fn oauth(
        mut self,
        make_token: impl Fn() -> Result<OAuthToken, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.options.client.use_oauth(Arc::new(make_token));
        self
    }

    /// Names more topics that records go to. They are checked at the start, and their schemas are
    /// registered. [`on_all_workers`](Self::on_all_workers) writes to no others.
    pub fn other_topics(mut self, topics: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.topics.extend(topics.into_iter().map(Into::into));
        self
    }

    /// Says whether the batch at `time` is in the topic, for a job that has stopped because the
    /// batch's marker has expired. It has no effect on any other batch.
    pub fn was_written(mut self, time: Time, was_written: bool) -> Self {
        self.options.settled.insert(time, was_written);
        self
    }

    /// Writes the values as JSON. One that is `null`, such as `None`, is a tombstone.
    pub fn json(self) -> KafkaSink<K, Json> {
        self.with_values(Json)
    }

    /// Writes the values as JSON behind a schema registry's framing. The JSON Schema `schema` is
    /// registered at the start, under the subject `<topic>-value`.
    #[cfg(feature = "registry")]
    pub fn framed_json(
        self,
        registry: &SchemaRegistry,
        schema: impl Into<String>,
    ) -> KafkaSink<K, FramedJson> {
        self.with_values(FramedJson::new(registry, schema.into()))
    }

    /// Writes the values as Avro. `schema` is registered at the start, under the subject
    /// `<topic>-value`. A value that is `None` is a tombstone.
    #[cfg(feature = "registry")]
    pub fn avro(self, registry: &SchemaRegistry, schema: impl Into<String>) -> KafkaSink<K, Avro> {
        self.with_values(Avro::new(registry, schema.into()))
    }

    /// Writes the keys as Avro. `schema` is registered at the start, under the subject `<topic>-key`.
    #[cfg(feature = "registry")]
    pub fn avro_keys(
        self,
        registry: &SchemaRegistry,
        schema: impl Into<String>,
    ) -> KafkaSink<Avro, V> {
        let encodings =
            Encodings { keys: Avro::new(registry, schema.into()), values: self.encodings.values };
        KafkaSink { options: self.options, encodings, transactions: None }
    }

    /// Adds an output to `stream` for which every worker produces, so that a cluster's output does
    /// not pass through process 0.
    ///
    /// Each partition is written by one worker, in that worker's transaction. Readers still see each
    /// record once, but may see some partitions of a batch before others. Records with neither a key
    /// nor a partition all go to partition 0.
    #[track_caller]
    pub fn on_all_workers<R>(self, stream: &DStream<R>) -> Output
    where
        R: Produce + Storable,
        K: Encode<R::Key>,
        V: Encode<R::Value>,
    {
        sharded::attach(stream, self.options, self.encodings)
    }

    fn with_values<W>(self, values: W) -> KafkaSink<K, W> {
        let encodings = Encodings { keys: self.encodings.keys, values };
        KafkaSink { options: self.options, encodings, transactions: None }
    }
}

/// A worker's records, in runs that each have their place in the batch.
type Runs = Vec<(Origin, Encoded)>;

impl<R, K, V> Sink<R> for KafkaSink<K, V>
where
    R: Produce + Data,
    K: Encode<R::Key>,
    V: Encode<R::Value>,
{
    type Part = Runs;
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "kafka_sink"
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        let opened =
            opening::open(&self.options, &context, Scope::Batch, self.transactions.is_some())?;
        self.encodings.prepare(&self.options.topics, &context.control)?;
        let last_batch = opened.last_batch;
        let transactions = Transactions::of_batches(self.options.clone(), context, opened);
        self.transactions = Some(Box::new(transactions));
        Ok(last_batch)
    }

    fn last_saved(&self) -> Option<SavedBatch> {
        self.transactions.as_ref()?.last_saved.clone()
    }

    fn join(&mut self, context: SinkContext) -> Result<(), BoxError> {
        self.encodings.prepare(&self.options.topics, &context.control)
    }

    fn writer(
        &mut self,
        context: SinkContext,
    ) -> Result<impl SinkWriter<R, Runs> + use<R, K, V>, BoxError> {
        Ok(EncodingWriter {
            encodings: self.encodings.clone(),
            context,
            runs: Runs::new(),
            record_bytes: 0,
        })
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Runs>) -> Result<(), BoxError> {
        let transactions = self.transactions.as_mut().ok_or("the sink was not opened")?;
        let mut runs = Vec::from_iter(parts.into_iter().flatten());
        runs.sort_by(|(one, _), (other, _)| one.cmp(other));
        let records = Vec::from_iter(runs.into_iter().map(|(_, records)| records));
        let marker = TopicPartition::new(self.options.topic(), 0);
        let shard = (!records.is_empty()).then(|| Shard { marker: marker.clone(), records });
        transactions.write(batch, shard.as_slice())?;
        if shard.is_none() && (batch.replayed || transactions.markers.is_renewal_due()) {
            transactions.markers.renew(&[marker], Scope::Batch);
        }
        Ok(())
    }
}

/// So that one huge record does not make the next run reserve as much for each of its own.
const MAX_RESERVED_BYTES: usize = 1024;

struct EncodingWriter<K, V> {
    encodings: Encodings<K, V>,
    context: SinkContext,
    runs: Runs,
    /// The mean size of the last run's records, up to [`MAX_RESERVED_BYTES`].
    record_bytes: usize,
}

impl<R: Produce, K: Encode<R::Key>, V: Encode<R::Value>> SinkWriter<R, Runs>
    for EncodingWriter<K, V>
{
    fn write(&mut self, origin: &Origin, records: &mut Vec<R>) -> Result<(), BoxError> {
        let mut run = Encoded::with_room(records.len(), self.record_bytes);
        for record in records.drain(..) {
            if let Err(Unencodable { position, cause }) = self.encodings.encode(record, &mut run) {
                self.context.reject(position, cause)?;
            }
        }
        if !run.is_empty() {
            self.record_bytes = run.record_bytes().min(MAX_RESERVED_BYTES);
            self.runs.push((origin.clone(), run));
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<Runs, BoxError> {
        Ok(std::mem::take(&mut self.runs))
    }
}
