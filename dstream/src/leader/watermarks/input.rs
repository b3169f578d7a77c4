//! What one `event_time` node has seen of one of its inputs.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use microbeat_clock::Time;

use super::track::{Moment, Track};
use crate::data::codec::CodecError;
use crate::leader::planner::Planner;
use crate::leader::source::PartitionState;
use crate::state::Changes;
use crate::worker::{Frontier, Sighting};

const DEFAULT_IDLE_AFTER: Duration = Duration::from_secs(5 * 60);
/// A partition that seems complete is waited for only this long, unless the program says otherwise.
const COMPLETE_IDLE_AFTER: Duration = Duration::from_secs(5);

/// Where a source stands at a cutoff.
pub(in crate::leader) struct SourceStatus<'a> {
    pub(in crate::leader) planner: &'a dyn Planner,
    /// The partitions that have input waiting.
    pub(in crate::leader) waiting: &'a [u64],
    /// Whether it will give nothing more.
    pub(in crate::leader) has_ended: bool,
    pub(in crate::leader) is_draining: bool,
}

pub(super) struct Input {
    /// The view that it is stored as.
    pub(super) view: String,
    /// What to call it as a whole.
    label: String,
    /// As the program set it.
    idle_after: Option<Duration>,
    whole: Track,
    /// Idle partitions are forgotten, unless something about them must be remembered.
    partitions: BTreeMap<u64, Track>,
    /// Where the partitions with records in the open batch stood before it. Sessions find their late
    /// records only after the cutoff has moved the tracks on.
    held_at_opening: HashMap<u64, Option<Time>>,
    has_ended: bool,
    /// The tracks that may differ from the checkpoint's, with `None` for the whole.
    unsaved: HashSet<Option<u64>>,
}

/// What has gone idle at a cutoff.
#[derive(Default)]
pub(super) struct GoneIdle {
    pub(super) names: Vec<String>,
    /// Whether any of them was expected to go on, unlike a file that came whole.
    pub(super) is_unexpected: bool,
}

impl Input {
    pub(super) fn new(view: String, label: String, idle_after: Option<Duration>) -> Self {
        Self {
            view,
            label,
            idle_after,
            whole: Track::new(),
            partitions: BTreeMap::new(),
            held_at_opening: HashMap::default(),
            has_ended: false,
            unsaved: HashSet::default(),
        }
    }

    pub(super) fn see(&mut self, sighting: &Sighting) {
        self.whole.see(sighting);
        self.unsaved.insert(None);
        if let Some(partition) = sighting.partition {
            self.held_at_opening.insert(partition.id, self.held_at(partition.id));
            self.partitions.entry(partition.id).or_insert_with(Track::new).see(sighting);
            self.unsaved.insert(Some(partition.id));
        }
    }

    /// Takes in the open batch, which ends at the running time `running`. Records behind a shuffle
    /// have no `source`.
    pub(super) fn settle(
        &mut self,
        source: Option<&SourceStatus<'_>>,
        moment: Moment,
        running: Duration,
    ) -> GoneIdle {
        let mut gone_idle = GoneIdle::default();
        let mut has_input = false;
        if let Some(source) = source {
            self.has_ended = source.has_ended;
            has_input = self.settle_partitions(source, moment, running, &mut gone_idle);
        }
        let before = self.whole.clone();
        self.whole.settle(moment, has_input);
        let idle_after = self.idle_after.unwrap_or(DEFAULT_IDLE_AFTER);
        if !self.whole.is_idle && self.whole.silence(running) >= Some(idle_after) {
            self.whole.is_idle = true;
            if !gone_idle.is_unexpected {
                gone_idle = GoneIdle { names: vec![self.label.clone()], is_unexpected: true };
            }
        }
        if self.whole != before {
            self.unsaved.insert(None);
        }
        // What has ended held nothing back, so its silence is no news.
        if self.has_ended { GoneIdle::default() } else { gone_idle }
    }

    /// Takes in a batch that is run again, in which no time after `trusted` counted at first.
    ///
    /// Nothing goes idle, since the source has not been asked what is waiting.
    pub(super) fn settle_replay(&mut self, moment: Moment, trusted: Time) {
        let partitions = self.partitions.iter_mut().map(|(&id, track)| (Some(id), track));
        for (id, track) in partitions.chain([(None, &mut self.whole)]) {
            track.distrust_after(trusted);
            track.settle(moment, false);
            self.unsaved.insert(id);
        }
    }

    pub(super) fn open_batch(&mut self) {
        self.held_at_opening.clear();
    }

    /// Says whether any partition has input waiting or held up.
    fn settle_partitions(
        &mut self,
        source: &SourceStatus<'_>,
        moment: Moment,
        running: Duration,
        gone_idle: &mut GoneIdle,
    ) -> bool {
        let waiting: HashSet<u64> = source.waiting.iter().copied().collect();
        let mut listed = HashSet::from_iter(source.planner.partitions());
        if self.idle_after.is_none() {
            listed.retain(|&id| source.planner.partition_state(id) == PartitionState::Blocked);
        }
        for &id in waiting.union(&listed) {
            self.partitions.entry(id).or_insert_with(Track::new);
        }

        let mut any_has_input = false;
        self.partitions.retain(|&id, track| {
            let before = track.clone();
            let state = source.planner.partition_state(id);
            let has_input = waiting.contains(&id) || state == PartitionState::Blocked;
            any_has_input |= has_input;
            track.settle(moment, has_input);

            let is_empty = track.latest == Time::MIN && self.idle_after.is_none();
            if !has_input && (is_empty || state == PartitionState::Gone) {
                track.is_idle = true;
            } else if !has_input
                && !track.is_idle
                && has_been_silent_enough(self.idle_after, state, track.silence(running), source)
            {
                track.is_idle = true;
                gone_idle
                    .names
                    .push(source.planner.partition_name(id).unwrap_or_else(|| self.label.clone()));
                gone_idle.is_unexpected |= state == PartitionState::Open;
            }
            // One that is listed would come back as new, and hold the watermark again.
            let is_kept = !track.is_idle || track.awaits_the_clock() || listed.contains(&id);
            if !is_kept || *track != before {
                self.unsaved.insert(Some(id));
            }
            is_kept
        });
        any_has_input
    }

    /// `name_of` gives the name of a partition.
    pub(super) fn frontier(
        &self,
        running: Duration,
        name_of: impl FnOnce(u64) -> Option<String>,
    ) -> Frontier {
        let mut frontier = Frontier {
            latest: self.whole.latest,
            quiet_for: self.whole.silence(running).unwrap_or_default(),
            ..Frontier::NONE
        };
        if self.has_ended {
            return frontier;
        }
        let holding = self.partitions.iter().filter(|(_, track)| !track.is_idle);
        if let Some((&id, slowest)) = holding.min_by_key(|(_, track)| track.latest) {
            frontier.slowest = slowest.latest;
            frontier.held_by = Some(name_of(id).unwrap_or_else(|| self.label.clone()));
        } else if !self.whole.is_idle {
            frontier.slowest = self.whole.latest;
            frontier.held_by = Some(self.label.clone());
        }
        frontier
    }

    /// The latest time of a partition when the batch opened, if it was holding the watermark.
    pub(super) fn held_at(&self, partition: u64) -> Option<Time> {
        if let Some(&held_at) = self.held_at_opening.get(&partition) {
            return held_at;
        }
        let track = self.partitions.get(&partition)?;
        (!track.is_idle && track.latest > Time::MIN).then_some(track.latest)
    }

    /// Each partition that has had a record, and its latest time.
    pub(super) fn reached(&self) -> impl Iterator<Item = (u64, Time)> {
        let reached = self.partitions.iter().map(|(&id, track)| (id, track.reached()));
        reached.filter(|&(_, time)| time > Time::MIN)
    }

    pub(super) fn reached_in(&self, partition: u64) -> Time {
        self.partitions.get(&partition).map_or(Time::MIN, Track::reached)
    }

    pub(super) fn load(&mut self, stored: &Changes) -> Result<(), CodecError> {
        for (partition, track) in stored.decode::<Option<u64>, Track>()? {
            match partition {
                Some(id) => drop(self.partitions.insert(id, track)),
                None => self.whole = track,
            }
        }
        Ok(())
    }

    pub(super) fn take_changes(&mut self, is_durable: bool) -> Result<Changes, CodecError> {
        let mut changes = Changes::default();
        let unsaved = std::mem::take(&mut self.unsaved);
        if !is_durable {
            return Ok(changes);
        }
        for partition in unsaved {
            let track = match partition {
                Some(id) => self.partitions.get(&id),
                None => Some(&self.whole),
            };
            match track {
                Some(track) => changes.put(&partition, track)?,
                None => changes.remove(&partition)?,
            }
        }
        Ok(changes)
    }
}

/// Whether a partition that has no input waiting goes idle after this `silence`.
fn has_been_silent_enough(
    idle_after: Option<Duration>,
    state: PartitionState,
    silence: Option<Duration>,
    source: &SourceStatus<'_>,
) -> bool {
    let (None, PartitionState::Complete { unchanged_for }) = (idle_after, state) else {
        return silence >= Some(idle_after.unwrap_or(DEFAULT_IDLE_AFTER));
    };
    if source.waiting.is_empty() {
        // Drains may be so short that their silences would never add up.
        let is_passed_by = source.is_draining && silence.is_some();
        let old_enough = if is_passed_by { COMPLETE_IDLE_AFTER } else { DEFAULT_IDLE_AFTER };
        return unchanged_for >= old_enough || silence >= Some(COMPLETE_IDLE_AFTER);
    }
    // In a backlog, to wait for each file that is finished would keep all windows open. A drain may
    // be over within seconds, so there one silent batch is enough.
    let silent_enough = if source.is_draining { Duration::ZERO } else { COMPLETE_IDLE_AFTER };
    unchanged_for >= COMPLETE_IDLE_AFTER || silence >= Some(silent_enough)
}
