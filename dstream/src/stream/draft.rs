//! A graph that is still being built.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::error::GraphError;
use crate::graph::{self, Edge, GraphBuilder, NodeId, NodeSpec, Role, Stage, StageId};
use crate::leader::{FrozenGraph, Mailbox, NodeCode};

/// The inputs, operators and outputs of one job. Clones are handles to the same graph.
#[derive(Clone)]
pub struct DStreamGraph(Arc<Shared>);

struct Shared {
    interval: Duration,
    draft: Mutex<Draft>,
    mailbox: Arc<Mailbox>,
}

struct Draft {
    builder: GraphBuilder,
    /// By node.
    code: Vec<NodeCode>,
    /// What several nodes share, by the address of what it was made from.
    shared: HashMap<usize, Arc<dyn Any + Send + Sync>>,
    is_frozen: bool,
}

impl DStreamGraph {
    /// An empty graph whose inputs have a batch every `interval`.
    pub fn new(interval: Duration) -> Self {
        let draft = Draft {
            builder: GraphBuilder::new(interval),
            code: Vec::new(),
            shared: HashMap::default(),
            is_frozen: false,
        };
        Self(Arc::new(Shared {
            interval,
            draft: Mutex::new(draft),
            mailbox: Arc::new(Mailbox::new()),
        }))
    }

    /// Refuses an interval that is not a whole, positive number of milliseconds, as `freeze` would.
    pub fn check_interval(interval: Duration) -> Result<(), GraphError> {
        graph::check_interval(interval)
    }

    /// The batch interval.
    pub fn interval(&self) -> Duration {
        self.0.interval
    }

    /// Checks the graph and freezes it. A later change stops the running job with an error.
    ///
    /// # Errors
    /// The first fault found, in which case the graph can still be changed.
    pub fn freeze(&self) -> Result<FrozenGraph, GraphError> {
        let mut draft = self.0.draft.lock();
        if draft.is_frozen {
            return Err(GraphError::AlreadyStarted);
        }
        let plan = draft.builder.plan()?;
        draft.is_frozen = true;
        draft.shared.clear();
        Ok(FrozenGraph::new(plan, std::mem::take(&mut draft.code), self.0.mailbox.clone()))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Adds a stage for the call that the user is making.
    #[track_caller]
    pub(super) fn add_stage(&self, kind: &'static str, role: Role) -> StageId {
        let stage = Stage::new(kind, role);
        self.edit(kind, |builder| builder.add_stage(stage))
    }

    pub(super) fn add_node(
        &self,
        stage: StageId,
        parents: Vec<Edge>,
        spec: NodeSpec,
        code: NodeCode,
    ) -> NodeId {
        let mut draft = self.0.draft.lock();
        if !draft.is_frozen {
            draft.code.push(code);
        }
        draft.builder.add_node(stage, parents, spec)
    }

    /// Changes the graph for the user's call of `method`, and reports it if that is too late.
    #[track_caller]
    pub(super) fn edit<R>(
        &self,
        method: &'static str,
        change: impl FnOnce(&mut GraphBuilder) -> R,
    ) -> R {
        let mut draft = self.0.draft.lock();
        if draft.is_frozen {
            let operator = Stage::new(method, Role::Operator).label();
            self.0.mailbox.report_late_change(GraphError::ChangedAfterStart { operator });
        }
        change(&mut draft.builder)
    }

    /// Reaches the builder for a call that has been checked already, or that changes nothing.
    pub(super) fn with_builder<R>(&self, act: impl FnOnce(&mut GraphBuilder) -> R) -> R {
        act(&mut self.0.draft.lock().builder)
    }

    /// This graph's one `T` for `original`. It must keep `original` alive, whose address it goes by.
    pub(crate) fn shared_for<O: ?Sized, T: Any + Send + Sync>(
        &self,
        original: &Arc<O>,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let mut draft = self.0.draft.lock();
        let address = Arc::as_ptr(original).addr();
        let shared = draft.shared.entry(address).or_insert_with(|| Arc::new(make()));
        shared.clone().downcast().expect("an address has one type")
    }
}

impl std::fmt::Debug for DStreamGraph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.with_builder(|builder| {
            f.debug_list().entries(builder.stages().iter().map(Stage::label)).finish()
        })
    }
}
