//! Keeps track of which node is running, to charge it the time and to blame it for a failure.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::report::StageReport;
use crate::control::Control;
use crate::error::{BoxError, RunError};
use crate::graph::{NodeId, Plan, StageId};

pub(crate) struct Meter {
    plan: Arc<Plan>,
    control: Control,
    /// By node.
    reports: RefCell<Vec<StageReport>>,
    /// It is not reset on failure, and so names the culprit.
    running: Cell<Option<NodeId>>,
    running_since: Cell<Instant>,
}

impl Meter {
    pub(super) fn new(plan: Arc<Plan>, control: Control) -> Self {
        Self {
            reports: RefCell::new(vec![StageReport::default(); plan.node_count()]),
            plan,
            control,
            running: Cell::default(),
            running_since: Cell::new(Instant::now()),
        }
    }

    /// The figures of `node` in the open batch.
    pub(crate) fn report(&self, node: NodeId) -> RefMut<'_, StageReport> {
        RefMut::map(self.reports.borrow_mut(), |reports| &mut reports[node])
    }

    /// The figures of each stage since the last call. Records that pass within a stage do not count.
    pub(super) fn take_reports(&self) -> Vec<StageReport> {
        let mut stages = BTreeMap::<StageId, StageReport>::new();
        for (id, node) in self.plan.live() {
            let mut report = std::mem::take(&mut *self.report(id));
            if node.parents.iter().any(|edge| self.plan.node(edge.node).stage == node.stage) {
                report.records_in = 0;
            }
            if !node.is_stage_result {
                report.records_out = 0;
            }
            let empty = || StageReport { id: node.stage, ..StageReport::default() };
            stages.entry(node.stage).or_insert_with(empty).absorb(&report);
        }
        stages.into_values().collect()
    }

    /// Runs some of `node`'s code, and charges it the time.
    #[inline]
    pub(super) fn charge<R>(
        &self,
        node: NodeId,
        run: impl FnOnce() -> Result<R, BoxError>,
    ) -> Result<R, BoxError> {
        let caller = self.switch_to(Some(node));
        let result = run()?;
        self.switch_to(caller);
        Ok(result)
    }

    /// Charges nobody for `wait`.
    pub(super) fn pause<R>(&self, wait: impl FnOnce() -> R) -> R {
        let caller = self.switch_to(None);
        let result = wait();
        self.switch_to(caller);
        result
    }

    /// Like `charge`, but turns a failure or a panic into an error that names the node at fault.
    pub(crate) fn guard<R>(
        &self,
        node: NodeId,
        run: impl FnOnce() -> Result<R, BoxError>,
    ) -> Result<R, RunError> {
        match catch_unwind(AssertUnwindSafe(|| self.charge(node, run))) {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(cause)) => {
                let operator = self.take_culprit(node);
                // Whatever gave up because of an abort is not the cause.
                self.control.check()?;
                match cause.downcast::<RunError>() {
                    Ok(error) => Err(*error),
                    Err(cause) => Err(RunError::Failed { operator, cause }),
                }
            }
            Err(panic) => {
                let message = panic_message::panic_message(&panic).to_owned();
                Err(RunError::Panicked { operator: self.take_culprit(node), message })
            }
        }
    }

    fn take_culprit(&self, caller: NodeId) -> String {
        self.plan.stage_of(self.running.take().unwrap_or(caller)).label()
    }

    fn switch_to(&self, next: Option<NodeId>) -> Option<NodeId> {
        let now = Instant::now();
        let since = self.running_since.replace(now);
        let previous = self.running.replace(next);
        if let Some(node) = previous {
            self.report(node).busy += now - since;
        }
        previous
    }
}
