//! Questions about what lies before a node.

use std::collections::BTreeSet;

use super::node::{EventTimeRole, NodeId, Recovery, StamperOptions};
use super::plan::Plan;

/// Where the records of an `event_time` node come from.
pub(crate) struct Upstream {
    /// The sources whose records reach it while they are read, with their partitions known.
    pub(crate) direct_sources: Vec<NodeId>,
    /// The sources whose records reach it through a barrier, such as a shuffle.
    pub(crate) shuffled_sources: Vec<NodeId>,
    /// The nearest nodes that know how far the event time of those has come.
    pub(crate) shuffled_frontiers: Vec<NodeId>,
}

impl Plan {
    /// The live `event_time` nodes, in order.
    pub(crate) fn stampers(&self) -> impl Iterator<Item = (NodeId, StamperOptions)> {
        self.live().filter_map(|(id, node)| match node.spec.event_time {
            Some(EventTimeRole::Stamper(options)) => Some((id, options)),
            _ => None,
        })
    }

    /// The sources whose records can reach `node`. A source is its own.
    pub(crate) fn sources_of(&self, node: NodeId) -> Vec<NodeId> {
        self.nearest([node], |id| self.is_source(id))
    }

    /// Whether all input that reaches `node` can be read again.
    pub(crate) fn is_rereadable(&self, node: NodeId) -> bool {
        let mut sources =
            self.sources_of(node).into_iter().flat_map(|id| self.node(id).spec.source);
        sources.all(|source| source.recovery == Recovery::Reread)
    }

    /// On each way up from `node`, the first node that tells how far event time has come.
    pub(crate) fn frontiers_of(&self, node: NodeId) -> Vec<NodeId> {
        self.nearest(self.parents(node), |id| self.has_frontier(id))
    }

    pub(crate) fn upstream_of(&self, node: NodeId) -> Upstream {
        let ends = self
            .nearest(self.parents(node), |id| self.is_source(id) || self.node(id).spec.is_barrier);
        let (direct_sources, barriers): (Vec<_>, Vec<_>) =
            ends.into_iter().partition(|&id| self.is_source(id));
        let mut shuffled_frontiers = Vec::new();
        if !barriers.is_empty() {
            shuffled_frontiers = self.frontiers_of(node);
        }
        Upstream {
            direct_sources,
            shuffled_sources: self.nearest(barriers, |id| self.is_source(id)),
            shuffled_frontiers,
        }
    }

    /// The other sources that share a watermark with `source`.
    pub(crate) fn event_time_peers(&self, source: NodeId) -> Vec<NodeId> {
        let mut peers = BTreeSet::new();
        for (id, node) in self.live() {
            if let Some(EventTimeRole::Gate { .. }) = node.spec.event_time {
                let sources = self.sources_of(id);
                if sources.contains(&source) {
                    peers.extend(sources);
                }
            }
        }
        peers.remove(&source);
        peers.into_iter().collect()
    }

    /// On each way up from `starts`, those included, the first node that `is_wanted`. In order.
    fn nearest(
        &self,
        starts: impl IntoIterator<Item = NodeId>,
        is_wanted: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        let mut unvisited = BTreeSet::from_iter(starts);
        let mut found = Vec::new();
        // Parents come before their children, so no node is visited twice.
        while let Some(id) = unvisited.pop_last() {
            if is_wanted(id) {
                found.push(id);
            } else {
                unvisited.extend(self.parents(id));
            }
        }
        found.reverse();
        found
    }

    fn parents(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.node(node).parents.iter().map(|edge| edge.node)
    }

    fn is_source(&self, node: NodeId) -> bool {
        self.node(node).spec.source.is_some()
    }

    fn has_frontier(&self, node: NodeId) -> bool {
        matches!(
            self.node(node).spec.event_time,
            Some(EventTimeRole::Stamper(_) | EventTimeRole::Operator)
        )
    }
}
