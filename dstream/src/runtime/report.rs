//! The figures of a batch.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use crate::Backlog;
use crate::plan::{NodeId, Plan};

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
    /// Keys, or for a plain window records, that it holds across batches.
    pub state_size: u64,
    /// The watermark after this batch, if it has one.
    pub watermark: Option<Time>,
    /// For a source, what it had waiting at the seal.
    pub backlog: Backlog,
    /// For a source, whether the budget or its `max_rate` held it back.
    pub throttled: bool,
}

impl StageReport {
    pub(super) fn absorb(&mut self, other: &Self) {
        self.records_in += other.records_in;
        self.records_out += other.records_out;
        self.busy += other.busy;
        self.bad_records += other.bad_records;
        self.late_records += other.late_records;
        self.state_size += other.state_size;
        self.watermark = self.watermark.max(other.watermark);
    }
}

/// Sums the reports of the nodes that one call made, leaving out records that pass among them.
pub(super) fn by_group(plan: &Plan, nodes: BTreeMap<NodeId, StageReport>) -> Vec<StageReport> {
    let mut groups = BTreeMap::<NodeId, StageReport>::new();
    for (node, mut report) in nodes {
        let spec = &plan.specs[node];
        if spec.parents.iter().any(|edge| plan.specs[edge.node].group == spec.group) {
            report.records_in = 0;
        }
        if node != spec.group {
            report.records_out = 0;
        }
        match groups.get_mut(&spec.group) {
            Some(group) => group.absorb(&report),
            None => drop(groups.insert(spec.group, StageReport { id: spec.group, ..report })),
        }
    }
    groups.into_values().collect()
}
