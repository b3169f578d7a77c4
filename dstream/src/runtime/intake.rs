//! Worker 0's half of reading: asks sources for splits, deals them out, and keeps the books.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use super::Context;
use super::mesh::{Channel, Packed};
use super::protocol::{Command, Task};
use super::reading::{AnyOffer, AnySource};
use crate::plan::NodeId;
use crate::source::Terms;
use crate::{BoxError, Changes, NamedChanges, Recovery, RunError, Supply, codec};

/// Splits that may wait for each of several workers. They keep the others busy while worker 0 reads
/// one itself, and are what is left to do after a tick. It is the same for all, so they end together.
const QUEUE_DEPTH: usize = 3;
/// The same in a cluster, where splits and answers take longer on the way.
const CLUSTER_QUEUE_DEPTH: usize = 12;
/// About this many of the splits that a worker in another process seems to have are on the way.
const ON_THE_WAY: usize = 2;

/// How hard sources look for input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// At what is cheap to see.
    Quick,
    /// At everything that exists now.
    Thorough,
}

/// Where reading stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There is more to do at once.
    Working,
    /// All that the open batch can have now was read.
    Idle,
    /// The open batch holds its budget.
    Full,
    /// Every source has ended, and all was read.
    Ended,
}

pub(super) struct Feed {
    pub(super) node: NodeId,
    recovery: Recovery,
    /// Records that the open batch may still take, under a `max_rate`.
    allowance: Option<f64>,
    in_flight: usize,
    failed: bool,
    pub(super) throttled: bool,
    /// Splits for the checkpoint, by sequence number and partition.
    journal: Changes,
}

pub(super) struct Intake {
    pub(super) feeds: Vec<Feed>,
    /// The feed that is asked first next time, so that none starves.
    turn: usize,
    /// Splits in flight, by worker.
    queued: Vec<usize>,
    queue_depth: usize,
    local_workers: usize,
    /// Splits from the checkpoint, which go before any new one.
    recovered: VecDeque<Task>,
    sequence: u64,
    held: usize,
    splits: u64,
    /// Records in the open batch.
    pub(super) records: u64,
    /// How soon a source wants to be asked again.
    pub(super) poll: Duration,
    /// Whether sources were asked for the open batch.
    pub(super) was_asked: bool,
    pub(super) stopping: bool,
    is_salvaging: bool,
    /// Whether the open batch has input that is in the log, even if no record came of it.
    pub(super) has_logged: bool,
    /// An error that waits until the input accepted so far has been output.
    pub(super) halt: Option<RunError>,
}

pub(super) fn with_source<R>(
    cx: &Context,
    node: NodeId,
    act: impl FnOnce(&mut dyn AnySource) -> Result<R, BoxError>,
) -> Result<R, RunError> {
    cx.guarded(node, || {
        act(cx.plan.parts[node].lock().source.as_deref_mut().expect("the node is a source"))
    })
}

impl Intake {
    pub(super) fn new(cx: &Context) -> Self {
        let feed = |(node, spec): (NodeId, &crate::plan::Spec)| {
            let (recovery, allowance) = (spec.recovery?, spec.max_rate.map(|_| 0.0));
            let journal = Changes::default();
            Some(Feed {
                node,
                recovery,
                allowance,
                in_flight: 0,
                failed: false,
                throttled: false,
                journal,
            })
        };
        let mut intake = Self {
            feeds: cx.plan.live().filter_map(feed).collect(),
            turn: 0,
            local_workers: cx.settings.workers,
            queue_depth: match cx.workers() {
                1 => 1,
                all if all == cx.settings.workers => QUEUE_DEPTH,
                _ => CLUSTER_QUEUE_DEPTH,
            },
            queued: vec![0; cx.workers()],
            recovered: VecDeque::new(),
            sequence: 0,
            held: 0,
            splits: 0,
            records: 0,
            poll: Duration::MAX,
            was_asked: false,
            stopping: false,
            is_salvaging: false,
            has_logged: false,
            halt: None,
        };
        intake.open_batch(cx);
        intake
    }

    pub(super) fn open_batch(&mut self, cx: &Context) {
        (self.held, self.splits, self.records) = (0, 0, 0);
        (self.was_asked, self.has_logged) = (false, false);
        for feed in &mut self.feeds {
            let share =
                cx.plan.specs[feed.node].max_rate.unwrap_or(0.0) * cx.plan.interval().as_secs_f64();
            // A fraction of a record carries over, and so does a debt, but unused room does not.
            feed.allowance =
                feed.allowance.map(|left| share + if left > 0.0 { left.fract() } else { left });
            feed.throttled = false;
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.queued.iter().sum()
    }

    pub(super) fn all_rereadable(&self) -> bool {
        self.feeds.iter().all(|feed| feed.recovery == Recovery::Reread)
    }

    /// Decodes journalled splits, in their order.
    pub(super) fn tasks(
        &mut self,
        cx: &Context,
        journal: &NamedChanges,
    ) -> Result<VecDeque<Task>, RunError> {
        let mut tasks = Vec::new();
        for &Feed { node, .. } in &self.feeds {
            for entry in journal
                .get(&cx.plan.specs[node].state_name())
                .iter()
                .flat_map(|splits| splits.entries())
            {
                let (key, split) = entry.map_err(RunError::engine)?;
                let (sequence, partition): (u64, _) =
                    codec::decode(key).map_err(RunError::engine)?;
                self.sequence = self.sequence.max(sequence.saturating_add(1));
                tasks.push(Task {
                    node,
                    sequence,
                    partition,
                    split: Packed::Encoded(split.to_vec()),
                });
            }
        }
        tasks.sort_by_key(|task| task.sequence);
        Ok(tasks.into())
    }

    /// Puts `tasks` in line before anything new, and returns those that were there.
    pub(super) fn swap_recovered(&mut self, tasks: VecDeque<Task>) -> VecDeque<Task> {
        std::mem::replace(&mut self.recovered, tasks)
    }

    /// Deals out recovered splits while workers have room, and says whether any are left.
    pub(super) fn deal_recovered(&mut self, cx: &Context) -> Result<bool, RunError> {
        while self.has_room()
            && let Some(task) = self.recovered.pop_front()
        {
            self.dispatch(cx, self.least_busy(), task)?;
        }
        Ok(!self.recovered.is_empty())
    }

    /// Asks each source in turn, until workers have no more room or no source has an offer.
    pub(super) fn deal(&mut self, cx: &Context, look: Look) -> Result<Progress, RunError> {
        (self.poll, self.was_asked) = (Duration::MAX, true);

        if self.held >= cx.settings.budget {
            self.feeds.iter_mut().for_each(|feed| feed.throttled = true);
            return Ok(Progress::Full);
        }
        while self.has_room() {
            let (before, mut ended) = (self.splits, true);
            self.turn += 1;
            for offset in 0..self.feeds.len() {
                let index = (self.turn + offset) % self.feeds.len();
                let (supply, offers) = self.ask(cx, index, look)?;
                ended &= supply == Supply::Ended;
                for (sequence, offer) in offers {
                    let worker =
                        offer.worker.map_or(self.least_busy(), |worker| worker % cx.workers());
                    let (node, partition) = (self.feeds[index].node, offer.partition);
                    let split = cx.guarded(node, || offer.split.pack(&cx.mesh, worker))?;
                    self.dispatch(cx, worker, Task { node, sequence, partition, split })?;
                }
            }
            if self.splits == before {
                // A stopped source that gave this batch nothing has nothing left, whatever it says.
                ended |= self.stopping && self.splits == 0;
                return Ok(if ended { Progress::Ended } else { Progress::Idle });
            }
        }
        Ok(Progress::Working)
    }

    /// Journals, without reading it, all that stopped receivers had accepted.
    pub(super) fn salvage(&mut self, cx: &Context) -> Result<(), RunError> {
        self.is_salvaging = true;
        for index in 0..self.feeds.len() {
            while self.feeds[index].recovery == Recovery::Log
                && !self.ask(cx, index, Look::Thorough)?.1.is_empty()
            {}
        }
        Ok(())
    }

    pub(super) fn split_read(
        &mut self,
        cx: &Context,
        worker: usize,
        task: Task,
        records: u64,
        held: usize,
    ) -> Result<(), RunError> {
        self.queued[worker] -= 1;
        self.held += held;
        self.records += records;
        let feed = self.feed(task.node);
        feed.in_flight -= 1;
        feed.allowance = feed.allowance.map(|left| left - records as f64);
        // These are journalled only now, because the reader may have completed them.
        let journalled = cx.settings.durable && feed.recovery == Recovery::Reread;
        match with_source(cx, task.node, |source| source.split_read(task.split, journalled))? {
            Some(split) => feed.record(task.sequence, task.partition, &split),
            None => Ok(()),
        }
    }

    pub(super) fn journal_size(&self, recovery: Recovery) -> usize {
        self.feeds
            .iter()
            .filter(|feed| feed.recovery == recovery)
            .map(|feed| feed.journal.size())
            .sum()
    }

    pub(super) fn take_journal(&mut self, cx: &Context, recovery: Recovery) -> NamedChanges {
        let feeds = self
            .feeds
            .iter_mut()
            .filter(|feed| feed.recovery == recovery && !feed.journal.is_empty());
        feeds
            .map(|feed| (cx.plan.specs[feed.node].state_name(), std::mem::take(&mut feed.journal)))
            .collect()
    }

    fn ask(
        &mut self,
        cx: &Context,
        index: usize,
        look: Look,
    ) -> Result<(Supply, Vec<(u64, AnyOffer)>), RunError> {
        let feed = &mut self.feeds[index];
        let allowance = feed.allowance.filter(|_| !self.stopping);
        if feed.failed || self.stopping && feed.recovery == Recovery::Reread {
            return Ok((Supply::Ended, Vec::new()));
        }
        // Only a reader knows how many records a split had, so a capped source has one at a time.
        if allowance.is_some_and(|left| left < 1.0 || feed.in_flight > 0) {
            feed.throttled |= feed.in_flight == 0;
            return Ok((Supply::Open, Vec::new()));
        }
        let terms = Terms {
            max_records: allowance.map(|left| left as u64),
            look,
            workers: cx.workers(),
            is_salvage: self.is_salvaging,
        };
        let mut offers = Vec::new();
        let supply = match with_source(cx, feed.node, |source| {
            source.plan(terms, &mut self.poll, &mut offers)
        }) {
            Ok(supply) => supply,
            Err(error) => {
                feed.failed = true;
                self.halt.get_or_insert(error);
                Supply::Ended
            }
        };
        let offers: Vec<_> = (self.sequence..).zip(offers).collect();
        self.sequence += offers.len() as u64;
        if cx.settings.durable && feed.recovery == Recovery::Log {
            for (sequence, offer) in &offers {
                feed.record(
                    *sequence,
                    offer.partition,
                    &cx.guarded(feed.node, || (*offer.split).encode())?,
                )?;
            }
        }
        Ok((supply, offers))
    }

    fn dispatch(&mut self, cx: &Context, worker: usize, task: Task) -> Result<(), RunError> {
        self.queued[worker] += 1;
        self.splits += 1;
        self.feed(task.node).in_flight += 1;
        self.has_logged |= self.feed(task.node).recovery == Recovery::Log;
        cx.mesh.send(worker, Channel::Command, Command::Read(task)).map_err(RunError::engine)
    }

    fn feed(&mut self, node: NodeId) -> &mut Feed {
        self.feeds.iter_mut().find(|feed| feed.node == node).expect("tasks are for live sources")
    }

    /// How many more splits `worker` may be given.
    fn room(&self, worker: usize) -> usize {
        let on_the_way = if worker < self.local_workers { 0 } else { ON_THE_WAY };
        self.queue_depth.saturating_sub(self.queued[worker].saturating_sub(on_the_way))
    }

    fn least_busy(&self) -> usize {
        (0..self.queued.len())
            .min_by_key(|&worker| (Reverse(self.room(worker)), self.queued[worker]))
            .unwrap_or(0)
    }

    fn has_room(&self) -> bool {
        self.room(self.least_busy()) > 0
    }
}

impl Feed {
    fn record(&mut self, sequence: u64, partition: u64, split: &[u8]) -> Result<(), RunError> {
        self.journal
            .put_encoded(&codec::to_vec(&(sequence, partition)).map_err(RunError::engine)?, split);
        Ok(())
    }
}
