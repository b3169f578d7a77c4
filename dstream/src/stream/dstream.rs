//! The stream type, and how operators add to the graph through it.

use std::marker::PhantomData;
use std::time::Duration;

use super::draft::DStreamGraph;
use super::output::Output;
use crate::data::Data;
use crate::graph::{Edge, NodeId, NodeSpec, Order, Role, StageId, Tap};
use crate::leader::{NodeCode, Sink, Source};
use crate::worker::{Assembly, Operator};

/// A stream of batches of `T`. It can feed any number of branches, and is computed once.
///
/// Operators only describe a computation. Their closures are cloned for each worker, and run on
/// the workers' threads once the graph starts. A fault, such as a window that does not fit the
/// batch interval, is reported by `start` with the file and line of the call.
///
/// The examples on this page use a helper that runs a pipeline over some input batches and gives
/// each batch's sorted output; the `microbeat` crate has one for your own tests.
#[must_use = "a stream that reaches no output is not computed"]
pub struct DStream<T> {
    pub(crate) graph: DStreamGraph,
    pub(super) edge: Edge,
    /// The stage that nodes on this stream are added to. Streams that users hold have none.
    scope: Option<StageId>,
    /// Whether each pair is on the worker that owns its key, and appears only after the cutoff.
    is_partitioned: bool,
    record: PhantomData<fn() -> T>,
}

impl DStreamGraph {
    /// Adds a source. It is started only if its stream reaches an output.
    #[track_caller]
    pub fn input<S: Source>(&self, source: S) -> DStream<S::Record> {
        let stage = self.add_stage(source.kind(), Role::Source);
        let spec = NodeSpec::source(source.recovery()).with_state(source.kind());
        let node = self.add_node(stage, Vec::new(), spec, NodeCode::source(source));
        let stream = DStream::new(self.clone(), Edge { node, tap: Tap::Main }, None);
        stream.count_as_result(node);
        stream
    }
}

impl<T> DStream<T> {
    /// The time between this stream's batches.
    pub fn slide_duration(&self) -> Duration {
        self.graph.with_builder(|builder| builder.node_mut(self.edge.node).slide)
    }

    /// Adds an output. For each batch, outputs run one at a time in the order they were added.
    #[track_caller]
    pub fn output<S: Sink<T>>(&self, sink: S) -> Output
    where
        T: Data,
    {
        let stage = self.graph.add_stage(sink.kind(), Role::Output);
        let spec = NodeSpec::gathering(Order::Any);
        let node = self.graph.add_node(stage, vec![self.edge], spec, NodeCode::sink(sink));
        Output { graph: self.graph.clone(), node }
    }

    /// Makes one stage, called `kind`, of all the nodes that `build` adds. Every operator's public
    /// method is one call of this. Within another stage, the nodes are that one's.
    #[track_caller]
    pub(crate) fn stage<U>(
        &self,
        kind: &'static str,
        build: impl FnOnce(&Self) -> DStream<U>,
    ) -> DStream<U> {
        let result = build(&self.begin_stage(kind));
        if self.scope.is_some() {
            return result;
        }
        result.count_as_result(result.node());
        result.outside_stage()
    }

    /// The first half of [`stage`](Self::stage), for an operator that returns several streams.
    #[track_caller]
    pub(crate) fn begin_stage(&self, kind: &'static str) -> Self {
        let scope = match self.scope {
            Some(outer) => outer,
            None => self.graph.add_stage(kind, Role::Operator),
        };
        Self { scope: Some(scope), ..self.clone() }
    }

    /// Makes the records of `node` those that its stage is reported to emit.
    pub(crate) fn count_as_result(&self, node: NodeId) {
        self.graph.with_builder(|builder| builder.node_mut(node).is_stage_result = true);
    }

    /// Brings a second input into the stage that this stream is in.
    pub(crate) fn bring_in<U>(&self, other: &DStream<U>) -> DStream<U> {
        if self.graph.is(&other.graph) {
            return DStream { scope: self.scope, ..other.clone() };
        }
        self.refuse("its streams belong to different contexts");
        // The graph will never run, so any of its streams can stand in.
        self.tap(self.edge.tap)
    }

    /// This stream as users may hold it. [`stage`](Self::stage) sees to that for its result.
    pub(crate) fn outside_stage(self) -> Self {
        Self { scope: None, ..self }
    }

    /// Makes `freeze` fail, blaming the stage that this stream is in.
    pub(crate) fn refuse(&self, problem: impl Into<String>) {
        self.graph.with_builder(|builder| {
            let fault = builder.stages()[self.scope()].invalid(problem);
            builder.refuse(fault);
        });
    }

    /// Adds a node that `make` instantiates on each worker.
    pub(crate) fn operator<O>(
        &self,
        spec: NodeSpec,
        make: impl Fn(&mut Assembly<'_>) -> O + Send + 'static,
    ) -> DStream<O::Out>
    where
        T: Data,
        O: Operator<T>,
    {
        let build = move |assembly: &mut Assembly<'_>| {
            let operator = make(assembly);
            assembly.add_operator(operator);
        };
        self.add_node(&[], spec, NodeCode::new(build))
    }

    /// Adds a node whose parents are this stream and then the `others`.
    pub(crate) fn add_node<U>(
        &self,
        others: &[Self],
        spec: NodeSpec,
        code: NodeCode,
    ) -> DStream<U> {
        let parents = [self].into_iter().chain(others).map(|stream| stream.edge).collect();
        let node = self.graph.add_node(self.scope(), parents, spec, code);
        DStream::new(self.graph.clone(), Edge { node, tap: Tap::Main }, self.scope)
    }

    /// The node that makes this stream.
    pub(crate) fn node(&self) -> NodeId {
        self.edge.node
    }

    /// Another output of the node that makes this stream.
    pub(crate) fn tap<U>(&self, tap: Tap) -> DStream<U> {
        DStream::new(self.graph.clone(), Edge { tap, ..self.edge }, self.scope)
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    /// Declares whether each pair is on the worker that owns its key, which saves a later shuffle.
    pub(crate) fn partitioned(self, is_partitioned: bool) -> Self {
        Self { is_partitioned, ..self }
    }

    fn new(graph: DStreamGraph, edge: Edge, scope: Option<StageId>) -> Self {
        Self { graph, edge, scope, is_partitioned: false, record: PhantomData }
    }

    fn scope(&self) -> StageId {
        self.scope.expect("nodes are added within `DStream::stage`")
    }
}

impl<T> Clone for DStream<T> {
    fn clone(&self) -> Self {
        Self { graph: self.graph.clone(), ..*self }
    }
}

impl<T> std::fmt::Debug for DStream<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DStream<{}> every {:?}", std::any::type_name::<T>(), self.slide_duration())
    }
}
