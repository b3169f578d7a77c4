//! The frozen, checked form of a graph, which each worker instantiates.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use microbeat_clock::Time;
use parking_lot::Mutex;
use serde::Serialize;

use crate::graph::LateChange;
use crate::runtime::{AnySink, AnySource, Assembly, Router};
use crate::{GraphError, Notice, OnBadRecord, Recovery};

/// An index into the graph's nodes. Parents come before their children.
pub(crate) type NodeId = usize;

/// One of a node's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Edge {
    pub(crate) node: NodeId,
    pub(crate) tap: Tap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tap {
    Main,
    /// State snapshots, or late records.
    Side,
    BadRecords,
}

/// What is known of a node without its types.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    /// The method that the user called.
    pub(crate) kind: &'static str,
    pub(crate) name: Option<String>,
    pub(crate) location: &'static Location<'static>,
    /// The last of the nodes that the same call made.
    pub(crate) group: NodeId,
    pub(crate) role: Role,
    pub(crate) parents: Vec<Edge>,
    /// Length and slide.
    pub(crate) window: Option<(Duration, Duration)>,
    pub(crate) stored: Option<Stored>,
    pub(crate) recovery: Option<Recovery>,
    pub(crate) max_rate: Option<f64>,
    pub(crate) retry: Option<Duration>,
    pub(crate) rejects: bool,
    pub(crate) on_bad_record: Option<OnBadRecord>,
    pub(crate) wants_bad_records: bool,
    /// The rest is worked out when the graph is frozen.
    pub(crate) slide: Duration,
    pub(crate) live: bool,
    /// Whether all input that reaches this node can be read again.
    pub(crate) rereadable: bool,
}

/// How a node appears in a checkpoint.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    /// Tells apart the stored nodes of one group.
    pub(crate) suffix: &'static str,
    /// What the state means. It is refused under any other.
    pub(crate) signature: String,
}

impl Spec {
    #[track_caller]
    pub(crate) fn new(kind: &'static str) -> Self {
        Self {
            kind,
            name: None,
            location: Location::caller(),
            group: 0,
            role: Role::Operator,
            parents: Vec::new(),
            window: None,
            stored: None,
            recovery: None,
            max_rate: None,
            retry: None,
            rejects: false,
            on_bad_record: None,
            wants_bad_records: false,
            slide: Duration::ZERO,
            live: false,
            rereadable: false,
        }
    }

    pub(crate) fn stored(self, signature: impl Into<String>) -> Self {
        Self { stored: Some(Stored { suffix: "", signature: signature.into() }), ..self }
    }

    pub(crate) fn label(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
        format!("{}{name} at {}:{}", self.kind, self.location.file(), self.location.line())
    }

    pub(crate) fn state_name(&self) -> String {
        let suffix = self.stored.as_ref().map_or("", |stored| stored.suffix);
        format!("{}{suffix}", self.name.as_deref().unwrap_or(self.kind))
    }

    pub(crate) fn invalid(&self, problem: impl Into<String>) -> GraphError {
        GraphError::Invalid { operator: self.label(), problem: problem.into() }
    }
}

/// A node's user code.
pub(crate) struct Parts {
    /// Adds the node to one worker.
    pub(crate) build: Box<dyn Fn(&mut Assembly<'_>) + Send>,
    pub(crate) source: Option<Box<dyn AnySource>>,
    pub(crate) sink: Option<Box<dyn AnySink>>,
}

impl Parts {
    pub(crate) fn new(build: impl Fn(&mut Assembly<'_>) + Send + 'static) -> Self {
        Self { build: Box::new(build), source: None, sink: None }
    }
}

/// What part a stage plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[allow(missing_docs)]
pub enum Role {
    Source,
    Operator,
    Output,
}

/// One call that the user made to build the graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StageInfo {
    /// What reports and other stages know it by.
    pub id: usize,
    /// Its name, or else the method that made it.
    pub name: String,
    /// Its method, name, file and line.
    pub label: String,
    /// What part it plays.
    pub role: Role,
    /// The stages that feed it.
    pub parents: Vec<usize>,
    /// For how long an output tries a failed batch again.
    pub retry: Option<Duration>,
}

/// A graph that was checked and can no longer change. The last clone drops the user's closures.
#[derive(Clone)]
pub struct Plan {
    interval: Duration,
    pub(crate) specs: Arc<[Spec]>,
    pub(crate) parts: Arc<[Mutex<Parts>]>,
    pub(crate) late_change: Arc<LateChange>,
    /// Here because sources outlive an engine when a cluster rolls back.
    pub(crate) notices: (Sender<Notice>, Receiver<Notice>),
}

impl Plan {
    pub(crate) fn new(
        interval: Duration,
        specs: Vec<Spec>,
        parts: Vec<Parts>,
        late_change: Arc<LateChange>,
    ) -> Self {
        let parts = parts.into_iter().map(Mutex::new).collect();
        Self {
            interval,
            specs: specs.into(),
            parts,
            late_change,
            notices: crossbeam_channel::bounded(1024),
        }
    }

    /// The batch interval.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// The stages that reach an output, parents first.
    pub fn stages(&self) -> Vec<StageInfo> {
        let last_of_group = self.live().map(|(_, spec)| spec.group);
        let ids: std::collections::BTreeSet<_> = last_of_group.collect();
        let info = |id: NodeId| {
            let members = self.live().filter(|(_, spec)| spec.group == id);
            let parents = members.flat_map(|(_, spec)| &spec.parents);
            let mut parents: Vec<_> = parents.map(|edge| self.specs[edge.node].group).collect();
            parents.retain(|&parent| parent != id);
            parents.dedup();
            let spec = &self.specs[id];
            let name = spec.name.as_deref().unwrap_or(spec.kind).to_owned();
            StageInfo { id, name, label: spec.label(), role: spec.role, parents, retry: spec.retry }
        };
        ids.into_iter().map(info).collect()
    }

    /// A description of the graph's shape, which all processes of a cluster must agree on.
    pub fn shape(&self) -> String {
        let node = |(id, spec): (NodeId, &Spec)| {
            let signature = spec.stored.as_ref().map(|stored| &stored.signature);
            format!(
                "{id} {} {:?} {:?} {signature:?} {:?}\n",
                spec.state_name(),
                spec.parents,
                spec.slide,
                spec.retry
            )
        };
        // The hash may differ between processors and releases, and then keys would go astray.
        let probe = Router::new(0, 1).hash(&(
            1_u8,
            2_usize,
            "a short key",
            "a key of more than sixteen bytes",
        ));
        self.live().map(node).chain([format!("hash {probe}")]).collect()
    }

    /// What each source and stateful operator is, by the name that its state is stored under.
    ///
    /// # Errors
    /// [`GraphError::NeedsNames`] if two of them could be confused.
    pub fn state_signatures(&self) -> Result<BTreeMap<String, String>, GraphError> {
        let stored: Vec<_> =
            self.live().filter_map(|(_, spec)| Some((spec, spec.stored.as_ref()?))).collect();
        for (index, (a, _)) in stored.iter().enumerate() {
            for (b, _) in stored[index + 1..].iter().filter(|(b, _)| b.group != a.group) {
                // With one of two unnamed, it would inherit the state of whichever came first.
                let ambiguous = a.kind == b.kind && (a.name.is_none() || b.name.is_none());
                if ambiguous || a.state_name() == b.state_name() {
                    let (first, second, default) = (a.label(), b.label(), a.kind.to_owned());
                    return Err(GraphError::NeedsNames { first, second, default });
                }
            }
        }
        Ok(stored
            .iter()
            .map(|(spec, stored)| (spec.state_name(), stored.signature.clone()))
            .collect())
    }

    /// The later batch times at which windows, nested ones too, first show the batch at `time`.
    pub fn next_slides(&self, time: Time, zero: Time) -> Vec<Time> {
        let mut shown = vec![time; self.specs.len()];
        let mut times = std::collections::BTreeSet::new();
        for (id, spec) in self.live() {
            let arrives = spec.parents.iter().map(|edge| shown[edge.node]).max().unwrap_or(time);
            shown[id] = arrives.ceil(spec.slide, zero);
            times.insert(shown[id]);
        }
        times.into_iter().filter(|&slide| slide > time).collect()
    }

    /// Whether records can flow from `source` to `node`.
    pub(crate) fn feeds(&self, source: NodeId, node: NodeId) -> bool {
        let mut reached = vec![false; node + 1];
        for id in source..=node {
            reached[id] =
                id == source || self.specs[id].parents.iter().any(|edge| reached[edge.node]);
        }
        reached[node]
    }

    pub(crate) fn live(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Spec)> {
        self.specs.iter().enumerate().filter(|(_, spec)| spec.live)
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.live().map(|(_, spec)| spec.label())).finish()
    }
}
