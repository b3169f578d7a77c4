//! Writes each batch in one transaction, and once, however often that must be tried.

use std::time::Instant;

use microbeat_dstream::{Batch, BoxError, SavedBatch, SinkContext, Time};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::encoded::{Encoded, Outgoing};
use super::markers::{self, Marker, Markers, Scope, Writer};
use super::opening::Opened;
use super::options::SinkOptions;
use super::owner::Owner;
use super::producer::{SendError, Transactional};
use super::refusals::Refusals;
use super::retry::{code_of, is_transient, persist};
use crate::client::{ServeEvents, Undelivered};
use crate::partition::TopicPartition;

const BATCH_SETTING: &str = "batch.size";
/// librdkafka's own.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;

/// The records that one marker vouches for.
pub(super) struct Shard {
    pub(super) marker: TopicPartition,
    pub(super) records: Vec<Encoded>,
}

/// One transactional id's writing, from batch to batch.
pub(super) struct Transactions {
    options: SinkOptions,
    context: SinkContext,
    id: String,
    scope: Scope,
    writer: Writer,
    /// The latest batch that was written before the sink was opened.
    last_batch: Option<Time>,
    /// That batch, if a run with this checkpoint wrote it.
    pub(super) last_saved: Option<SavedBatch>,
    pub(super) markers: Markers,
    /// One that fails is dropped, and the markers show how its transaction ended.
    producer: Option<Transactional>,
}

/// A record, with its number in the batch and where it goes.
struct Addressed<'a> {
    number: usize,
    shard: usize,
    topic: &'a str,
    partition: Option<i32>,
    record: Outgoing<'a>,
}

enum Attempt {
    Done,
    /// It has failed, and something was learned that lets the next get further.
    Adjusted,
}

impl Transactions {
    pub(super) fn of_batches(options: SinkOptions, context: SinkContext, opened: Opened) -> Self {
        Self {
            id: options.id.clone(),
            scope: Scope::Batch,
            writer: Writer::new(&context),
            last_batch: opened.last_batch,
            last_saved: opened.last_saved,
            options,
            context,
            markers: opened.markers,
            producer: Some(opened.producer),
        }
    }

    pub(super) fn of_worker(options: SinkOptions, context: SinkContext) -> Result<Self, BoxError> {
        Ok(Self {
            id: options.worker_id(context.worker),
            scope: Scope::Partition,
            writer: Writer::new(&context),
            last_batch: None,
            last_saved: None,
            markers: Markers::new(&options)?,
            options,
            context,
            producer: None,
        })
    }

    pub(super) fn write(&mut self, batch: Batch, shards: &[Shard]) -> Result<(), BoxError> {
        self.markers.broker.client.serve_events();
        if let Some(producer) = &self.producer {
            producer.serve_events();
        }
        if shards.is_empty() {
            return Ok(());
        }
        let problem = self.options.problem();
        let control = self.context.control.clone();
        let mut refusals = Refusals::default();
        let mut may_be_written = batch.replayed;
        let outcome = persist(&problem, &control, is_transient, || {
            let may_be_written = std::mem::replace(&mut may_be_written, true);
            while let Attempt::Adjusted =
                self.attempt(batch, shards, may_be_written, &mut refusals)?
            {}
            Ok(())
        });
        outcome.map_err(|error| format!("{problem}: {error}").into())
    }

    fn attempt(
        &mut self,
        batch: Batch,
        shards: &[Shard],
        may_be_written: bool,
        refusals: &mut Refusals,
    ) -> Result<Attempt, BoxError> {
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => self.connect()?,
        };
        let is_due =
            if may_be_written { self.unwritten(batch, shards)? } else { vec![true; shards.len()] };
        let began = Instant::now();
        let outcome = match self.transact(&producer, batch, shards, &is_due, refusals) {
            Ok(Ok(())) => {
                self.producer = Some(producer);
                return Ok(Attempt::Done);
            }
            Ok(Err(_)) if began.elapsed() >= producer.timeout => Err(format!(
                "the batch takes longer to send than a transaction may, which is {:?}. Make batches smaller with \
                 `max_rate`, or raise `transaction.timeout.ms` and the brokers' `transaction.max.timeout.ms`",
                producer.timeout
            )
            .into()),
            Ok(Err(SendError::Record(undelivered))) => self.adjust(undelivered, shards, refusals),
            Ok(Err(SendError::Other(error))) => return Err(error.into()),
            Err(error) => Err(error),
        };
        // A transaction that is left open would hold up all readers until it times out.
        if outcome.as_ref().is_err_and(|error| !is_transient(error)) {
            drop(producer);
            let _ = self.connect();
        }
        outcome
    }

    /// A producer is fenced when its coordinator has given up on it, but also when a second job takes
    /// its id. Which it was can be told only after connecting, which stops the other's writing.
    fn connect(&self) -> Result<Transactional, BoxError> {
        let producer = Transactional::connect(&self.options.client, &self.id)?;
        match self.scope {
            Scope::Batch => self.check_no_other_has_written()?,
            Scope::Partition => Owner::new(&self.options, &self.context)?.check()?,
        }
        Ok(producer)
    }

    fn check_no_other_has_written(&self) -> Result<(), BoxError> {
        let first = TopicPartition::new(self.options.topic(), 0);
        let Some(marker) = self.markers.read([&first])?.remove(&first) else { return Ok(()) };
        let is_new = marker.time > self.last_batch.unwrap_or(Time::EPOCH);
        if marker.scope != self.scope || is_new && marker.writer != Some(self.writer) {
            let id = &self.id;
            return Err(format!(
                "another job or sink writes with the id {id:?}. Stop that, or give each its own id"
            )
            .into());
        }
        Ok(())
    }

    /// Says for each shard whether it has yet to be written.
    fn unwritten(&self, batch: Batch, shards: &[Shard]) -> Result<Vec<bool>, BoxError> {
        let markers = self.markers.read(shards.iter().map(|shard| &shard.marker))?;
        let mut is_due = Vec::new();
        for shard in shards {
            is_due.push(match (markers.get(&shard.marker), self.options.settled.get(&batch.time)) {
                (Some(marker), _) => marker.time < batch.time,
                (None, _) if !batch.replayed => true,
                (None, Some(was_written)) => !was_written,
                (None, None) => {
                    return Err(format!(
                        "the batch at {} may have been written before the job stopped, and the group {:?} has no \
                         marker to tell. Markers expire after the brokers' `offsets.retention.minutes`, and are \
                         deleted with their topic. See whether the topic has records from that time on, and say \
                         so with `.was_written(Time::from_millis({}), true)` or `false` on the sink",
                        batch.time.rfc3339(),
                        self.options.marker_group(),
                        batch.time.as_millis()
                    )
                    .into());
                }
            });
        }
        Ok(is_due)
    }

    /// The outer error is from the bad-record policy, or from the checks before it.
    fn transact(
        &self,
        producer: &Transactional,
        batch: Batch,
        shards: &[Shard],
        is_due: &[bool],
        refusals: &mut Refusals,
    ) -> Result<Result<(), SendError>, BoxError> {
        let Self { context, markers: Markers { broker, .. }, .. } = self;
        let due = shards.iter().zip(is_due).filter(|(_, is_due)| **is_due);
        let marker = Marker { time: batch.time, scope: self.scope, writer: Some(self.writer) };
        let markers = markers::to_list(due.map(|(shard, _)| (&shard.marker, marker)))?;
        if markers.count() == 0 {
            return Ok(Ok(()));
        }
        let mut transaction = producer.begin(self.options.topic(), &context.control)?;
        for Addressed { number, shard, topic, partition, record } in self.addressed(shards) {
            if is_due[shard]
                && refusals.admit(number, topic, &record, broker, context)?
                && let Err(error) = transaction.send(number, topic, partition, record)
            {
                return Ok(Err(error));
            }
        }
        let group = broker.client.group_metadata().expect("the client has a group");
        Ok(transaction.commit(markers, group))
    }

    fn addressed<'a>(&'a self, shards: &'a [Shard]) -> impl Iterator<Item = Addressed<'a>> {
        let records = shards.iter().enumerate().flat_map(|(index, shard)| {
            shard.records.iter().flat_map(Encoded::iter).map(move |record| (index, record))
        });
        records.enumerate().map(|(number, (shard, record))| {
            let of_shard = (self.scope == Scope::Partition).then_some(shards[shard].marker.id);
            let topic = record.topic().unwrap_or(self.options.topic());
            Addressed { number, shard, topic, partition: of_shard.or(record.partition()), record }
        })
    }

    /// A topic's limit holds for records that are sent together, and the brokers do not say what it
    /// is. So fewer are sent together, until it shows that a record is too large on its own.
    fn adjust(
        &mut self,
        undelivered: Undelivered,
        shards: &[Shard],
        refusals: &mut Refusals,
    ) -> Result<Attempt, BoxError> {
        let Undelivered { number, error } = undelivered;
        let Addressed { topic, record, .. } =
            self.addressed(shards).nth(number).expect("it was sent");
        match code_of(&error) {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {}
            Some(Code::InvalidRecord | Code::InvalidTimestamp) => {
                let record = record.describe();
                return Err(format!(
                    "{error}, for {record} or one that was sent with it. A compacted topic needs keys, and a \
                     topic may limit how far timestamps are from the present"
                )
                .into());
            }
            _ => return Err(error.into()),
        }
        let settings = &self.options.client;
        let batch_bytes = settings
            .get(BATCH_SETTING)
            .and_then(|it| it.parse().ok())
            .unwrap_or(DEFAULT_BATCH_BYTES);
        if record.size() < batch_bytes && batch_bytes > 1 {
            self.options.client.set(BATCH_SETTING, (batch_bytes / 4).max(1).to_string());
            return Ok(Attempt::Adjusted);
        }
        refusals.refuse_as_too_large(number, topic, &record, &self.context)?;
        let is_compressed =
            ["compression.type", "compression.codec"].iter().any(|key| settings.get(key).is_some());
        if !is_compressed {
            refusals.note_limit(topic, record.size());
        }
        Ok(Attempt::Adjusted)
    }
}
