use std::time::Duration;

use super::draft::DStreamGraph;
use crate::bad_record::OnBadRecord;
use crate::graph::NodeId;

/// An output that was added to a graph, and its options.
#[derive(Clone, Debug)]
pub struct Output {
    pub(super) graph: DStreamGraph,
    pub(super) node: NodeId,
}

impl Output {
    /// Names the output in errors, logs and metrics.
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.graph.edit("named", |graph| graph.stage_of_mut(self.node).name = Some(name.into()));
        self
    }

    /// Chooses what the output does with a record that its destination can never take.
    #[track_caller]
    pub fn on_bad_record(self, policy: OnBadRecord) -> Self {
        self.graph.edit("on_bad_record", |graph| {
            graph.node_mut(self.node).spec.bad_records.get_or_insert_default().policy =
                Some(policy);
        });
        self
    }

    /// Tries a failed batch again, with back-off and fresh writers, for up to `limit`. The batch is
    /// held in memory for that, and a worker whose share succeeded does not repeat it.
    #[track_caller]
    pub fn retry_for(self, limit: Duration) -> Self {
        self.graph.edit("retry_for", |graph| graph.stage_of_mut(self.node).retry = Some(limit));
        self
    }
}
