//! The event time of one partition, or of one input as a whole.

use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use crate::worker::Sighting;

/// Beyond this many times from the future, those that are closest to others are forgotten.
const MAX_FUTURE_TIMES: usize = 64;

/// Times of silence are *running times*: they count only batches for which sources were asked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Track {
    /// As of the last cutoff. It is [`Time::MIN`] until there is a record.
    pub(super) latest: Time,
    /// Times that were ahead of the clock, in order. Each counts once the clock gets there.
    future: Vec<Time>,
    /// Absent if it had records or held the watermark at the last cutoff.
    silent_since: Option<Duration>,
    pub(super) is_idle: bool,
    /// The latest time in the open batch, if that has any of its records.
    #[serde(skip)]
    incoming: Option<Time>,
}

/// The batch that is being sealed.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// By the job's clock. Times from the future count up to this one.
    pub(super) now: Time,
    /// The running time at which the batch opened.
    pub(super) opened: Duration,
}

impl Track {
    pub(super) fn new() -> Self {
        Self {
            latest: Time::MIN,
            future: Vec::new(),
            silent_since: None,
            is_idle: false,
            incoming: None,
        }
    }

    pub(super) fn see(&mut self, sighting: &Sighting) {
        self.incoming = self.incoming.max(Some(sighting.latest));
        for time in sighting.future.into_iter().flatten() {
            self.await_the_clock(time);
        }
    }

    /// Takes the open batch's latest time for one from the future, if it is after `trusted`.
    pub(super) fn distrust_after(&mut self, trusted: Time) {
        if let Some(time) = self.incoming.filter(|&time| time > trusted) {
            self.incoming = Some(Time::MIN);
            self.await_the_clock(time);
        }
    }

    fn await_the_clock(&mut self, time: Time) {
        if let Err(index) = self.future.binary_search(&time) {
            self.future.insert(index, time);
        }
        if self.future.len() > MAX_FUTURE_TIMES {
            // The rest stay evenly spread, so that the watermark follows the clock in small steps.
            let gap_without = |&index: &usize| self.future[index + 1].since(self.future[index - 1]);
            let index = (1..MAX_FUTURE_TIMES).min_by_key(gap_without).expect("there are many");
            self.future.remove(index);
        }
    }

    /// The latest time, that of the open batch included.
    pub(super) fn reached(&self) -> Time {
        self.latest.max(self.incoming.unwrap_or(Time::MIN))
    }

    /// Takes in the open batch. `has_input` says that more is waiting or is held up on its way.
    pub(super) fn settle(&mut self, moment: Moment, has_input: bool) {
        self.latest = self.reached();
        if self.incoming.take().is_some() || has_input {
            self.silent_since = None;
            self.is_idle = false;
        } else {
            self.silent_since.get_or_insert(moment.opened);
        }
        // Input that waits may be far behind the clock, and must not be overtaken.
        if !has_input {
            let arrived = self.future.partition_point(|&time| time <= moment.now);
            self.latest = self.future.drain(..arrived).fold(self.latest, Time::max);
        }
    }

    /// For how long it has been silent at the running time `running`, if for a whole batch.
    pub(super) fn silence(&self, running: Duration) -> Option<Duration> {
        Some(running.saturating_sub(self.silent_since?))
    }

    pub(super) fn awaits_the_clock(&self) -> bool {
        !self.future.is_empty()
    }
}
