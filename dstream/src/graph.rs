//! Collects nodes while a program is being built, and checks them.

use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::plan::{NodeId, Parts, Plan, Role, Spec, Tap};
use crate::{DStream, GraphError, Recovery, Source, runtime};

/// The inputs, operators and outputs of one job. Clones are handles to the same graph.
#[derive(Clone)]
pub struct DStreamGraph(Arc<Shared>);

struct Shared {
    interval: Duration,
    draft: Mutex<Draft>,
    late_change: Arc<LateChange>,
}

#[derive(Default)]
struct Draft {
    specs: Vec<Spec>,
    parts: Vec<Parts>,
    /// The first misuse of a method that has no way to return it.
    fault: Option<GraphError>,
    frozen: bool,
}

/// Tells a running engine that its graph was changed too late.
#[derive(Default)]
pub(crate) struct LateChange {
    pub(crate) error: OnceLock<GraphError>,
    pub(crate) engine: Mutex<Option<Thread>>,
}

impl DStreamGraph {
    /// An empty graph whose inputs have a batch every `interval`.
    pub fn new(interval: Duration) -> Self {
        Self(Arc::new(Shared { interval, draft: Mutex::default(), late_change: Arc::default() }))
    }

    /// Refuses an interval that is not a whole, positive number of milliseconds, as `freeze` would.
    pub fn check_interval(interval: Duration) -> Result<(), GraphError> {
        if is_multiple(interval, Duration::from_millis(1)) {
            Ok(())
        } else {
            Err(GraphError::InvalidInterval(interval))
        }
    }

    /// The batch interval.
    pub fn interval(&self) -> Duration {
        self.0.interval
    }

    /// Adds a source. It is started only if its stream reaches an output.
    #[track_caller]
    pub fn input<S: Source>(&self, source: S) -> DStream<S::Record> {
        let spec = Spec {
            role: Role::Source,
            recovery: Some(source.recovery()),
            rejects: true,
            ..Spec::new(source.kind()).stored(source.kind())
        };
        DStream::new(self.clone(), self.add(spec, runtime::source_parts(source)))
    }

    /// Checks the graph and freezes it. A later change stops the running job with an error.
    ///
    /// # Errors
    /// The first fault found, in which case the graph can still be changed.
    pub fn freeze(&self) -> Result<Plan, GraphError> {
        let mut draft = self.0.draft.lock();
        if draft.frozen {
            return Err(GraphError::AlreadyStarted);
        }
        draft.fault.clone().map_or(Ok(()), Err)?;
        let mut specs = draft.specs.clone();
        resolve_slides(&mut specs, self.interval())?;
        resolve_liveness(&mut specs)?;
        draft.frozen = true;
        Ok(Plan::new(
            self.interval(),
            specs,
            std::mem::take(&mut draft.parts),
            self.0.late_change.clone(),
        ))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn add(&self, spec: Spec, parts: Parts) -> NodeId {
        let mut draft = self.0.draft.lock();
        let id = draft.specs.len();
        if draft.frozen {
            self.report_late(&spec);
        } else {
            draft.parts.push(parts);
        }
        draft.specs.push(Spec { group: id, ..spec });
        id
    }

    #[track_caller]
    pub(crate) fn edit(&self, node: NodeId, method: &'static str, change: impl FnOnce(&mut Spec)) {
        let mut draft = self.0.draft.lock();
        if draft.frozen {
            self.report_late(&Spec::new(method));
        }
        change(&mut draft.specs[node]);
    }

    #[track_caller]
    pub(crate) fn name(&self, node: NodeId, name: String) {
        let mut group = node;
        self.edit(node, "named", |spec| group = spec.group);
        let mut draft = self.0.draft.lock();
        let members = draft.specs.iter_mut().filter(|spec| spec.group == group);
        members.for_each(|spec| spec.name = Some(name.clone()));
    }

    /// Makes one stage called `kind` of `last` and those of its ancestors after `input` that the
    /// same call made.
    pub(crate) fn compose(&self, kind: &'static str, input: NodeId, last: NodeId) {
        let specs = &mut self.0.draft.lock().specs;
        let (location, mut members) = (specs[last].location, vec![last]);
        while let Some(id) = members.pop() {
            if id > input && specs[id].location == location {
                (specs[id].kind, specs[id].group) = (kind, last);
                members.extend(specs[id].parents.iter().map(|edge| edge.node));
            }
        }
    }

    /// Makes `freeze` fail, blaming the caller's line.
    #[track_caller]
    pub(crate) fn refuse(&self, method: &'static str, problem: impl Into<String>) {
        self.0.draft.lock().fault.get_or_insert(Spec::new(method).invalid(problem));
    }

    fn report_late(&self, spec: &Spec) {
        let error = GraphError::ChangedAfterStart { operator: spec.label() };
        log::error!("{error}");
        let _ = self.0.late_change.error.set(error);
        self.0.late_change.engine.lock().iter().for_each(Thread::unpark);
    }
}

fn is_multiple(a: Duration, b: Duration) -> bool {
    !a.is_zero() && a.as_nanos().is_multiple_of(b.as_nanos())
}

fn resolve_slides(specs: &mut [Spec], interval: Duration) -> Result<(), GraphError> {
    DStreamGraph::check_interval(interval)?;
    for id in 0..specs.len() {
        let (spec, operator) = (&specs[id], specs[id].label());
        let mut parents = spec.parents.iter().map(|edge| &specs[edge.node]);
        let rereadable = parents.clone().all(|parent| parent.rereadable)
            && spec.recovery.is_none_or(|recovery| recovery == Recovery::Reread);
        let parent = parents.next().map_or(interval, |parent| parent.slide);
        if let Some(other) = parents.find(|other| other.slide != parent) {
            return Err(GraphError::SlideMismatch { operator, left: parent, right: other.slide });
        }
        let slide = match spec.window {
            Some((window, _)) if !is_multiple(window, parent) => {
                return Err(GraphError::WindowNotMultiple { operator, window, parent });
            }
            Some((_, slide)) if !is_multiple(slide, parent) => {
                return Err(GraphError::SlideNotMultiple { operator, slide, parent });
            }
            Some((_, slide)) => slide,
            None => parent,
        };
        (specs[id].slide, specs[id].rereadable) = (slide, rereadable);
    }
    Ok(())
}

fn resolve_liveness(specs: &mut [Spec]) -> Result<(), GraphError> {
    for id in (0..specs.len()).rev() {
        specs[id].live |= specs[id].role == Role::Output;
        if !specs[id].live {
            continue;
        }
        for edge in specs[id].parents.clone() {
            specs[edge.node].live = true;
        }
        let taken = |child: &Spec| {
            child.live && child.parents.iter().any(|e| (e.node, e.tap) == (id, Tap::BadRecords))
        };
        if specs[id].wants_bad_records && !specs.iter().any(taken) {
            return Err(specs[id].invalid("its `bad_records()` reach no output, and would be lost"));
        }
    }
    if specs.iter().any(|spec| spec.live) { Ok(()) } else { Err(GraphError::NoOutput) }
}

impl std::fmt::Debug for DStreamGraph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.draft.lock().specs.iter().map(Spec::label)).finish()
    }
}
