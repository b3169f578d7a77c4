//! Collects stages and nodes while a program is being built.

use std::time::Duration;

use super::node::{Edge, Node, NodeId, NodeSpec};
use super::plan::Plan;
use super::stage::{Stage, StageId};
use crate::error::GraphError;

pub(crate) struct GraphBuilder {
    interval: Duration,
    stages: Vec<Stage>,
    nodes: Vec<Node>,
    /// The first misuse of a method that has no way to return it.
    fault: Option<GraphError>,
}

impl GraphBuilder {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, stages: Vec::new(), nodes: Vec::new(), fault: None }
    }

    pub(crate) fn add_stage(&mut self, stage: Stage) -> StageId {
        self.stages.push(stage);
        self.stages.len() - 1
    }

    pub(crate) fn add_node(
        &mut self,
        stage: StageId,
        parents: Vec<Edge>,
        spec: NodeSpec,
    ) -> NodeId {
        let slide = match (spec.window, parents.first()) {
            (Some(window), _) => window.slide,
            (None, Some(parent)) => self.nodes[parent.node].slide,
            (None, None) => self.interval,
        };
        self.nodes.push(Node { stage, parents, spec, slide, is_stage_result: false });
        self.nodes.len() - 1
    }

    pub(crate) fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub(crate) fn node_mut(&mut self, node: NodeId) -> &mut Node {
        &mut self.nodes[node]
    }

    pub(crate) fn stage_of_mut(&mut self, node: NodeId) -> &mut Stage {
        &mut self.stages[self.nodes[node].stage]
    }

    /// Makes [`plan`](Self::plan) fail.
    pub(crate) fn refuse(&mut self, fault: GraphError) {
        self.fault.get_or_insert(fault);
    }

    /// Checks the graph as it stands.
    pub(crate) fn plan(&self) -> Result<Plan, GraphError> {
        match &self.fault {
            Some(fault) => Err(fault.clone()),
            None => Plan::new(self.interval, self.stages.clone(), self.nodes.clone()),
        }
    }
}
