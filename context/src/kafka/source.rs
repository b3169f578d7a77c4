use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_clock::Time;
use microbeat_dstream::{
    Backlog, BoxError, Changes, Data, Demand, NoticeKind, Recovery, Source, SourceContext,
    SplitReader, Supply, Text,
};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use serde::de::DeserializeOwned;

use super::client::{REQUEST, Settings};
use super::monitor::{Broker, Monitor, Offsets, Partition, Survey, Topics, list, numbers};
use super::reader::{Decode, KafkaReader, KafkaSplit, Order, lane};
use super::{KafkaRecord, Message, OffsetRange};

/// Splits that may be on their way for one worker's share of one topic.
const IN_FLIGHT: usize = 3;
/// A broker that has just started may not list a partition at once.
const DELETED_AFTER: Duration = Duration::from_secs(10);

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
pub struct OffsetRanges(Arc<Mutex<Vec<OffsetRange>>>);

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
    plan: Box<Planner>,
    decode: Arc<Decode<T>>,
}

struct Planner {
    settings: Settings,
    group: String,
    topics: Topics,
    start_at: StartAt,
    skips_lost: bool,
    running: Option<(Monitor, SourceContext)>,
    is_new: bool,
    partitions: BTreeMap<Partition, Progress>,
    /// Raised whenever readers must be told anew where to read.
    generation: u64,
    needs_new_generation: bool,
    /// By topic and worker.
    in_flight: BTreeMap<(String, usize), usize>,
    turn: usize,
    /// Whether the ends were looked up for the open batch's last call.
    has_looked: bool,
    open: BTreeMap<Partition, OffsetRange>,
    sealed: OffsetRanges,
    told_group: Offsets,
    /// Partitions that were deleted since the last save.
    forgotten: Vec<Partition>,
}

struct Progress {
    next: i64,
    /// When `next` last moved. An older survey says nothing of whether it is in range.
    moved: Instant,
    end: i64,
    saved: Option<i64>,
    /// Since when the brokers answer, but do not list it.
    missing: Option<Instant>,
}

impl Progress {
    fn new(next: i64, saved: Option<i64>) -> Self {
        Self { next, moved: Instant::now(), end: next, saved, missing: None }
    }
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
        let plan = Box::new(Planner {
            settings: Settings::new(brokers),
            group,
            topics,
            start_at: StartAt::default(),
            skips_lost: false,
            running: None,
            is_new: true,
            partitions: BTreeMap::new(),
            generation: 0,
            needs_new_generation: false,
            in_flight: BTreeMap::new(),
            turn: 0,
            has_looked: false,
            open: BTreeMap::new(),
            sealed: OffsetRanges::default(),
            told_group: Offsets::new(),
            forgotten: Vec::new(),
        });
        Self { plan, decode: Arc::new(|message| Ok(Some(message.into()))) }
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

impl Planner {
    fn first_offsets(
        &self,
        broker: &Broker,
        partitions: &[Partition],
        durable: bool,
    ) -> Result<Offsets, BoxError> {
        if let StartAt::Offsets(given) = &self.start_at {
            return Ok(given.clone());
        }
        if !durable && !partitions.is_empty() {
            let asked = list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
            let committed = broker
                .consumer
                .committed_offsets(asked, REQUEST)
                .and_then(|committed| numbers(&committed));
            let committed = committed.map_err(|error| broker.unreachable(error))?;
            if !committed.is_empty() {
                return Ok(committed);
            }
        }
        let look_up = |at| broker.look_up(partitions, at, REQUEST);
        match self.start_at {
            StartAt::Latest => look_up(Offset::End),
            // A partition with no record that late begins at its end.
            StartAt::Time(time) => Ok(look_up(Offset::End)?
                .into_iter()
                .chain(look_up(Offset::Offset(time.as_millis().max(0)))?)
                .collect()),
            _ => Ok(Offsets::new()),
        }
    }

    fn forget_deleted(&mut self, survey: &Survey, context: &SourceContext) -> Result<(), BoxError> {
        let is_deleted = |partition: &Partition, progress: &mut Progress| {
            progress.missing = (!survey.ranges.contains_key(partition))
                .then(|| progress.missing.unwrap_or(survey.asked));
            progress
                .missing
                .is_some_and(|since| survey.asked.saturating_duration_since(since) > DELETED_AFTER)
        };
        for ((topic, id), Progress { next, end, .. }) in
            self.partitions.extract_if(.., is_deleted).collect::<Vec<_>>()
        {
            let problem = format!(
                "partition {id} of the topic {topic:?} was deleted at offset {next}, with {} offsets unread",
                (end - next).max(0)
            );
            if !self.skips_lost
                && (next < end
                    || matches!(&self.topics, Topics::Named(names) if names.contains(&topic)))
            {
                return Err(
                    format!("{problem}. To go on without it, use `skip_lost_offsets`").into()
                );
            }
            context.notify(NoticeKind::InputSkipped, problem);
            self.forgotten.push((topic, id));
            self.needs_new_generation = true;
        }
        Ok(())
    }

    fn absorb(&mut self, survey: Survey, context: &SourceContext) -> Result<(), BoxError> {
        self.forget_deleted(&survey, context)?;
        let is_idle = self.in_flight.is_empty();
        for ((topic, id), (low, high)) in survey.ranges {
            let progress = self.partitions.entry((topic.clone(), id)).or_insert_with(|| {
                self.needs_new_generation = true;
                Progress::new(low, None)
            });
            let next = progress.next;
            progress.end = high;
            if (low..=high).contains(&next) || progress.moved > survey.asked {
                continue;
            }
            // Readers may yet bring what they had fetched before it was deleted.
            self.needs_new_generation = true;
            let problem = format!(
                "offset {next} of partition {id} of the topic {topic:?} is outside the valid range {low}..={high}"
            );
            if is_idle && self.skips_lost {
                let skipped = if next < low {
                    format!("{} offsets were skipped", low - next)
                } else {
                    "the topic must have been made anew".into()
                };
                context.notify(
                    NoticeKind::InputSkipped,
                    format_args!("{problem}: {skipped}, and reading goes on from {low}"),
                );
                progress.next = low;
            } else if is_idle {
                return Err(format!(
                    "{problem}. To go on from {low} and accept the loss, use `skip_lost_offsets`"
                )
                .into());
            }
        }
        Ok(())
    }

    fn offer(&mut self, demand: &mut Demand<'_, KafkaSplit>) -> Result<Supply, BoxError> {
        let Some((monitor, context)) = &self.running else { return Ok(Supply::Open) };
        let (context, mut survey) = (context.clone(), monitor.mailbox.lock().survey.take());
        if demand.is_thorough() && !std::mem::replace(&mut self.has_looked, true) {
            let fresh = monitor
                .broker
                .partitions(REQUEST)
                .and_then(|partitions| monitor.broker.survey(&partitions, REQUEST));
            // The monitor tells of brokers that are away.
            survey = fresh.ok().or(survey);
            monitor.mailbox.lock().survey = None;
        }
        survey.map(|survey| self.absorb(survey, &context)).transpose()?;
        if self.needs_new_generation {
            if !self.in_flight.is_empty() {
                return Ok(Supply::Open);
            }
            (self.generation, self.needs_new_generation) = (self.generation + 1, false);
        }
        let mut shares = BTreeMap::<(String, usize), BTreeMap<i32, (i64, i64)>>::new();
        for (index, ((topic, id), progress)) in self.partitions.iter().enumerate() {
            // Worker 0 also plans, so it is the last to get one more.
            shares
                .entry((topic.clone(), (index + 1) % demand.workers()))
                .or_default()
                .insert(*id, (progress.next, progress.end));
        }
        shares.retain(|_, partitions| partitions.values().any(|(next, end)| next < end));
        let supply =
            if shares.is_empty() && context.is_draining() { Supply::Ended } else { Supply::Open };
        shares.retain(|share, _| {
            self.in_flight
                .get(share)
                .is_none_or(|&splits| splits < if share.1 == 0 { 1 } else { IN_FLIGHT })
        });
        self.turn += 1;
        let (count, max_records) = (shares.len(), demand.max_records());
        // Under a cap, the shares take turns.
        for (_, ((topic, worker), partitions)) in shares
            .into_iter()
            .enumerate()
            .filter(|(index, _)| max_records.is_none() || *index == self.turn % count)
        {
            *self.in_flight.entry((topic.clone(), worker)).or_default() += 1;
            let order = Some(Order { generation: self.generation, partitions, max_records });
            demand.offer_from(
                0,
                Some(worker),
                KafkaSplit { topic, worker, order, ranges: Vec::new(), is_lost: false },
            );
        }
        Ok(supply)
    }

    fn tell_group(&mut self) {
        let offsets: Offsets = self
            .partitions
            .iter()
            .map(|(partition, progress)| (partition.clone(), progress.next))
            .collect();
        if let Some((monitor, _)) = &self.running
            && offsets != self.told_group
        {
            monitor.mailbox.lock().to_commit = Some(offsets.clone());
            self.told_group = offsets;
        }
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
        let Planner { settings, group, skips_lost, .. } = &*self.plan;
        KafkaReader {
            settings: settings.clone(),
            group: group.clone(),
            decode: self.decode.clone(),
            tolerates_loss: *skips_lost,
            topics: Default::default(),
        }
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        let offsets: Vec<(Partition, i64)> = saved.map_or(Ok(Vec::new()), Changes::decode)?;
        let plan = &mut *self.plan;
        plan.partitions = offsets
            .into_iter()
            .map(|(partition, next)| (partition, Progress::new(next, Some(next))))
            .collect();
        (plan.is_new, plan.in_flight, plan.open) =
            (saved.is_none(), BTreeMap::new(), BTreeMap::new());
        plan.forgotten.clear();
        // After a rollback, the ends are unknown until the next survey, which must not look like no input.
        let Some((monitor, context)) = &plan.running else { return Ok(()) };
        let survey =
            monitor.broker.insist(|broker| broker.survey(&broker.partitions(REQUEST)?, REQUEST))?;
        plan.absorb(survey, &context.clone())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        let plan = &mut *self.plan;
        let broker = Broker {
            consumer: plan.settings.consumer(&plan.group)?,
            address: plan.settings.brokers.clone(),
            topics: plan.topics.clone(),
        };
        let partitions = broker.insist(Broker::all_partitions)?;
        if plan.is_new {
            let first = broker
                .insist(|broker| plan.first_offsets(broker, &partitions, context.is_durable()))?;
            if let Some((topic, id)) = first.keys().find(|given| !partitions.contains(given)) {
                return Err(format!("an offset was given for partition {id} of the topic {topic:?}, which is not read").into());
            }
            plan.partitions = first
                .into_iter()
                .map(|(partition, next)| (partition, Progress::new(next, None)))
                .collect();
        }
        plan.absorb(broker.insist(|broker| broker.survey(&partitions, REQUEST))?, &context)?;
        plan.running = Some((Monitor::start(broker, partitions, context.clone())?, context));
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, KafkaSplit>) -> Result<Supply, BoxError> {
        self.plan.offer(demand)
    }

    fn split_read(&mut self, split: KafkaSplit) {
        let (plan, share) = (&mut *self.plan, (split.topic, split.worker));
        if let Some(splits @ 2..) = plan.in_flight.remove(&share) {
            plan.in_flight.insert(share, splits - 1);
        }
        plan.needs_new_generation |= split.is_lost;
        for range in split.ranges {
            let partition = (range.topic.clone(), range.partition);
            if let Some(progress) =
                plan.partitions.get_mut(&partition).filter(|progress| progress.next == range.from)
            {
                (progress.next, progress.moved) = (range.until, Instant::now());
            }
            let whole =
                plan.open.entry(partition).or_insert(OffsetRange { records: 0, ..range.clone() });
            (whole.from, whole.until, whole.records) = (
                whole.from.min(range.from),
                whole.until.max(range.until),
                whole.records + range.records,
            );
        }
    }

    fn seal(&mut self) -> Backlog {
        let plan = &mut *self.plan;
        *plan.sealed.0.lock() = std::mem::take(&mut plan.open).into_values().collect();
        plan.has_looked = false;
        let behind = plan.partitions.iter().filter(|(_, progress)| progress.next < progress.end);
        Backlog {
            amount: behind.clone().map(|(_, progress)| progress.end.abs_diff(progress.next)).sum(),
            partitions: behind.map(|((topic, id), _)| lane(topic, *id)).collect(),
        }
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        self.plan.forgotten.drain(..).try_for_each(|partition| changes.remove(&partition))?;
        for (partition, progress) in &mut self.plan.partitions {
            if progress.saved.replace(progress.next) != progress.saved {
                changes.put(partition, &progress.next)?;
            }
        }
        Ok(())
    }

    fn committed(&mut self, _: Time) {
        self.plan.tell_group();
    }
}
