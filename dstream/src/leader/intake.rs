//! The leader's half of reading: asks sources for splits, and deals them out to the workers.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::SignedDuration;
use microbeat_clock::Time;

use super::feed::{Feed, Permit};
use super::frozen::FrozenGraph;
use super::handover::{Look, Progress};
use super::journal::{self, Journal};
use super::planner::{Answer, AnySplit};
use super::queues::WorkerQueues;
use super::source::{Offer, SourceContext, Supply, Terms};
use super::watermarks::Watermarks;
use crate::bad_record::BadRecord;
use crate::error::RunError;
use crate::exchange::Inbox;
use crate::graph::{NodeId, Recovery};
use crate::state::{Changes, NamedChanges, POSITION_VIEW, StateChanges};
use crate::worker::{Command, LateRecord, Partition, Services, Sighting, SplitRead, Task};

pub(super) struct Intake {
    services: Services,
    pub(super) feeds: Vec<Feed>,
    /// Rotates the feed that is asked first, so that none starves.
    turn: usize,
    queues: WorkerQueues,
    next_sequence: u64,
    pub(super) batch: OpenBatch,
    /// How soon a source wants to be asked again.
    pub(super) poll_within: Duration,
    /// Splits that can be read again, for the batch's seal. It stays empty without a checkpoint.
    pub(super) ranges: Journal,
    /// Splits that carry their input, to be written ahead. It stays empty without a checkpoint.
    pub(super) log: Journal,
    pub(super) watermarks: Watermarks,
    /// What the clock read at the last cutoff.
    pub(super) last_cutoff: Time,
    pub(super) are_sources_stopped: bool,
    /// An error that waits until the input accepted so far has been output.
    pub(super) halt: Option<RunError>,
    /// Whether a bad record was left out of input that must therefore be read again.
    is_tainted: bool,
}

/// What the open batch has taken in so far.
#[derive(Default)]
pub(super) struct OpenBatch {
    /// Whether sources were asked for input.
    pub(super) was_read: bool,
    pub(super) records: u64,
    /// Whether it has input that is in the log, even if no record came of that.
    pub(super) has_logged_input: bool,
    splits: u64,
    held_bytes: usize,
}

/// An offer with its place in the input.
struct Numbered {
    sequence: u64,
    offer: Offer<Box<dyn AnySplit>>,
}

impl Intake {
    pub(super) fn new(services: &Services, graph: &FrozenGraph) -> Self {
        let feed =
            |(node, options)| Feed::new(services, node, options, graph.planners[&node].clone());
        Self {
            services: services.clone(),
            feeds: services.plan.sources().map(feed).collect(),
            turn: 0,
            queues: WorkerQueues::new(&services.mesh),
            next_sequence: 0,
            batch: OpenBatch::default(),
            poll_within: Duration::MAX,
            ranges: Journal::default(),
            log: Journal::default(),
            watermarks: Watermarks::new(services.plan.clone(), graph.mailbox.clone()),
            last_cutoff: services.settings.clock.now(),
            are_sources_stopped: false,
            halt: None,
            is_tainted: false,
        }
    }

    /// Takes each source's position out of `stored`, and sends the source back to it.
    pub(super) fn restore_sources(&mut self, stored: &mut StateChanges) -> Result<(), RunError> {
        self.watermarks.resume(stored).map_err(RunError::engine)?;
        for feed in &self.feeds {
            let stage = self.services.plan.stage_of(feed.node);
            let views = stored.remove(stage.name());
            let position = views.map(|mut views| views.remove(POSITION_VIEW).unwrap_or_default());
            let restored = feed.tell(|planner| planner.restore(position.as_ref()))?;
            restored.map_err(|cause| stage.unfit_state(cause))?;
        }
        Ok(())
    }

    pub(super) fn start_sources(&self, graph: &FrozenGraph) -> Result<(), RunError> {
        let mut own_files = self.services.settings.own_files.clone();
        for committer in graph.committers.values() {
            own_files.extend(committer.own_files());
        }
        for feed in &self.feeds {
            let label = self.services.plan.stage_of(feed.node).label();
            let context = SourceContext::new(
                label,
                &self.services.settings,
                graph.mailbox.clone(),
                self.watermarks.pacing_stamper(feed.node).is_some(),
                &own_files,
            );
            feed.call(|planner| planner.start(context))?;
            for (partition, time) in self.watermarks.reached(feed.node) {
                feed.tell(|planner| planner.event_time_reached(partition, time))?;
            }
        }
        Ok(())
    }

    /// How the sources have moved since the last call. Without a checkpoint they are not asked.
    pub(super) fn take_positions(&self) -> Result<StateChanges, RunError> {
        let mut positions = StateChanges::new();
        if !self.services.settings.durable {
            return Ok(positions);
        }
        for feed in &self.feeds {
            let mut moved = Changes::default();
            feed.call(|planner| planner.save(&mut moved))?;
            if !moved.is_empty() {
                let name = self.services.plan.stage_of(feed.node).name().to_owned();
                positions.insert(name, NamedChanges::from([(POSITION_VIEW.to_owned(), moved)]));
            }
        }
        Ok(positions)
    }

    /// The tasks for splits from the checkpoint. New splits are numbered after them.
    pub(super) fn recover(&mut self, splits: &NamedChanges) -> Result<VecDeque<Task>, RunError> {
        let tasks = journal::tasks(&self.services.plan, splits).map_err(RunError::engine)?;
        if let Some(last) = tasks.last() {
            self.next_sequence = self.next_sequence.max(last.sequence.saturating_add(1));
        }
        Ok(tasks.into())
    }

    /// Deals out as many of `tasks` as workers have room for.
    pub(super) fn deal_recovered(&mut self, tasks: &mut VecDeque<Task>) -> Result<(), RunError> {
        while self.queues.has_room()
            && let Some(task) = tasks.pop_front()
        {
            self.dispatch(self.queues.least_busy(), task)?;
        }
        Ok(())
    }

    /// Asks each source in turn, until workers have no more room or no source has an offer.
    pub(super) fn deal(&mut self, look: Look) -> Result<Progress, RunError> {
        self.poll_within = Duration::MAX;
        self.batch.was_read = true;
        if self.batch.held_bytes >= self.services.settings.budget {
            for feed in &mut self.feeds {
                feed.is_throttled = true;
            }
            return Ok(Progress::Full);
        }
        while self.queues.has_room() {
            let splits_before = self.batch.splits;
            let supply = self.deal_round(look)?;
            if self.batch.splits == splits_before {
                // A stopped source that gave this batch nothing has nothing left, whatever it says.
                let is_used_up = look == Look::Final && self.batch.splits == 0;
                let has_ended = supply == Supply::Ended || is_used_up;
                return Ok(if has_ended { Progress::Ended } else { Progress::Idle });
            }
        }
        Ok(Progress::Working)
    }

    /// Asks each source once. The supply has ended if each source's has.
    fn deal_round(&mut self, look: Look) -> Result<Supply, RunError> {
        let mut supply = Supply::Ended;
        self.turn += 1;
        let mut order = Vec::from_iter(0..self.feeds.len());
        order.rotate_left(self.turn % self.feeds.len());
        order.sort_by_key(|&index| self.feeds[index].event_time);
        for index in order {
            if look != Look::Final && self.feeds[index].is_ahead_of(&self.feeds) {
                supply = Supply::Open;
                continue;
            }
            let mut offers = Vec::new();
            if self.ask(index, look, false, &mut offers)? == Supply::Open {
                supply = Supply::Open;
            }
            for numbered in offers {
                self.deal_offer(index, numbered)?;
            }
        }
        Ok(supply)
    }

    /// Adds one source's offers to `offers`, and logs them if they carry their input.
    fn ask(
        &mut self,
        index: usize,
        look: Look,
        is_salvage: bool,
        offers: &mut Vec<Numbered>,
    ) -> Result<Supply, RunError> {
        let Services { plan, settings, mesh, meter, .. } = &self.services;
        let feed = &mut self.feeds[index];
        let rate_allowance = match feed.permit(look) {
            Permit::Ask { max_records } => max_records,
            Permit::Wait => return Ok(Supply::Open),
            Permit::Never => return Ok(Supply::Ended),
        };
        let split_records = feed.split_size.max_records();
        let terms =
            Terms { rate_allowance, split_records, look, workers: mesh.workers, is_salvage };
        let mut answer = Answer { offers: Vec::new(), poll_within: self.poll_within };
        let supply =
            feed.call(|planner| planner.plan(terms, &mut answer)).unwrap_or_else(|error| {
                feed.has_failed = true;
                self.halt.get_or_insert(error);
                Supply::Ended
            });
        self.poll_within = answer.poll_within;
        feed.answered(supply, !answer.offers.is_empty());
        for offer in answer.offers {
            let sequence = self.next_sequence;
            self.next_sequence += 1;
            if settings.durable && feed.recovery == Recovery::Log {
                let partition = Partition { source: feed.node, id: offer.partition };
                meter.guard(feed.node, || {
                    let split = (*offer.split).encode(&mut feed.read_back)?;
                    Ok(self.log.record(plan, partition, sequence, &split)?)
                })?;
            }
            offers.push(Numbered { sequence, offer });
        }
        Ok(supply)
    }

    fn deal_offer(&mut self, index: usize, numbered: Numbered) -> Result<(), RunError> {
        let Services { mesh, meter, .. } = &self.services;
        let Numbered { sequence, offer } = numbered;
        let feed = &mut self.feeds[index];
        let worker = match offer.worker {
            Some(worker) => worker % mesh.workers,
            None => self.queues.least_busy(),
        };
        let partition = Partition { source: feed.node, id: offer.partition };
        let split = meter
            .guard(feed.node, || Ok(offer.split.pack(mesh, worker, &mut feed.read_back)?))?;
        self.dispatch(worker, Task { partition, sequence, split })
    }

    fn dispatch(&mut self, worker: usize, task: Task) -> Result<(), RunError> {
        let feed = find(&mut self.feeds, task.partition.source);
        feed.split_dealt(self.watermarks.reached_in(task.partition));
        self.queues.push(worker);
        self.batch.splits += 1;
        self.batch.has_logged_input |= feed.recovery == Recovery::Log;
        let command = Command::Read(task);
        self.services.mesh.send(worker, Inbox::Command, command).map_err(RunError::engine)
    }

    pub(super) fn has_splits_in_flight(&self) -> bool {
        !self.queues.is_empty()
    }

    /// Takes back a split that `worker` has read.
    pub(super) fn split_read(&mut self, worker: usize, read: SplitRead) -> Result<(), RunError> {
        let Task { partition, sequence, split } = read.task;
        self.queues.pop(worker);
        self.batch.records += read.load.records;
        self.batch.held_bytes += read.load.held_bytes;
        self.see(&read.sightings)?;
        let feed = find(&mut self.feeds, partition.source);
        feed.split_read(read.load);
        // Ranges are journalled only now, because the reader may have completed them.
        let is_journalled = self.services.settings.durable && feed.recovery == Recovery::Reread;
        feed.call(|planner| {
            if let Some(split) = planner.split_read(split, is_journalled)? {
                self.ranges.record(&self.services.plan, partition, sequence, &split)?;
            }
            Ok(())
        })
    }

    /// Follows the event times that workers have seen, and tells the sources of them.
    pub(super) fn see(&mut self, sightings: &[Sighting]) -> Result<(), RunError> {
        for sighting in sightings {
            self.watermarks.see(sighting);
            if let Some(Partition { source, id }) = sighting.partition
                && self.watermarks.pacing_stamper(source) == Some(sighting.stamper)
            {
                // A partition with only times from the future is ahead of all others.
                let time = match sighting.future {
                    Some([earliest, _]) if sighting.latest == Time::MIN => earliest,
                    _ => sighting.latest,
                };
                let feed = find(&mut self.feeds, source);
                feed.tell(|planner| planner.event_time_reached(id, time))?;
            }
        }
        Ok(())
    }

    /// What to call a partition.
    pub(super) fn partition_name(&self, partition: Partition) -> Option<String> {
        let feed = self.feeds.iter().find(|feed| feed.node == partition.source)?;
        feed.tell(|planner| planner.partition_name(partition.id)).ok()?
    }

    /// Like `halt_at`, for a late record, with what is known of its partition.
    pub(super) fn halt_at_late(&mut self, late: LateRecord) -> Result<(), RunError> {
        let LateRecord { node, partition, time, watermark } = late;
        let plan = &self.services.plan;
        let position = match partition {
            Some(partition) => self
                .partition_name(partition)
                .unwrap_or_else(|| plan.stage_of(partition.source).label()),
            None => "behind a shuffle".to_owned(),
        };
        let reason = match partition {
            Some(partition) if self.watermarks.was_not_waited_for(node, partition, time) => {
                "The watermark had gone on without that partition, because it was idle or is new: a \
                 longer `idle_after` waits for partitions that are silent or empty, and more disorder \
                 in `event_time` leaves room for new ones"
            }
            Some(_) => {
                "An earlier record of that partition had a later time. More disorder in `event_time` \
                 prevents the next"
            }
            None => {
                "If an input was idle, a longer `idle_after` waits for it. Otherwise more disorder in \
                 `event_time` prevents the next, and so does giving event times before the shuffle \
                 and going on with `events()`"
            }
        };
        let cause = format!(
            "its event time, {}, is {:#} behind the watermark, {}. {reason}",
            time.rfc3339(),
            SignedDuration::try_from(watermark.since(time)).unwrap_or(SignedDuration::MAX),
            watermark.rfc3339()
        );
        let operator = plan.stage_of(node).label();
        let record = BadRecord { operator, position, cause, raw: Vec::new(), is_late: true };
        self.halt_at(partition.map_or(node, |partition| partition.source), Box::new(record))
    }

    /// Fails at once if no input is lost by that, and otherwise once what was accepted is output.
    pub(super) fn halt_at(&mut self, via: NodeId, record: Box<BadRecord>) -> Result<(), RunError> {
        let error = RunError::BadRecord(record);
        let is_rereadable = self.services.plan.is_rereadable(via);
        let is_other_input_safe = self.services.settings.durable
            || self.feeds.iter().all(|feed| feed.recovery == Recovery::Reread);
        if is_rereadable && is_other_input_safe {
            return Err(error);
        }
        self.is_tainted |= is_rereadable;
        self.halt.get_or_insert(error);
        Ok(())
    }

    /// Tells the sources that the batch at `time` is done with, and opens the next.
    pub(super) fn commit(&mut self, time: Time) -> Result<(), RunError> {
        self.batch = OpenBatch::default();
        self.watermarks.open_batch();
        for feed in &mut self.feeds {
            if !self.is_tainted {
                feed.tell(|planner| planner.committed(time))?;
            }
            feed.open_batch();
        }
        Ok(())
    }

    /// Tells sources to accept no more. What they have accepted can still be read.
    pub(super) fn stop_sources(&mut self) -> Result<(), RunError> {
        if !self.are_sources_stopped {
            self.are_sources_stopped = true;
            for feed in &self.feeds {
                feed.tell(|planner| planner.stop())?;
            }
        }
        Ok(())
    }

    /// Logs, without reading it, all that stopped receivers had accepted.
    pub(super) fn salvage(&mut self) -> Result<(), RunError> {
        for index in 0..self.feeds.len() {
            while self.feeds[index].recovery == Recovery::Log {
                let mut offers = Vec::new();
                self.ask(index, Look::Final, true, &mut offers)?;
                if offers.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn find(feeds: &mut [Feed], source: NodeId) -> &mut Feed {
    feeds.iter_mut().find(|feed| feed.node == source).expect("tasks are for live sources")
}
