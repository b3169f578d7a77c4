//! A plan together with the user's code.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::committer::{Committer, SharedSink};
use super::mailbox::Mailbox;
use super::planner::{Planner, SharedSource};
use super::sink::Sink;
use super::source::Source;
use crate::data::Data;
use crate::graph::{NodeId, Plan};
use crate::worker::{Assembly, Build, Program, SideInput, SinkLink};

/// The user's code for one node.
pub(crate) struct NodeCode {
    build: Build,
    /// What the leader does for the node, if anything.
    duty: Option<Duty>,
}

enum Duty {
    Plan(Arc<dyn Planner>),
    Commit(Arc<dyn Committer>),
    Load(Arc<dyn SideInput>),
}

impl NodeCode {
    pub(crate) fn new(build: impl Fn(&mut Assembly<'_>) + Send + 'static) -> Self {
        let build = move |assembly: &mut Assembly<'_>| {
            build(assembly);
            Ok(())
        };
        Self { build: Box::new(build), duty: None }
    }

    pub(crate) fn source<S: Source>(source: S) -> Self {
        let shared = SharedSource::new(source);
        let duty = Some(Duty::Plan(shared.clone()));
        let code = Self::new(move |assembly| assembly.add_reader(shared.source.lock().reader()));
        Self { duty, ..code }
    }

    pub(crate) fn sink<T: Data, S: Sink<T>>(sink: S) -> Self {
        let shared = SharedSink::new(sink);
        let duty = Some(Duty::Commit(shared.clone()));
        let build = move |assembly: &mut Assembly<'_>| {
            let mesh = &assembly.services.mesh;
            let is_first_of_another_process = mesh.index > 0 && mesh.index == mesh.local.start;
            if is_first_of_another_process {
                shared.sink.lock().join(SinkLink::new(assembly.services, assembly.node).context)?;
            }
            let shared = shared.clone();
            assembly.add_writer(S::DELIVERY, S::footprint, move |context| {
                Ok(Box::new(shared.sink.lock().writer(context)?))
            });
            Ok(())
        };
        Self { build: Box::new(build), duty }
    }

    pub(crate) fn reading(self, side_input: Arc<dyn SideInput>) -> Self {
        Self { duty: Some(Duty::Load(side_input)), ..self }
    }
}

/// A graph that was checked and can no longer change, ready for an [`Engine`](crate::Engine). The
/// last clone drops the user's closures, sources and sinks.
#[derive(Clone)]
pub struct FrozenGraph {
    pub(super) program: Arc<Program>,
    pub(super) planners: BTreeMap<NodeId, Arc<dyn Planner>>,
    pub(super) committers: BTreeMap<NodeId, Arc<dyn Committer>>,
    pub(super) mailbox: Arc<Mailbox>,
}

impl FrozenGraph {
    /// `code` has an item for each node of `plan`.
    pub(crate) fn new(plan: Plan, code: Vec<NodeCode>, mailbox: Arc<Mailbox>) -> Self {
        let mut builds = Vec::new();
        let mut planners = BTreeMap::new();
        let mut committers = BTreeMap::new();
        let mut side_inputs = Vec::<(NodeId, Arc<dyn SideInput>)>::new();
        for (node, NodeCode { build, duty }) in code.into_iter().enumerate() {
            builds.push(Mutex::new(build));
            match duty {
                Some(Duty::Plan(planner)) => drop(planners.insert(node, planner)),
                Some(Duty::Commit(committer)) => drop(committers.insert(node, committer)),
                Some(Duty::Load(side_input)) => {
                    let is_listed =
                        side_inputs.iter().any(|(_, other)| Arc::ptr_eq(other, &side_input));
                    if plan.is_live(node) && !is_listed {
                        side_inputs.push((node, side_input));
                    }
                }
                None => {}
            }
        }
        let program = Arc::new(Program { plan: Arc::new(plan), builds, side_inputs });
        Self { program, planners, committers, mailbox }
    }

    /// Its shape.
    pub fn plan(&self) -> &Plan {
        &self.program.plan
    }
}

impl fmt::Debug for FrozenGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan().fmt(f)
    }
}
