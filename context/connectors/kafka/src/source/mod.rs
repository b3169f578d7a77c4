//! Topics as a stream.

mod fetch_error;
mod message;
mod monitor;
mod options;
mod pace;
mod planner;
mod positions;
mod progress;
mod reader;
mod replay;
mod split;
mod survey;

use std::sync::Arc;

use microbeat_dstream::{
    Backlog, BoxError, Changes, Data, Demand, PartitionState, Recovery, Source, SourceContext,
    SplitReader, Supply, Text, Time,
};
use serde::de::DeserializeOwned;

use self::message::Decode;
pub use self::message::{KafkaRecord, Message};
use self::options::SourceOptions;
pub use self::options::StartAt;
use self::planner::Planner;
use self::reader::KafkaReader;
use self::split::KafkaSplit;
pub use self::split::{OffsetRange, OffsetRanges};
use crate::broker::Topics;
use crate::client::{ClientSettings, OAuthToken};
use crate::framing::Framed;
#[cfg(feature = "registry")]
use crate::registry::SchemaRegistry;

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
        self.decode(|message| {
            let value = message.value().unwrap_or(b"null");
            from_json(value).map(Some).map_err(|error| match Framed::parse(value) {
                Ok(Framed { schema_id, .. }) => format!(
                    "it is not plain JSON, but has a schema registry's framing, with the schema \
                     {schema_id}. Read it with `framed_json` or `avro`"
                )
                .into(),
                Err(_) => error,
            })
        })
    }

    /// The values as JSON behind a schema registry's framing, which is not asked for the schema. A
    /// tombstone is `null`.
    pub fn framed_json<T: DeserializeOwned>(self) -> KafkaSource<T> {
        self.decode(|message| match message.value() {
            Some(value) => from_json(Framed::parse(value)?.body).map(Some),
            None => from_json(b"null").map(Some),
        })
    }

    /// The values as Avro, each by the schema that `registry` has for it. A tombstone is `None`, so
    /// take an `Option` where there can be any.
    #[cfg(feature = "registry")]
    pub fn avro<T: DeserializeOwned>(self, registry: &SchemaRegistry) -> KafkaSource<T> {
        let registry = registry.clone();
        self.decode(move |message| registry.read_avro(message.value()).map(Some))
    }
}

/// Text that is checked as a whole spares the parser a check of each string.
#[inline]
fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BoxError> {
    Ok(serde_json::from_str(str::from_utf8(bytes)?)?)
}

impl<T> KafkaSource<T> {
    /// Where to begin. By default, at the oldest record.
    pub fn start_at(mut self, start_at: StartAt) -> Self {
        self.planner.options.start_at = start_at;
        self
    }

    /// Passes a setting to librdkafka, such as `security.protocol`. Values are never logged or stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.planner.options.client.set(key, value);
        self
    }

    /// Signs in with SASL's mechanism `OAUTHBEARER`, over TLS unless `security.protocol` is set. Each
    /// of the source's clients calls `make_token` when it needs one.
    pub fn oauth(
        mut self,
        make_token: impl Fn() -> Result<OAuthToken, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.planner.options.client.use_oauth(Arc::new(make_token));
        self
    }

    /// When records were deleted unread, a log was truncated or a topic was made anew, goes on with
    /// what there is and says what was lost, instead of stopping the job.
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

    fn is_cut_off(&self) -> bool {
        self.planner.is_cut_off()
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
