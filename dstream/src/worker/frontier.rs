//! How far event time has come: what workers tell the leader of it, and what it tells them.

use std::cell::RefCell;
use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::position::Partition;
use crate::graph::NodeId;

/// How far a stream's event time has come, before any disorder is allowed for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frontier {
    /// The latest time seen.
    pub(crate) latest: Time,
    /// Where the slowest partition that is not idle stands. It is [`Time::MAX`] if all are idle.
    pub(crate) slowest: Time,
    /// The earliest time that an operator before it may still emit, or [`Time::MAX`].
    pub(crate) limit: Time,
    /// For how long no input has come or been waiting.
    pub(crate) quiet_for: Duration,
    /// The partition that holds it back, if any does.
    pub(crate) held_by: Option<String>,
}

impl Frontier {
    /// That of no input at all. To merge it changes nothing.
    pub(crate) const NONE: Self = Self {
        latest: Time::MIN,
        slowest: Time::MAX,
        limit: Time::MAX,
        quiet_for: Duration::MAX,
        held_by: None,
    };

    /// The frontier of the union of two streams.
    pub(crate) fn merge(&mut self, other: &Self) {
        if other.hold() < self.hold() {
            self.held_by.clone_from(&other.held_by);
        }
        self.latest = self.latest.max(other.latest);
        self.slowest = self.slowest.min(other.slowest);
        self.limit = self.limit.min(other.limit);
        self.quiet_for = self.quiet_for.min(other.quiet_for);
    }

    /// Keeps any watermark that follows from it where it is.
    pub(crate) fn stand_still(&mut self) {
        self.slowest = Time::MIN;
        self.quiet_for = Duration::ZERO;
    }

    /// The time that it cannot pass, or [`Time::MAX`] if nothing holds it.
    pub(crate) fn hold(&self) -> Time {
        self.slowest.min(self.limit)
    }
}

/// What the leader tells an `event_time` node at a cutoff.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StamperCutoff {
    /// Of the sources whose records reach it while they are read, this batch's included.
    pub(crate) direct: Frontier,
    /// Of the records that reach it from behind a shuffle, up to the batch before.
    pub(crate) shuffled: Option<Frontier>,
    /// Whether those come from a backlog in several partitions, and so in no order of time.
    pub(crate) is_backlog_mixed: bool,
}

/// The event times that one `event_time` node has given to records of one partition.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub(crate) stamper: NodeId,
    /// Records behind a shuffle have none.
    pub(crate) partition: Option<Partition>,
    /// The latest that is not ahead of the clock, or [`Time::MIN`].
    pub(crate) latest: Time,
    /// The earliest and the latest that are.
    pub(crate) future: Option<[Time; 2]>,
}

/// Collects sightings until the worker's next answer to the leader.
#[derive(Default)]
pub(crate) struct Sightings(RefCell<Vec<Sighting>>);

impl Sightings {
    pub(crate) fn add(&self, new: Sighting) {
        let mut sightings = self.0.borrow_mut();
        let is_alike =
            |old: &&mut Sighting| old.stamper == new.stamper && old.partition == new.partition;
        let Some(old) = sightings.iter_mut().rfind(is_alike) else { return sightings.push(new) };
        old.latest = old.latest.max(new.latest);
        old.future = match (old.future, new.future) {
            (Some([a, b]), Some([c, d])) => Some([a.min(c), b.max(d)]),
            (old, new) => old.or(new),
        };
    }

    pub(super) fn take(&self) -> Vec<Sighting> {
        self.0.take()
    }
}
