//! What passes between the planner and the readers. Checkpoints hold splits that were read, so their
//! stored form must not change.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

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
    pub(crate) topic: String,
    pub(crate) worker: usize,
    /// The reader takes the order, so a split without one is a replay.
    pub(crate) order: Option<ReadOrder>,
    pub(crate) ranges: Vec<OffsetRange>,
    /// Whether the reader has lost its position, and needs an order of a new generation.
    #[serde(rename = "is_lost")]
    pub(crate) has_lost_position: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReadOrder {
    /// Within a generation, a reader knows better than the planner where it stands.
    pub(crate) generation: u64,
    /// For each partition, the offsets from the planner's position to the end as far as it is known.
    pub(crate) unread: BTreeMap<i32, Range<i64>>,
    pub(crate) max_records: Option<u64>,
    /// With event time, the only partitions to read from, the one that is furthest behind first.
    pub(crate) in_step: Option<Vec<i32>>,
}
