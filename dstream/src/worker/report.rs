//! The figures of a batch.

use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

/// What one stage did in one batch, over all workers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageReport {
    /// The [`StageInfo::id`](crate::StageInfo::id).
    pub id: usize,
    /// Records that came in.
    pub records_in: u64,
    /// Records that went out.
    pub records_out: u64,
    /// Time spent in this stage alone, summed over the workers.
    pub busy: Duration,
    /// Bad records met.
    pub bad_records: u64,
    /// Records that came too late for their event time.
    pub late_records: u64,
    /// What it holds across batches: keys, or for a window its records or partial results.
    pub state_size: u64,
    /// The watermark after this batch, if it has one.
    pub watermark: Option<Time>,
    /// The partition or the input that keeps the watermark from going further, unless all are idle.
    pub watermark_held_by: Option<String>,
    /// For a source, what it had waiting at the cutoff.
    pub backlog: Backlog,
    /// For a source, whether the budget or its `max_rate` held it back.
    pub throttled: bool,
}

impl StageReport {
    /// Adds the figures of another worker, or of another node of the stage.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.records_in += other.records_in;
        self.records_out += other.records_out;
        self.busy += other.busy;
        self.bad_records += other.bad_records;
        self.late_records += other.late_records;
        self.state_size += other.state_size;
        self.watermark = self.watermark.max(other.watermark);
        if self.watermark_held_by.is_none() {
            self.watermark_held_by.clone_from(&other.watermark_held_by);
        }
    }
}

/// Input that was waiting when a batch was sealed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// How much, in the source's own unit: bytes of files, or offsets of a topic.
    pub amount: u64,
    /// The partitions that it is in. Timeouts and watermarks wait for these. A watermark stands
    /// still for one that has given no record yet.
    pub partitions: Vec<u64>,
}
