//! What passes between the planner and the readers. Checkpoints hold splits that were read, so their
//! stored form may only grow.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::partition::{Position, TopicId, TopicPartition};

/// Offsets `from..until` of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetRange {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The first offset.
    pub from: i64,
    /// The offset after the last.
    pub until: i64,
    /// The number of records, which is less than that of the offsets in a compacted or transactional topic.
    pub records: u64,
}

/// Lets an output see the offsets of the batch that it is given.
#[derive(Clone, Debug, Default)]
pub struct OffsetRanges(Arc<Mutex<Vec<OffsetRange>>>);

impl OffsetRanges {
    /// The ranges of the batch that was sealed last, one for each partition that moved. In a
    /// cluster only process 0 has them, which is where `foreach_batch` runs.
    pub fn get(&self) -> Vec<OffsetRange> {
        self.0.lock().clone()
    }

    pub(crate) fn set(&self, ranges: Vec<OffsetRange>) {
        *self.0.lock() = ranges;
    }
}

/// Goes to a worker as an order to read on, and comes back as the ranges that were read.
#[derive(Serialize, Deserialize)]
pub struct KafkaSplit {
    pub(super) worker: usize,
    /// The reader takes the order, so a split without one is a replay.
    pub(super) order: Option<ReadOrder>,
    pub(super) ranges: Vec<ReadRange>,
    /// The partitions that the reader has stopped. It needs an assignment to go on with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) setbacks: Vec<(TopicPartition, Setback)>,
    /// What the reader has waited for in vain, if it is not Kafka.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) waits_for: Option<String>,
    /// Whether the ranges were read for a second time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) was_replayed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReadOrder {
    /// Until the next of these, a reader knows better than the planner where it stands.
    pub(super) assignment: Option<Assignment>,
    /// The partitions that have input. With event time, the one that is furthest behind comes first.
    pub(super) wanted: Vec<Wanted>,
    pub(super) max_records: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub(super) partitions: Vec<(TopicPartition, Position)>,
    /// Whether only the partitions that are wanted may be read, as event time needs.
    pub(super) is_in_step: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Wanted {
    /// Its place in the assignment.
    pub(super) index: usize,
    /// The end, as far as it is known.
    pub(super) until: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Setback {
    OutOfRange,
    /// From `end` on, the log is no longer the one that was fetched.
    Truncated {
        end: i64,
    },
    /// A checksum has failed, perhaps only on the way.
    Damaged,
}

/// An [`OffsetRange`], with what shows whether a replay finds the same records.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadRange {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) from: i64,
    pub(super) until: i64,
    pub(super) records: u64,
    /// That of the offset before `until`.
    #[serde(default)]
    pub(super) leader_epoch: Option<i32>,
    #[serde(default)]
    pub(super) topic_id: Option<TopicId>,
}

impl ReadRange {
    pub(super) fn empty(partition: &TopicPartition, at: Position) -> Self {
        let Position { next, leader_epoch, topic_id } = at;
        let TopicPartition { topic, id } = partition.clone();
        Self { topic, partition: id, from: next, until: next, records: 0, leader_epoch, topic_id }
    }

    pub(super) fn partition(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, self.partition)
    }

    pub(super) fn end(&self) -> Position {
        Position { next: self.until, leader_epoch: self.leader_epoch, topic_id: self.topic_id }
    }
}

impl From<ReadRange> for OffsetRange {
    fn from(ReadRange { topic, partition, from, until, records, .. }: ReadRange) -> Self {
        Self { topic, partition, from, until, records }
    }
}
