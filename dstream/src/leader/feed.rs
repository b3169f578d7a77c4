//! One source, as the leader runs it.

use std::rc::Rc;
use std::sync::Arc;

use microbeat_clock::Time;

use super::catch_up::CatchUp;
use super::handover::Look;
use super::planner::Planner;
use super::rate_limit::RateLimit;
use super::source::Supply;
use super::split_size::SplitSize;
use crate::data::codec::ReadBack;
use crate::error::{BoxError, RunError};
use crate::graph::{NodeId, Recovery, SourceOptions};
use crate::worker::{Load, Meter, Services};

pub(super) struct Feed {
    pub(super) node: NodeId,
    pub(super) recovery: Recovery,
    planner: Arc<dyn Planner>,
    meter: Rc<Meter>,
    rate_limit: Option<RateLimit>,
    pub(super) split_size: SplitSize,
    splits_in_flight: usize,
    pub(super) has_failed: bool,
    /// Whether its last answer was that it has nothing more.
    pub(super) has_ended: bool,
    pub(super) catch_up: CatchUp,
    /// How far the partition of its last split had come when that split was dealt. A source reads
    /// from its slowest partition, so this is the time of the source, even while it probes others.
    pub(super) event_time: Time,
    /// The sources that it must not run ahead of, since they share a watermark with it.
    peers: Vec<NodeId>,
    has_had_a_turn: bool,
    /// Whether the budget or the rate limit has held it back in the open batch.
    pub(super) is_throttled: bool,
    pub(super) read_back: ReadBack,
}

/// Whether a source may be asked for splits now.
pub(super) enum Permit {
    Ask { max_records: Option<u64> },
    Wait,
    Never,
}

impl Feed {
    pub(super) fn new(
        services: &Services,
        node: NodeId,
        options: SourceOptions,
        planner: Arc<dyn Planner>,
    ) -> Self {
        Self {
            node,
            recovery: options.recovery,
            planner,
            meter: services.meter.clone(),
            rate_limit: options.max_rate.map(|rate| RateLimit::new(rate, services.plan.interval())),
            split_size: SplitSize::new(services.settings.budget),
            splits_in_flight: 0,
            has_failed: false,
            has_ended: false,
            catch_up: CatchUp::new(),
            event_time: Time::MIN,
            peers: services.plan.event_time_peers(node),
            has_had_a_turn: false,
            is_throttled: false,
            read_back: ReadBack::default(),
        }
    }

    /// Calls into the source, which is charged the time and blamed for a failure.
    pub(super) fn call<R>(
        &self,
        call: impl FnOnce(&dyn Planner) -> Result<R, BoxError>,
    ) -> Result<R, RunError> {
        self.meter.guard(self.node, || call(&*self.planner))
    }

    /// Like `call`, for a method that can only fail by a panic.
    pub(super) fn tell<R>(&self, call: impl FnOnce(&dyn Planner) -> R) -> Result<R, RunError> {
        self.call(|planner| Ok(call(planner)))
    }

    pub(super) fn permit(&mut self, look: Look) -> Permit {
        let is_stopped = look == Look::Final;
        if self.has_failed || is_stopped && self.recovery == Recovery::Reread {
            return Permit::Never;
        }
        let limit = match &self.rate_limit {
            Some(limit) if !is_stopped => limit,
            _ => return Permit::Ask { max_records: None },
        };
        // Only a reader knows how many records a split had, so a capped source has one at a time.
        if self.splits_in_flight > 0 {
            return Permit::Wait;
        }
        if limit.records_left() == 0 {
            self.is_throttled = true;
            return Permit::Wait;
        }
        Permit::Ask { max_records: Some(limit.records_left()) }
    }

    /// Whether it must wait for a source that is further behind in event time and has more to read.
    /// Its records would only pile up in open windows. It gets one split in each batch all the same,
    /// and a receiver never waits, since its sender would have to.
    pub(super) fn is_ahead_of(&self, others: &[Self]) -> bool {
        let is_busy_behind = |other: &Self| {
            let is_busy = other.splits_in_flight > 0 || other.is_throttled;
            is_busy && other.event_time < self.event_time && self.peers.contains(&other.node)
        };
        self.recovery == Recovery::Reread
            && self.has_had_a_turn
            && others.iter().any(is_busy_behind)
    }

    /// Notes what the source has answered.
    pub(super) fn answered(&mut self, supply: Supply, has_offered: bool) {
        self.has_ended = supply == Supply::Ended;
        if !has_offered && self.splits_in_flight == 0 {
            self.catch_up.ran_dry();
        }
    }

    pub(super) fn split_dealt(&mut self, partition_time: Time) {
        self.event_time = partition_time;
        self.has_had_a_turn = true;
        self.splits_in_flight += 1;
    }

    pub(super) fn split_read(&mut self, load: Load) {
        self.splits_in_flight -= 1;
        self.split_size.note(load);
        if let Some(limit) = &mut self.rate_limit {
            limit.spend(load.records);
        }
    }

    pub(super) fn open_batch(&mut self) {
        self.is_throttled = false;
        self.has_had_a_turn = false;
        if let Some(limit) = &mut self.rate_limit {
            limit.open_batch();
        }
    }
}
