//! Tells workers when their partitions have more, and takes in what they have read.

use std::collections::BTreeMap;

use microbeat_dstream::{
    Backlog, BoxError, Changes, Demand, NoticeKind, PartitionState, SourceContext, Supply, Time,
};

use super::monitor::{Monitor, SURVEY_INTERVAL};
use super::options::SourceOptions;
use super::pace::Pace;
use super::positions::{Positions, Surroundings};
use super::split::{Assignment, KafkaSplit, OffsetRange, OffsetRanges, ReadOrder, Wanted};
use super::survey::{Listing, Survey};
use crate::broker::{Broker, OnUnknownTopic, retry_briefly};
use crate::client::REQUEST_TIMEOUT;
use crate::partition::{Position, TopicPartition};

/// How many splits of one worker may be on their way.
const MAX_IN_FLIGHT: usize = 3;

pub(super) struct Planner {
    pub(super) options: SourceOptions,
    running: Option<Running>,
    /// Whether no checkpoint knows this source.
    is_new: bool,
    positions: Positions,
    /// By worker. They are dealt anew whenever a position jumps.
    shares: Vec<Share>,
    /// Under a cap on records, this chooses the share whose turn it is.
    turn: usize,
    /// Whether the open batch has had its one thorough survey.
    has_surveyed_batch: bool,
    /// Whether a reader waits for something other than Kafka.
    is_held_up: bool,
    open_ranges: BTreeMap<TopicPartition, OffsetRange>,
    pub(super) sealed_ranges: OffsetRanges,
    /// The state of every partition at the last seal, by its watermark id.
    pub(super) sealed_states: BTreeMap<u64, PartitionState>,
    sealed_positions: BTreeMap<TopicPartition, Position>,
    /// What the monitor was last given to commit.
    group_positions: BTreeMap<TopicPartition, Position>,
    pub(super) offsets_read: u64,
    pub(super) pace: Pace,
}

struct Running {
    monitor: Monitor,
    context: SourceContext,
}

/// The partitions that one worker reads.
#[derive(Default)]
struct Share {
    partitions: Vec<TopicPartition>,
    /// It goes with the worker's next order.
    assignment: Vec<(TopicPartition, Position)>,
    in_flight: usize,
}

impl Planner {
    pub(super) fn new(options: SourceOptions) -> Self {
        Self {
            options,
            running: None,
            is_new: true,
            positions: Positions::default(),
            shares: Vec::new(),
            turn: 0,
            has_surveyed_batch: false,
            is_held_up: false,
            open_ranges: BTreeMap::new(),
            sealed_ranges: OffsetRanges::default(),
            sealed_states: BTreeMap::new(),
            sealed_positions: BTreeMap::new(),
            group_positions: BTreeMap::new(),
            offsets_read: 0,
            pace: Pace::default(),
        }
    }

    pub(super) fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        self.is_new = saved.is_none();
        self.positions = Positions::restore(saved)?;
        self.shares.clear();
        self.open_ranges.clear();
        self.pace = Pace::default();
        // After a rollback, ends that are not yet known must not look like a lack of input.
        match &self.running {
            Some(running) => self.apply(running.monitor.survey_now()),
            None => Ok(()),
        }
    }

    pub(super) fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        let options = &self.options;
        let broker = Broker::new(&options.client, &options.group)?;
        let list = || Listing::new(&broker, &options.topics, OnUnknownTopic::Fail, REQUEST_TIMEOUT);
        let listing = retry_briefly(list)?;
        let around =
            Surroundings { options, context: &context, broker: &broker, is_reading: false };
        let first = listing.survey_patiently(&broker);
        if self.is_new {
            retry_briefly(|| self.positions.begin(&first, &around))?;
        }
        self.positions.apply(first, &around)?;
        let monitor = Monitor::start(broker, options.topics.clone(), listing, context.clone())?;
        self.running = Some(Running { monitor, context });
        Ok(())
    }

    fn apply(&mut self, survey: Survey) -> Result<(), BoxError> {
        let Running { monitor, context } = self.running.as_ref().expect("only a monitor surveys");
        let is_reading = self.is_reading();
        let around =
            Surroundings { options: &self.options, context, broker: monitor.broker(), is_reading };
        self.positions.apply(survey, &around)
    }

    fn is_reading(&self) -> bool {
        self.shares.iter().any(|share| share.in_flight > 0)
    }

    pub(super) fn plan(&mut self, demand: &mut Demand<'_, KafkaSplit>) -> Result<Supply, BoxError> {
        let Some(Running { monitor, context }) = &self.running else { return Ok(Supply::Open) };
        let context = context.clone();
        if demand.is_thorough() && !self.has_surveyed_batch {
            self.has_surveyed_batch = true;
            self.apply(monitor.survey_now())?;
        } else if let Some(survey) = monitor.take_survey() {
            self.apply(survey)?;
        }
        if self.positions.has_jumped {
            // The positions to start from are known only when every split has come back.
            if self.is_reading() {
                return Ok(Supply::Open);
            }
            self.deal(demand.workers());
        }

        let mut all = self.positions.partitions.values();
        if context.is_draining()
            && all
                .all(|it| it.is_reachable && it.position().is_some() && it.wanted_until().is_none())
        {
            return Ok(Supply::Ended);
        }
        if self.positions.has_unreachable() {
            demand.poll_within(SURVEY_INTERVAL);
        }

        let slowest = if context.has_event_time() { self.slowest_with_input() } else { None };
        let mut orders = Vec::new();
        for (worker, share) in self.shares.iter().enumerate() {
            // Worker 0 cannot plan for the others while it works through a queue of its own.
            let limit = if worker == 0 { 1 } else { MAX_IN_FLIGHT };
            let wanted =
                if share.in_flight < limit { self.wanted(share, slowest) } else { Vec::new() };
            if !wanted.is_empty() {
                orders.push((worker, wanted));
            }
        }
        let max_records = demand.max_records();
        // Each split may use up the whole cap, so the shares take turns.
        if max_records.is_some() && !orders.is_empty() {
            self.turn += 1;
            orders = vec![orders.swap_remove(self.turn % orders.len())];
        }
        for (worker, wanted) in orders {
            let share = &mut self.shares[worker];
            share.in_flight += 1;
            let partitions = std::mem::take(&mut share.assignment);
            let is_in_step = context.has_event_time();
            let assignment =
                (!partitions.is_empty()).then_some(Assignment { partitions, is_in_step });
            let order = Some(ReadOrder { assignment, wanted, max_records });
            let split = KafkaSplit {
                worker,
                order,
                ranges: Vec::new(),
                setbacks: Vec::new(),
                waits_for: None,
                was_replayed: false,
            };
            demand.offer_from(0, Some(worker), split);
        }
        Ok(Supply::Open)
    }

    fn deal(&mut self, workers: usize) {
        self.positions.has_jumped = false;
        self.shares = (0..workers).map(|_| Share::default()).collect();
        for (index, (partition, progress)) in self.positions.partitions.iter().enumerate() {
            if let Some(position) = progress.position() {
                // Worker 0 also plans, so it is the last to get one more partition.
                let share = &mut self.shares[(index + 1) % workers];
                share.partitions.push(partition.clone());
                share.assignment.push((partition.clone(), position));
            }
        }
    }

    /// The event time of the partition that is furthest behind, of those that have anything to read.
    fn slowest_with_input(&self) -> Option<Time> {
        let waiting =
            self.positions.partitions.iter().filter(|(_, it)| it.wanted_until().is_some());
        waiting.map(|(partition, _)| self.pace.reached(partition.watermark_id())).min()
    }

    /// Those of a share's partitions that may be read now. With event time, none is far ahead of the
    /// `slowest`, and the one that is furthest behind comes first.
    fn wanted(&self, share: &Share, slowest: Option<Time>) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        for (index, partition) in share.partitions.iter().enumerate() {
            let is_ahead = |slowest| self.pace.is_too_far_ahead(partition.watermark_id(), slowest);
            if let Some(until) = self.positions.partitions[partition].wanted_until()
                && !slowest.is_some_and(is_ahead)
            {
                wanted.push(Wanted { index, until });
            }
        }
        if slowest.is_some() {
            wanted.sort_by_cached_key(|it| {
                self.pace.reached(share.partitions[it.index].watermark_id())
            });
        }
        wanted
    }

    pub(super) fn split_read(&mut self, split: KafkaSplit) {
        // The saved positions are past a replay already, and may since have jumped to another log.
        if !split.was_replayed {
            self.advance(&split);
        }
        for range in split.ranges {
            if let Some(open) = self.open_ranges.get_mut(&range.partition()) {
                open.from = open.from.min(range.from);
                open.until = open.until.max(range.until);
                open.records += range.records;
            } else {
                self.open_ranges.insert(range.partition(), range.into());
            }
        }
    }

    fn advance(&mut self, split: &KafkaSplit) {
        if let Some(share) = self.shares.get_mut(split.worker) {
            share.in_flight = share.in_flight.saturating_sub(1);
        }
        self.report_hold_up(split);
        for range in &split.ranges {
            self.offsets_read += range.until.abs_diff(range.from);
            self.positions.advance(range);
        }
        for (partition, setback) in &split.setbacks {
            self.positions.note_setback(partition, *setback);
            self.has_surveyed_batch = false;
        }
    }

    fn report_hold_up(&mut self, split: &KafkaSplit) {
        let Some(Running { context, .. }) = &self.running else { return };
        if let Some(reason) = &split.waits_for
            && !std::mem::replace(&mut self.is_held_up, true)
        {
            context.notify(NoticeKind::Disconnected, format!("{reason}; trying again"));
        }
    }

    pub(super) fn seal(&mut self) -> Backlog {
        self.sealed_ranges.set(std::mem::take(&mut self.open_ranges).into_values().collect());
        self.has_surveyed_batch = false;
        self.sealed_states.clear();
        self.sealed_positions.clear();
        let mut backlog = Backlog::default();
        for (partition, progress) in &self.positions.partitions {
            let state =
                if progress.is_blocked() { PartitionState::Blocked } else { PartitionState::Open };
            self.sealed_states.insert(partition.watermark_id(), state);
            self.sealed_positions.extend(progress.position().map(|it| (partition.clone(), it)));
            if progress.unread() > 0 {
                backlog.amount += progress.unread();
                backlog.partitions.push(partition.watermark_id());
            }
        }
        self.pace.retain(|id| self.sealed_states.contains_key(&id));
        self.is_held_up &= backlog.amount > 0;
        backlog
    }

    pub(super) fn is_cut_off(&self) -> bool {
        // Brokers that hang are found unreachable only once a survey has timed out.
        let is_overdue = self.running.as_ref().is_some_and(|running| running.monitor.is_overdue());
        is_overdue || self.positions.has_unreachable()
    }

    pub(super) fn partition_name(&self, id: u64) -> Option<String> {
        let mut partitions = self.positions.partitions.keys();
        let partition = partitions.find(|partition| partition.watermark_id() == id)?;
        Some(format!("topic {:?} partition {}", partition.topic, partition.id))
    }

    pub(super) fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        self.positions.save(changes)
    }

    pub(super) fn commit_to_group(&mut self) {
        if let Some(running) = &self.running
            && self.sealed_positions != self.group_positions
            && !self.sealed_positions.is_empty()
        {
            self.group_positions.clone_from(&self.sealed_positions);
            running.monitor.commit_later(self.sealed_positions.clone());
        }
    }
}
