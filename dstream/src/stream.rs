use std::marker::PhantomData;
use std::time::Duration;

use crate::plan::{Edge, NodeId, Parts, Role, Spec, Tap};
use crate::runtime::{self, Assembly, Operator};
use crate::{BadRecord, DStreamGraph, Data, OnBadRecord, Output, Recovery, Sink, StorageLevel};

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
    pub(crate) edge: Edge,
    pub(crate) slide: Duration,
    /// Each pair is on the worker that owns its key, and appears only after the seal.
    pub(crate) partitioned: bool,
    record: PhantomData<fn() -> T>,
}

impl<T> DStream<T> {
    pub(crate) fn new(graph: DStreamGraph, node: NodeId) -> Self {
        let (edge, slide) = (Edge { node, tap: Tap::Main }, graph.interval());
        Self { graph, edge, slide, partitioned: false, record: PhantomData }
    }

    /// The time between this stream's batches.
    pub fn slide_duration(&self) -> Duration {
        self.slide
    }

    /// Names the source or operator that made this stream, in errors, metrics and checkpoints.
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.graph.name(self.edge.node, name.into());
        self
    }

    /// Caps the source that made this stream: a batch takes at most one interval's worth.
    #[track_caller]
    pub fn max_rate(self, records_per_second: u64) -> Self {
        let fits = |spec: &Spec| spec.role == Role::Source && records_per_second > 0;
        self.edit_if("max_rate", fits, "a source, with a positive rate", |spec| {
            spec.max_rate = Some(records_per_second as f64)
        });
        self
    }

    /// Chooses whether the receiver that made this stream writes ahead to the checkpoint.
    #[track_caller]
    pub fn storage_level(self, level: StorageLevel) -> Self {
        let recovery =
            if level == StorageLevel::MemoryOnly { Recovery::Lose } else { Recovery::Log };
        let is_receiver =
            |spec: &Spec| matches!(spec.recovery, Some(Recovery::Log | Recovery::Lose));
        self.edit_if("storage_level", is_receiver, "a source that cannot be read again", |spec| {
            spec.recovery = Some(recovery)
        });
        self
    }

    /// Chooses what the source or `try_map` that made this stream does with a bad record.
    #[track_caller]
    pub fn on_bad_record(self, policy: OnBadRecord) -> Self {
        self.edit_policy("on_bad_record", |spec| spec.on_bad_record = Some(policy));
        self
    }

    /// The dead letters of the source or `try_map` that made this stream, which then goes on past
    /// them. They must reach an output.
    #[track_caller]
    pub fn bad_records(&self) -> DStream<BadRecord> {
        self.edit_policy("bad_records", |spec| spec.wants_bad_records = true);
        self.tap(Tap::BadRecords)
    }

    /// Adds an output. For each batch, outputs run one at a time in the order they were added.
    #[track_caller]
    pub fn output<S: Sink<T>>(&self, sink: S) -> Output
    where
        T: Data,
    {
        let spec = Spec { role: Role::Output, parents: vec![self.edge], ..Spec::new(sink.kind()) };
        Output { graph: self.graph.clone(), node: self.graph.add(spec, runtime::sink_parts(sink)) }
    }

    /// Adds a node that `make` instantiates on each worker.
    pub(crate) fn unary<O>(
        &self,
        spec: Spec,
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
        self.child(spec, Parts::new(build))
    }

    pub(crate) fn child<U>(&self, spec: Spec, parts: Parts) -> DStream<U> {
        let slide = spec.window.map_or(self.slide, |(_, slide)| slide);
        let node = self.graph.add(Spec { parents: vec![self.edge], ..spec }, parts);
        DStream { slide, ..DStream::new(self.graph.clone(), node) }
    }

    pub(crate) fn tap<U>(&self, tap: Tap) -> DStream<U> {
        let edge = Edge { tap, ..self.edge };
        DStream { edge, slide: self.slide, ..DStream::new(self.graph.clone(), edge.node) }
    }

    /// Changes an option that lives outside the graph, and reports it if that is too late.
    #[track_caller]
    pub(crate) fn configure(&self, method: &'static str, change: impl FnOnce()) {
        self.graph.edit(self.edge.node, method, |_| ());
        change();
    }

    pub(crate) fn sliding_by(self, slide: Duration) -> Self {
        Self { slide, ..self }
    }

    pub(crate) fn partitioned(self, partitioned: bool) -> Self {
        Self { partitioned, ..self }
    }

    /// Presents the nodes between `input` and this stream as one operator.
    pub(crate) fn composed<U>(self, kind: &'static str, input: &DStream<U>) -> Self {
        self.graph.compose(kind, input.edge.node, self.edge.node);
        self
    }

    #[track_caller]
    fn edit_policy(&self, method: &'static str, change: impl FnOnce(&mut Spec)) {
        self.edit_if(method, |spec| spec.rejects, "a source, `try_map` or `event_time`", change);
    }

    /// Changes the node that made this stream, or refuses the graph if the change does not fit it.
    #[track_caller]
    fn edit_if(
        &self,
        method: &'static str,
        fits: impl FnOnce(&Spec) -> bool,
        wanted: &str,
        change: impl FnOnce(&mut Spec),
    ) {
        let mut has_fit = false;
        self.graph.edit(self.edge.node, method, |spec| {
            has_fit = fits(spec);
            change(spec);
        });
        if !has_fit {
            self.graph.refuse(method, format!("it must be called directly on {wanted}"));
        }
    }
}

impl<T> Clone for DStream<T> {
    fn clone(&self) -> Self {
        Self { graph: self.graph.clone(), ..*self }
    }
}

impl<T> std::fmt::Debug for DStream<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DStream<{}> every {:?}", std::any::type_name::<T>(), self.slide)
    }
}
