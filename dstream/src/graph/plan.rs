//! The checked form of a graph, which each worker instantiates.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

use foldhash::HashMap;
use microbeat_clock::Time;

use super::node::{Edge, Node, NodeId, Order, SourceOptions};
use super::resolve;
use super::stage::{Role, Stage, StageId, StageInfo};
use crate::data::stable_hash;
use crate::error::GraphError;

/// The shape of a graph that was checked. It is plain data, and holds none of the user's code.
#[derive(Clone)]
pub struct Plan {
    interval: Duration,
    stages: Vec<Stage>,
    nodes: Vec<Node>,
    /// The edges that reach an output, with the order that each must have.
    live_edges: HashMap<Edge, Order>,
    /// The nodes that reach an output or are one, parents first.
    live_nodes: Vec<NodeId>,
}

impl Plan {
    pub(super) fn new(
        interval: Duration,
        stages: Vec<Stage>,
        nodes: Vec<Node>,
    ) -> Result<Self, GraphError> {
        resolve::check_interval(interval)?;
        resolve::check_slides(&stages, &nodes)?;
        let live_edges = resolve::live_edges(&stages, &nodes)?;
        let outputs = (0..nodes.len()).filter(|&id| stages[nodes[id].stage].role == Role::Output);
        let mut live_nodes: Vec<_> =
            live_edges.keys().map(|edge| edge.node).chain(outputs).collect();
        live_nodes.sort_unstable();
        live_nodes.dedup();
        Ok(Self { interval, stages, nodes, live_edges, live_nodes })
    }

    /// The batch interval.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// The stages that reach an output, parents first.
    pub fn stages(&self) -> Vec<StageInfo> {
        let mut infos = BTreeMap::<StageId, StageInfo>::new();
        for (_, node) in self.live() {
            let stage = &self.stages[node.stage];
            let info = infos.entry(node.stage).or_insert_with(|| StageInfo {
                id: node.stage,
                name: stage.name().to_owned(),
                label: stage.label(),
                role: stage.role,
                parents: Vec::new(),
                slide: node.slide,
                retry: stage.retry,
            });
            info.slide = node.slide;
            for edge in &node.parents {
                let parent = self.nodes[edge.node].stage;
                if parent != node.stage && !info.parents.contains(&parent) {
                    info.parents.push(parent);
                }
            }
        }
        infos.into_values().collect()
    }

    /// A description of the graph, which all processes of a cluster must agree on.
    pub fn shape(&self) -> String {
        // `Hash` may differ between processors and compilers, and then keys would go astray.
        let probe = stable_hash(&(1_u8, 2_usize, "a key", [3_u32, 4]));
        let mut shape = format!("hash {probe}\n");
        for (id, Node { stage, parents, spec, slide, .. }) in self.live() {
            let stage = &self.stages[*stage];
            let name = stage.name();
            writeln!(
                shape,
                "{id} {name} {parents:?} {slide:?} {:?} {:?}",
                spec.signature, stage.retry
            )
            .expect("a string takes any text");
        }
        shape
    }

    /// What each source and stateful operator is, by the name that its state is stored under.
    ///
    /// # Errors
    /// If two of them have one name, or could be confused when the program changes.
    pub fn state_signatures(&self) -> Result<BTreeMap<String, String>, GraphError> {
        let mut by_stage = BTreeMap::<StageId, &String>::new();
        for (_, node) in self.live() {
            if let Some(signature) = &node.spec.signature {
                by_stage.insert(node.stage, signature);
            }
        }
        let mut signatures = BTreeMap::new();
        for (&id, &signature) in &by_stage {
            for (&earlier, _) in by_stage.range(..id) {
                check_names_apart(&self.stages[earlier], &self.stages[id])?;
            }
            signatures.insert(self.stages[id].name().to_owned(), signature.clone());
        }
        Ok(signatures)
    }

    pub(crate) fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn stage(&self, stage: StageId) -> &Stage {
        &self.stages[stage]
    }

    pub(crate) fn stage_of(&self, node: NodeId) -> &Stage {
        &self.stages[self.nodes[node].stage]
    }

    /// The nodes that reach an output or are one, parents first.
    pub(crate) fn live(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.live_nodes.iter().map(|&id| (id, &self.nodes[id]))
    }

    pub(crate) fn is_live(&self, node: NodeId) -> bool {
        self.live_nodes.binary_search(&node).is_ok()
    }

    /// The live sources, in order.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (NodeId, SourceOptions)> {
        self.live().filter_map(|(id, node)| Some((id, node.spec.source?)))
    }

    /// The order that the records on `edge` must have.
    pub(crate) fn order(&self, edge: Edge) -> Order {
        self.live_edges.get(&edge).copied().unwrap_or(Order::Any)
    }

    /// Whether `node` has a batch at `time`, if slides count from `zero`.
    pub(crate) fn is_due(&self, node: NodeId, time: Time, zero: Time) -> bool {
        time.floor(self.nodes[node].slide, zero) == time
    }
}

fn check_names_apart(first: &Stage, second: &Stage) -> Result<(), GraphError> {
    // With one of two unnamed, that one would inherit the state of whichever came first.
    if first.kind == second.kind && (first.name.is_none() || second.name.is_none()) {
        let default = first.kind.to_owned();
        return Err(GraphError::NeedsNames {
            first: first.label(),
            second: second.label(),
            default,
        });
    }
    if first.name() == second.name() {
        let name = first.name().to_owned();
        return Err(GraphError::DuplicateName {
            first: first.label(),
            second: second.label(),
            name,
        });
    }
    Ok(())
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.stages().iter().map(|stage| &stage.label)).finish()
    }
}
