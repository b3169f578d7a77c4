//! Keeps each partition's position, and tells workers when their partitions have more.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant};

use microbeat_dstream::{
    Backlog, BoxError, Changes, Demand, NoticeKind, PartitionState, SourceContext, Supply, Time,
};
use rdkafka::Offset;

use crate::broker::{Broker, Survey, retry_briefly};
use crate::client::REQUEST_TIMEOUT;
use crate::monitor::Monitor;
use crate::options::{SourceOptions, StartAt};
use crate::pace::Pace;
use crate::partition::{Offsets, TopicPartition, watermark_id};
use crate::split::{KafkaSplit, OffsetRange, OffsetRanges, ReadOrder};

/// How many splits of one share may be on their way.
const MAX_IN_FLIGHT: usize = 3;
/// A broker that has just started may not list a partition at once.
const DELETED_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Planner {
    pub(crate) options: SourceOptions,
    running: Option<Running>,
    /// Whether no checkpoint knows this source.
    is_new: bool,
    partitions: BTreeMap<TopicPartition, Progress>,
    /// The partitions that were deleted since the last save.
    deleted: Vec<TopicPartition>,
    /// This goes up whenever readers must be told anew where to read.
    generation: u64,
    needs_new_generation: bool,
    /// How many splits are on their way, for each share that has any.
    in_flight: BTreeMap<Share, usize>,
    /// Under a cap on records, this chooses the share whose turn it is.
    turn: usize,
    /// Whether the open batch has had its one thorough survey.
    has_surveyed_batch: bool,
    open_ranges: BTreeMap<TopicPartition, OffsetRange>,
    pub(crate) sealed_ranges: OffsetRanges,
    /// The state of every partition at the last seal, by its watermark id.
    pub(crate) sealed_states: BTreeMap<u64, PartitionState>,
    /// Whether the brokers have failed to answer since the last survey that was applied.
    is_cut_off: bool,
    pub(crate) offsets_read: u64,
    pub(crate) pace: Pace,
    /// What the monitor was last given to commit.
    group_offsets: Offsets,
}

struct Running {
    monitor: Monitor,
    context: SourceContext,
}

/// The partitions of one topic that one worker reads.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    topic: String,
    worker: usize,
}

struct Progress {
    next: i64,
    /// When `next` last moved. An older survey says nothing of whether it is in range.
    moved_at: Instant,
    /// The last stable offset, before which no transaction is open.
    end: i64,
    has_open_transaction: bool,
    saved_next: Option<i64>,
    /// Since when the brokers answer, but do not list the partition.
    missing_since: Option<Instant>,
}

impl Progress {
    fn at(next: i64) -> Self {
        Self {
            next,
            moved_at: Instant::now(),
            end: next,
            has_open_transaction: false,
            saved_next: None,
            missing_since: None,
        }
    }

    fn unread(&self) -> u64 {
        if self.next < self.end { self.end.abs_diff(self.next) } else { 0 }
    }
}

impl Planner {
    pub(crate) fn new(options: SourceOptions) -> Self {
        Self {
            options,
            running: None,
            is_new: true,
            partitions: BTreeMap::new(),
            deleted: Vec::new(),
            generation: 0,
            needs_new_generation: false,
            in_flight: BTreeMap::new(),
            turn: 0,
            has_surveyed_batch: false,
            open_ranges: BTreeMap::new(),
            sealed_ranges: OffsetRanges::default(),
            sealed_states: BTreeMap::new(),
            is_cut_off: false,
            offsets_read: 0,
            pace: Pace::default(),
            group_offsets: Offsets::new(),
        }
    }

    pub(crate) fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        self.is_new = saved.is_none();
        self.partitions.clear();
        self.deleted.clear();
        self.in_flight.clear();
        self.open_ranges.clear();
        self.pace = Pace::default();
        if let Some(saved) = saved {
            for (partition, next) in saved.decode()? {
                let progress = Progress { saved_next: Some(next), ..Progress::at(next) };
                self.partitions.insert(partition, progress);
            }
        }
        // After a rollback, ends that are not yet known must not look like a lack of input.
        if let Some(running) = &self.running {
            let survey = retry_briefly(|| running.monitor.broker().survey_all())?;
            let context = running.context.clone();
            self.apply_survey(survey, &context)?;
        }
        Ok(())
    }

    pub(crate) fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        let options = &self.options;
        let mut broker = Broker::new(&options.client, &options.group, options.topics.clone())?;
        if context.has_event_time() {
            broker.watch_transactions(&options.client)?;
        }
        let partitions = retry_briefly(|| broker.require_partitions())?;
        if self.is_new {
            let durable = context.is_durable();
            let first = retry_briefly(|| self.first_offsets(&broker, &partitions, durable))?;
            for (partition, next) in first {
                if !partitions.contains(&partition) {
                    let message = format!("an offset was given for {partition}, which is not read");
                    return Err(message.into());
                }
                self.partitions.insert(partition, Progress::at(next));
            }
        }
        let survey = retry_briefly(|| broker.survey(&partitions, REQUEST_TIMEOUT))?;
        self.apply_survey(survey, &context)?;
        let monitor = Monitor::start(broker, partitions, context.clone())?;
        self.running = Some(Running { monitor, context });
        Ok(())
    }

    /// Where a new source begins. A partition that is left out begins at its oldest record.
    fn first_offsets(
        &self,
        broker: &Broker,
        partitions: &[TopicPartition],
        durable: bool,
    ) -> Result<Offsets, BoxError> {
        let start_at = &self.options.start_at;
        if !durable && !matches!(start_at, StartAt::Offsets(_)) {
            let of_group = broker.group_offsets(partitions)?;
            if !of_group.is_empty() {
                return Ok(of_group);
            }
        }
        let look_up = |at| broker.look_up(partitions, at, REQUEST_TIMEOUT);
        match start_at {
            StartAt::Earliest => Ok(Offsets::new()),
            StartAt::Latest => look_up(Offset::End),
            StartAt::Time(time) => {
                // A partition with no record that late begins at its end.
                let mut offsets = look_up(Offset::End)?;
                offsets.extend(look_up(Offset::Offset(time.as_millis().max(0)))?);
                Ok(offsets)
            }
            StartAt::Offsets(given) => {
                Ok(given.iter().map(|(pair, &next)| (pair.clone().into(), next)).collect())
            }
        }
    }

    pub(crate) fn plan(&mut self, demand: &mut Demand<'_, KafkaSplit>) -> Result<Supply, BoxError> {
        let Some(running) = &self.running else { return Ok(Supply::Open) };
        let context = running.context.clone();
        let mut survey = running.monitor.take_survey();
        let mut has_no_answer = false;
        if demand.is_thorough() && !self.has_surveyed_batch {
            self.has_surveyed_batch = true;
            // An error is left to the monitor, which reports brokers that are away.
            match running.monitor.broker().survey_all() {
                Ok(fresh) => survey = Some(fresh),
                Err(_) => has_no_answer = true,
            }
            // What the monitor found meanwhile may be older than that.
            running.monitor.take_survey();
        }
        if let Some(survey) = survey {
            self.apply_survey(survey, &context)?;
        }
        self.is_cut_off |= has_no_answer;

        if self.needs_new_generation {
            // The positions to start from are known only when every split has come back.
            if !self.in_flight.is_empty() {
                return Ok(Supply::Open);
            }
            self.generation += 1;
            self.needs_new_generation = false;
        }

        let mut shares = self.shares_with_input(demand.workers());
        if shares.is_empty() && context.is_draining() {
            return Ok(Supply::Ended);
        }
        shares.retain(|share, _| self.has_room(share));
        let max_records = demand.max_records();
        let slowest = if context.has_event_time() { self.slowest_with_input() } else { None };
        let mut orders = Vec::new();
        for (share, unread) in shares {
            let in_step = slowest.map(|slowest| self.in_step(&share.topic, &unread, slowest));
            if in_step.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            orders.push((
                share,
                ReadOrder { generation: self.generation, unread, max_records, in_step },
            ));
        }

        self.turn += 1;
        let share_count = orders.len();
        for (index, (share, order)) in orders.into_iter().enumerate() {
            // Each split may use up the whole cap, so the shares take turns.
            if max_records.is_some() && index != self.turn % share_count {
                continue;
            }
            let split = KafkaSplit {
                topic: share.topic.clone(),
                worker: share.worker,
                order: Some(order),
                ranges: Vec::new(),
                has_lost_position: false,
            };
            demand.offer_from(0, Some(share.worker), split);
            *self.in_flight.entry(share).or_default() += 1;
        }
        Ok(Supply::Open)
    }

    /// Each share that has anything to read, with the unread offsets of all its partitions.
    fn shares_with_input(&self, workers: usize) -> BTreeMap<Share, BTreeMap<i32, Range<i64>>> {
        let mut shares: BTreeMap<Share, BTreeMap<i32, Range<i64>>> = BTreeMap::new();
        for (index, (partition, progress)) in self.partitions.iter().enumerate() {
            // Worker 0 also plans, so it is the last to get one more partition.
            let share = Share { topic: partition.topic.clone(), worker: (index + 1) % workers };
            shares.entry(share).or_default().insert(partition.id, progress.next..progress.end);
        }
        shares.retain(|_, unread| unread.values().any(|offsets| !offsets.is_empty()));
        shares
    }

    /// The event time of the partition that is furthest behind, of those that have anything to read.
    fn slowest_with_input(&self) -> Option<Time> {
        let waiting = self.partitions.iter().filter(|(_, progress)| progress.unread() > 0);
        waiting.map(|(partition, _)| self.pace.reached(partition.watermark_id())).min()
    }

    /// Those of a share's partitions that may be read now, the one that is furthest behind first.
    fn in_step(&self, topic: &str, unread: &BTreeMap<i32, Range<i64>>, slowest: Time) -> Vec<i32> {
        let mut ids = Vec::new();
        for (&id, offsets) in unread {
            if !offsets.is_empty() && !self.pace.is_too_far_ahead(watermark_id(topic, id), slowest)
            {
                ids.push(id);
            }
        }
        ids.sort_by_cached_key(|&id| self.pace.reached(watermark_id(topic, id)));
        ids
    }

    fn has_room(&self, share: &Share) -> bool {
        // Worker 0 cannot plan for the others while it works through a queue of its own.
        let limit = if share.worker == 0 { 1 } else { MAX_IN_FLIGHT };
        self.in_flight.get(share).is_none_or(|&splits| splits < limit)
    }

    pub(crate) fn split_read(&mut self, split: KafkaSplit) {
        let share = Share { topic: split.topic, worker: split.worker };
        // A split that is replayed was never counted.
        if let Some(splits) = self.in_flight.get_mut(&share) {
            *splits -= 1;
            if *splits == 0 {
                self.in_flight.remove(&share);
            }
        }
        if split.has_lost_position {
            self.needs_new_generation = true;
        }
        for range in split.ranges {
            self.offsets_read += range.until.abs_diff(range.from);
            let partition = TopicPartition::new(&range.topic, range.partition);
            if let Some(progress) = self.partitions.get_mut(&partition)
                && progress.next == range.from
            {
                progress.next = range.until;
                progress.moved_at = Instant::now();
            }
            if let Some(open) = self.open_ranges.get_mut(&partition) {
                open.from = open.from.min(range.from);
                open.until = open.until.max(range.until);
                open.records += range.records;
            } else {
                self.open_ranges.insert(partition, range);
            }
        }
    }

    pub(crate) fn seal(&mut self) -> Backlog {
        self.sealed_ranges.set(std::mem::take(&mut self.open_ranges).into_values().collect());
        self.has_surveyed_batch = false;
        if let Some(running) = &self.running {
            self.is_cut_off |= !running.monitor.is_connected();
        }
        self.sealed_states.clear();
        let mut backlog = Backlog::default();
        for (partition, progress) in &self.partitions {
            let is_blocked = self.is_cut_off
                || progress.has_open_transaction
                || progress.missing_since.is_some();
            let state = if is_blocked { PartitionState::Blocked } else { PartitionState::Open };
            self.sealed_states.insert(partition.watermark_id(), state);
            if progress.unread() > 0 {
                backlog.amount += progress.unread();
                backlog.partitions.push(partition.watermark_id());
            }
        }
        backlog
    }

    pub(crate) fn partition_name(&self, id: u64) -> Option<String> {
        let partition = self.partitions.keys().find(|partition| partition.watermark_id() == id)?;
        Some(format!("topic {:?} partition {}", partition.topic, partition.id))
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        for partition in self.deleted.drain(..) {
            changes.remove(&partition)?;
        }
        for (partition, progress) in &mut self.partitions {
            if progress.saved_next != Some(progress.next) {
                changes.put(partition, &progress.next)?;
                progress.saved_next = Some(progress.next);
            }
        }
        Ok(())
    }

    pub(crate) fn commit_to_group(&mut self) {
        let Some(running) = &self.running else { return };
        let mut offsets = Offsets::new();
        for (partition, progress) in &self.partitions {
            offsets.insert(partition.clone(), progress.next);
        }
        if offsets != self.group_offsets {
            running.monitor.commit_later(offsets.clone());
            self.group_offsets = offsets;
        }
    }

    fn apply_survey(&mut self, survey: Survey, context: &SourceContext) -> Result<(), BoxError> {
        self.is_cut_off = false;
        self.forget_deleted_partitions(&survey, context)?;
        for (partition, valid) in survey.valid_offsets {
            let progress = self.partitions.entry(partition.clone()).or_insert_with(|| {
                self.needs_new_generation = true;
                Progress::at(*valid.start())
            });
            progress.end = *valid.end();
            progress.has_open_transaction =
                survey.high_watermarks.get(&partition).is_some_and(|&high| high > progress.end);
            if valid.contains(&progress.next) || progress.moved_at > survey.asked_at {
                continue;
            }
            self.needs_new_generation = true;
            // Readers may yet bring what they had fetched before it was deleted.
            if !self.in_flight.is_empty() {
                continue;
            }
            let may_skip = self.options.skip_lost_offsets;
            skip_lost_offsets(&partition, progress, &valid, may_skip, context)?;
        }
        Ok(())
    }

    fn forget_deleted_partitions(
        &mut self,
        survey: &Survey,
        context: &SourceContext,
    ) -> Result<(), BoxError> {
        let deleted = self.partitions.extract_if(.., |partition, progress| {
            if survey.valid_offsets.contains_key(partition) {
                progress.missing_since = None;
                return false;
            }
            let since = *progress.missing_since.get_or_insert(survey.asked_at);
            survey.asked_at.saturating_duration_since(since) > DELETED_AFTER
        });
        for (partition, progress) in deleted {
            let unread = progress.unread();
            let problem = format!(
                "{partition} was deleted at offset {}, with {unread} offsets unread",
                progress.next
            );
            let is_loss = unread > 0 || self.options.topics.has_name(&partition.topic);
            if is_loss && !self.options.skip_lost_offsets {
                let advice = "To go on without it, use `skip_lost_offsets`";
                return Err(format!("{problem}. {advice}").into());
            }
            context.notify(NoticeKind::InputSkipped, problem);
            self.pace.forget(partition.watermark_id());
            self.deleted.push(partition);
            self.needs_new_generation = true;
        }
        Ok(())
    }
}

/// Moves a position that is out of range to the oldest record, or fails if that is not allowed.
fn skip_lost_offsets(
    partition: &TopicPartition,
    progress: &mut Progress,
    valid: &RangeInclusive<i64>,
    may_skip: bool,
    context: &SourceContext,
) -> Result<(), BoxError> {
    let next = progress.next;
    let oldest = *valid.start();
    let problem = format!("offset {next} of {partition} is outside the valid range {valid:?}");
    if !may_skip {
        let advice = format!("To go on from {oldest} and accept the loss, use `skip_lost_offsets`");
        return Err(format!("{problem}. {advice}").into());
    }
    let loss = if next < oldest {
        format!("{} offsets were skipped", oldest - next)
    } else {
        "the topic must have been made anew".to_owned()
    };
    let message = format!("{problem}: {loss}, and reading goes on from {oldest}");
    context.notify(NoticeKind::InputSkipped, message);
    progress.next = oldest;
    Ok(())
}
