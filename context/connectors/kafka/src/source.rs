use std::collections::BTreeMap;
use std::sync::Arc;

use microbeat_clock::Time;
use microbeat_dstream::{
    Backlog, BoxError, Changes, Data, Demand, Recovery, Source, SourceContext, SplitReader, Supply,
    Text,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::broker::Topics;
use crate::client::Settings;
use crate::planner::Planner;
use crate::reader::{Decode, KafkaReader, KafkaSplit};
use crate::{KafkaRecord, Message, OffsetRange};

/// Where a job begins that has neither a checkpoint nor offsets in its consumer group.
#[derive(Clone, Debug, Default)]
pub enum StartAt {
    /// At the oldest record.
    #[default]
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record with this timestamp or a later one.
    Time(Time),
    /// At these offsets by topic and partition, even if the group has others. A partition that is
    /// left out begins at its oldest record.
    Offsets(BTreeMap<(String, i32), i64>),
}

/// Lets an output see the offsets of the batch that it is given.
#[derive(Clone, Debug, Default)]
pub struct OffsetRanges(pub(crate) Arc<Mutex<Vec<OffsetRange>>>);

impl OffsetRanges {
    /// The ranges of the batch that was sealed last, one for each partition that moved. In a
    /// cluster only process 0 has them, which is where `foreach_batch` runs.
    pub fn get(&self) -> Vec<OffsetRange> {
        self.0.lock().clone()
    }
}

/// Reads topics directly, as Spark's direct stream does: each partition has its worker, and a batch
/// is a set of offset ranges. Only committed records are read.
///
/// The consumer group is not joined, but is told the offsets after each batch. A job without a
/// checkpoint resumes from there. A partition or matching topic that appears later is read from its
/// beginning.
#[must_use]
pub struct KafkaSource<T> {
    plan: Planner,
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
        Self::of(
            brokers.into(),
            group.into(),
            Topics::Named(topics.into_iter().map(Into::into).collect()),
        )
    }

    /// The records of all topics whose whole name matches the regular expression `pattern`.
    pub fn matching(
        brokers: impl Into<String>,
        group: impl Into<String>,
        pattern: impl Into<String>,
    ) -> Self {
        Self::of(brokers.into(), group.into(), Topics::Matching(pattern.into()))
    }

    fn of(brokers: String, group: String, topics: Topics) -> Self {
        Self {
            plan: Planner::new(Settings::new(brokers), group, topics),
            decode: Arc::new(|message| Ok(Some(message.into()))),
        }
    }

    /// The records that `decode` makes, or passes over with `None`. An error makes a bad record.
    pub fn decode<T>(
        self,
        decode: impl Fn(&Message<'_>) -> Result<Option<T>, BoxError> + Send + Sync + 'static,
    ) -> KafkaSource<T> {
        KafkaSource { plan: self.plan, decode: Arc::new(decode) }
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
        self.plan.start_at = start_at;
        self
    }

    /// Passes a setting to librdkafka, such as `security.protocol`. Values are never logged or stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.plan.settings.given.insert(key.into(), value.into());
        self
    }

    /// When an offset is out of range, goes on from the oldest record and says what was skipped,
    /// instead of stopping the job.
    pub fn skip_lost_offsets(mut self) -> Self {
        self.plan.skips_lost = true;
        self
    }

    /// A way for outputs to see each batch's offsets.
    pub fn offset_ranges(&self) -> OffsetRanges {
        self.plan.sealed.clone()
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
        let Planner { settings, group, skips_lost, .. } = &self.plan;
        KafkaReader {
            settings: settings.clone(),
            group: group.clone(),
            decode: self.decode.clone(),
            tolerates_loss: *skips_lost,
            topics: Default::default(),
        }
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        self.plan.restore(saved)
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.plan.start(context)
    }

    fn plan(&mut self, demand: &mut Demand<'_, KafkaSplit>) -> Result<Supply, BoxError> {
        self.plan.offer(demand)
    }

    fn split_read(&mut self, split: KafkaSplit) {
        self.plan.split_read(split);
    }

    fn seal(&mut self) -> Backlog {
        self.plan.seal()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        self.plan.save(changes)
    }

    fn committed(&mut self, _: Time) {
        self.plan.tell_group();
    }
}
