use std::sync::Arc;

use microbeat_dstream::{
    Backlog, BoxError, Changes, Data, Demand, PartitionState, Recovery, Source, SourceContext,
    SplitReader, Supply, Text, Time,
};
use serde::de::DeserializeOwned;

use crate::broker::Topics;
use crate::client::ClientSettings;
use crate::message::{KafkaRecord, Message};
use crate::options::{SourceOptions, StartAt};
use crate::planner::Planner;
use crate::reader::{Decode, KafkaReader};
use crate::split::{KafkaSplit, OffsetRanges};

/// Reads topics directly, as Spark's direct stream does: each partition has its worker, and a batch
/// is a set of offset ranges. Only committed records are read.
///
/// The consumer group is not joined, but is told the offsets after each batch. A job without a
/// checkpoint resumes from there. A partition or matching topic that appears later is read from its
/// beginning.
#[must_use]
pub struct KafkaSource<T> {
    planner: Planner,
    decode: Arc<Decode<T>>,
}

impl KafkaSource<KafkaRecord> {
    /// The records of `topics`. An unknown topic, or brokers that do not answer within ten seconds,
    /// fail the start.
    pub fn new(
        brokers: impl Into<String>,
        group: impl Into<String>,
        topics: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let topics = Topics::Named(topics.into_iter().map(Into::into).collect());
        Self::with_topics(brokers.into(), group.into(), topics)
    }

    /// The records of all topics whose whole name matches the regular expression `pattern`.
    pub fn matching(
        brokers: impl Into<String>,
        group: impl Into<String>,
        pattern: impl Into<String>,
    ) -> Self {
        Self::with_topics(brokers.into(), group.into(), Topics::Matching(pattern.into()))
    }

    fn with_topics(brokers: String, group: String, topics: Topics) -> Self {
        let options = SourceOptions {
            client: ClientSettings::new(brokers),
            group,
            topics,
            start_at: StartAt::default(),
            skip_lost_offsets: false,
        };
        let decode = |message: &Message<'_>| Ok(Some(KafkaRecord::from(message)));
        Self { planner: Planner::new(options), decode: Arc::new(decode) }
    }

    /// The records that `decode` makes, or passes over with `None`. An error makes a bad record.
    pub fn decode<T>(
        self,
        decode: impl Fn(&Message<'_>) -> Result<Option<T>, BoxError> + Send + Sync + 'static,
    ) -> KafkaSource<T> {
        KafkaSource { planner: self.planner, decode: Arc::new(decode) }
    }

    /// The values as UTF-8 text. A tombstone is an empty text.
    pub fn text(self) -> KafkaSource<Text> {
        self.decode(|message| Ok(Some(str::from_utf8(message.value().unwrap_or_default())?.into())))
    }

    /// The values as JSON. A tombstone is `null`, so take an `Option` where there can be any.
    pub fn json<T: DeserializeOwned>(self) -> KafkaSource<T> {
        self.decode(|message| Ok(Some(serde_json::from_slice(message.value().unwrap_or(b"null"))?)))
    }
}

impl<T> KafkaSource<T> {
    /// Where to begin. By default, at the oldest record.
    pub fn start_at(mut self, start_at: StartAt) -> Self {
        self.planner.options.start_at = start_at;
        self
    }

    /// Passes a setting to librdkafka, such as `security.protocol`. Values are never logged or stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.planner.options.client.set(key.into(), value.into());
        self
    }

    /// When an offset is out of range, goes on from the oldest record and says what was skipped,
    /// instead of stopping the job.
    pub fn skip_lost_offsets(mut self) -> Self {
        self.planner.options.skip_lost_offsets = true;
        self
    }

    /// A way for outputs to see each batch's offsets.
    pub fn offset_ranges(&self) -> OffsetRanges {
        self.planner.sealed_ranges.clone()
    }
}

impl<T: Data> Source for KafkaSource<T> {
    type Record = T;
    type Split = KafkaSplit;

    fn kind(&self) -> &'static str {
        "kafka_stream"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Reread
    }

    fn reader(&self) -> impl SplitReader<KafkaSplit, T> + use<T> {
        KafkaReader::new(self.planner.options.clone(), self.decode.clone())
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        self.planner.restore(saved)
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.planner.start(context)
    }

    fn plan(&mut self, demand: &mut Demand<'_, KafkaSplit>) -> Result<Supply, BoxError> {
        self.planner.plan(demand)
    }

    fn split_read(&mut self, split: KafkaSplit) {
        self.planner.split_read(split);
    }

    fn seal(&mut self) -> Backlog {
        self.planner.seal()
    }

    fn amount_read(&self) -> Option<u64> {
        Some(self.planner.offsets_read)
    }

    fn partitions(&self) -> Vec<u64> {
        self.planner.sealed_states.keys().copied().collect()
    }

    fn partition_state(&self, partition: u64) -> PartitionState {
        self.planner.sealed_states.get(&partition).copied().unwrap_or(PartitionState::Gone)
    }

    fn partition_name(&self, partition: u64) -> Option<String> {
        self.planner.partition_name(partition)
    }

    fn event_time_reached(&mut self, partition: u64, time: Time) {
        self.planner.pace.note(partition, time);
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        self.planner.save(changes)
    }

    fn committed(&mut self, _: Time) {
        self.planner.commit_to_group();
    }
}
