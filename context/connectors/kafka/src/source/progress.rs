//! How far one partition has been read, and whether its log still goes on from there.

use std::time::Instant;

use microbeat_dstream::Time;
use serde::{Deserialize, Serialize};

use super::survey::Extent;
use crate::partition::{Position, TopicPartition};

/// Where reading goes on. Checkpoints hold it, so its stored form may only grow.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Place {
    /// At the oldest record, once the partition can be reached.
    Oldest,
    /// Format 1 has only the offset.
    Offset(i64),
    At(Position),
    /// At the first record with this timestamp or a later one, once the partition can be reached.
    From {
        time: Time,
    },
}

pub(super) struct Progress {
    pub(super) place: Place,
    pub(super) saved: Option<Place>,
    /// When the position last moved. An older survey says nothing of whether it is in range.
    pub(super) moved_at: Option<Instant>,
    /// As it was last seen.
    pub(super) extent: Option<Extent>,
    pub(super) is_reachable: bool,
    /// Since when the brokers answer, but do not list the partition.
    pub(super) missing_since: Option<Instant>,
    /// Whether the log ends before the position. A reader must then find out where they parted.
    pub(super) is_past_the_end: bool,
    /// Where a reader has found that the log parts from the one that was read.
    pub(super) truncated_at: Option<i64>,
}

/// Offsets that cannot be read as they were to be.
pub(super) struct Loss {
    pub(super) problem: String,
    /// What it means to go on.
    pub(super) consequence: String,
    pub(super) resume_at: i64,
}

impl Progress {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            saved: None,
            moved_at: None,
            extent: None,
            is_reachable: false,
            missing_since: None,
            is_past_the_end: false,
            truncated_at: None,
        }
    }

    pub(super) fn position(&self) -> Option<Position> {
        match self.place {
            Place::At(position) => Some(position),
            Place::Offset(next) => Some(Position::at(next)),
            Place::Oldest | Place::From { .. } => None,
        }
    }

    /// Begins at an offset that was not come to by reading.
    pub(super) fn jump_to(&mut self, next: i64) {
        let topic_id = self.extent.and_then(|extent| extent.topic_id);
        self.place = Place::At(Position { topic_id, ..Position::at(next) });
        self.moved_at = Some(Instant::now());
        self.is_past_the_end = false;
        self.truncated_at = None;
    }

    pub(super) fn unread(&self) -> u64 {
        let Some((position, extent)) = self.position().zip(self.extent) else { return 0 };
        (extent.last_stable - position.next).try_into().unwrap_or(0)
    }

    /// The offset up to which a reader should wait for records, if it should read at all.
    pub(super) fn wanted_until(&self) -> Option<i64> {
        let next = self.position()?.next;
        let until = if self.is_past_the_end { next + 1 } else { self.extent?.last_stable };
        (self.is_reachable && next < until).then_some(until)
    }

    /// Whether it may have input that cannot be read yet.
    pub(super) fn is_blocked(&self) -> bool {
        let has_open_transaction = |extent: Extent| extent.high_watermark > extent.last_stable;
        !self.is_reachable
            || self.position().is_none()
            || self.extent.is_some_and(has_open_transaction)
    }

    /// Holds the position against an `extent` that is newer than its last move.
    pub(super) fn check(&mut self, partition: &TopicPartition, extent: Extent) -> Option<Loss> {
        let position = self.position()?;
        let Position { next, leader_epoch, .. } = position;
        let Extent { oldest, high_watermark, .. } = extent;
        let valid = oldest..=high_watermark;
        let anew = "it is read from its beginning".to_owned();
        if position.is_from_before(extent.topic_id) {
            let problem =
                format!("offset {next} of {partition} is from before the topic was made anew");
            return Some(Loss { problem, consequence: anew, resume_at: oldest });
        }
        if let Some(end) = self.truncated_at.filter(|&end| end < next) {
            let resume_at = end.clamp(oldest, high_watermark);
            return Some(Loss {
                problem: format!(
                    "{partition} was truncated at offset {resume_at}, after it was read up to {next}"
                ),
                consequence: format!(
                    "{} offsets were read that it no longer has",
                    next - resume_at
                ),
                resume_at,
            });
        }
        self.truncated_at = None;
        self.is_past_the_end = next > high_watermark && leader_epoch.is_some();
        if valid.contains(&next) || self.is_past_the_end {
            self.place = Place::At(Position { topic_id: extent.topic_id, ..position });
            return None;
        }
        let problem = format!("offset {next} of {partition} is outside the valid range {valid:?}");
        Some(if next < oldest {
            Loss {
                problem,
                consequence: format!("{} offsets were skipped", oldest - next),
                resume_at: oldest,
            }
        } else if position.topic_id.is_some() {
            Loss { problem, consequence: "it was truncated".to_owned(), resume_at: high_watermark }
        } else {
            Loss { problem, consequence: anew, resume_at: oldest }
        })
    }
}
