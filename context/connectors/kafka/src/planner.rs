//! Keeps each partition's offset, and tells workers when their partitions have more.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use microbeat_dstream::{Backlog, BoxError, Changes, Demand, NoticeKind, SourceContext, Supply};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use crate::broker::{Broker, Offsets, Partition, Survey, Topics, list, numbers};
use crate::client::{REQUEST, Settings};
use crate::monitor::Monitor;
use crate::reader::{KafkaSplit, Order, lane};
use crate::{OffsetRange, OffsetRanges, StartAt};

/// Splits that may be on their way for one worker's share of one topic.
const IN_FLIGHT: usize = 3;
/// A broker that has just started may not list a partition at once.
const DELETED_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Planner {
    pub(crate) settings: Settings,
    pub(crate) group: String,
    topics: Topics,
    pub(crate) start_at: StartAt,
    pub(crate) skips_lost: bool,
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
    pub(crate) sealed: OffsetRanges,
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

impl Planner {
    pub(crate) fn new(settings: Settings, group: String, topics: Topics) -> Self {
        Self {
            settings,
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
        }
    }

    pub(crate) fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        let offsets: Vec<(Partition, i64)> = saved.map_or(Ok(Vec::new()), Changes::decode)?;

        self.partitions = offsets
            .into_iter()
            .map(|(partition, next)| (partition, Progress::new(next, Some(next))))
            .collect();
        (self.is_new, self.in_flight, self.open) =
            (saved.is_none(), BTreeMap::new(), BTreeMap::new());
        self.forgotten.clear();
        // After a rollback, the ends are unknown until the next survey, which must not look like no input.
        let Some((monitor, context)) = &self.running else { return Ok(()) };
        let survey =
            monitor.broker.insist(|broker| broker.survey(&broker.partitions(REQUEST)?, REQUEST))?;
        self.absorb(survey, &context.clone())
    }

    pub(crate) fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        let broker = Broker {
            consumer: self.settings.consumer(&self.group)?,
            address: self.settings.brokers.clone(),
            topics: self.topics.clone(),
        };
        let partitions = broker.insist(Broker::all_partitions)?;
        if self.is_new {
            let first = broker
                .insist(|broker| self.first_offsets(broker, &partitions, context.is_durable()))?;
            if let Some((topic, id)) = first.keys().find(|given| !partitions.contains(given)) {
                return Err(format!("an offset was given for partition {id} of the topic {topic:?}, which is not read").into());
            }
            self.partitions = first
                .into_iter()
                .map(|(partition, next)| (partition, Progress::new(next, None)))
                .collect();
        }
        self.absorb(broker.insist(|broker| broker.survey(&partitions, REQUEST))?, &context)?;
        self.running = Some((Monitor::start(broker, partitions, context.clone())?, context));
        Ok(())
    }

    pub(crate) fn split_read(&mut self, split: KafkaSplit) {
        let share = (split.topic, split.worker);
        if let Some(splits @ 2..) = self.in_flight.remove(&share) {
            self.in_flight.insert(share, splits - 1);
        }
        self.needs_new_generation |= split.is_lost;
        for range in split.ranges {
            let partition = (range.topic.clone(), range.partition);
            if let Some(progress) =
                self.partitions.get_mut(&partition).filter(|progress| progress.next == range.from)
            {
                (progress.next, progress.moved) = (range.until, Instant::now());
            }
            let whole =
                self.open.entry(partition).or_insert(OffsetRange { records: 0, ..range.clone() });
            (whole.from, whole.until, whole.records) = (
                whole.from.min(range.from),
                whole.until.max(range.until),
                whole.records + range.records,
            );
        }
    }

    pub(crate) fn seal(&mut self) -> Backlog {
        *self.sealed.0.lock() = std::mem::take(&mut self.open).into_values().collect();
        self.has_looked = false;
        let behind = self.partitions.iter().filter(|(_, progress)| progress.next < progress.end);
        Backlog {
            amount: behind.clone().map(|(_, progress)| progress.end.abs_diff(progress.next)).sum(),
            partitions: behind.map(|((topic, id), _)| lane(topic, *id)).collect(),
        }
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        self.forgotten.drain(..).try_for_each(|partition| changes.remove(&partition))?;
        for (partition, progress) in &mut self.partitions {
            if progress.saved.replace(progress.next) != progress.saved {
                changes.put(partition, &progress.next)?;
            }
        }
        Ok(())
    }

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

    pub(crate) fn offer(
        &mut self,
        demand: &mut Demand<'_, KafkaSplit>,
    ) -> Result<Supply, BoxError> {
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

    pub(crate) fn tell_group(&mut self) {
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
