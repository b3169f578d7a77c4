//! What the operators of one worker share.

use std::cell::{Cell, RefCell, RefMut};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use foldhash::HashMap;
use microbeat_clock::Time;
use serde::{Serialize, de::DeserializeOwned};

use super::mesh::{Channel, Mesh};
use super::protocol::Reply;
use super::{Flow, Router, Settings, StageReport};
use crate::plan::{NodeId, Plan};
use crate::{Batch, BoxError, Notice, NoticeKind, RunError};

/// A source and one of its partitions.
pub(crate) type Lane = (NodeId, u64);

pub(crate) struct Context {
    pub(crate) plan: Plan,
    pub(crate) settings: Settings,
    pub(crate) router: Router,
    pub(super) mesh: Mesh,
    /// The time that slides are counted from.
    pub(crate) zero: Cell<Time>,
    /// The batch that is being closed, or was closed last.
    pub(crate) batch: Cell<Batch>,
    /// Whether sources were asked for input for it, as they are not while catching up.
    pub(crate) was_read: Cell<bool>,
    /// The partitions that had input waiting when it was sealed.
    pub(crate) waiting: RefCell<Vec<(NodeId, Vec<u64>)>>,
    /// The latest event time that each `event_time` node has seen in each lane, in this batch.
    pub(crate) event_times: RefCell<HashMap<(NodeId, Option<Lane>), Time>>,
    /// The watermark that each gate has published for the operator behind it.
    pub(crate) watermarks: RefCell<HashMap<NodeId, Time>>,
    /// The lane of the split that is being read, and where that split begins.
    pub(crate) lane: Cell<Option<Lane>>,
    pub(crate) place: RefCell<String>,
    /// What the split that is being read has left in memory: records, and their own bytes.
    pub(super) held: Cell<(u64, usize)>,
    /// The size of that split, as its reader tells it.
    pub(crate) split_bytes: Cell<usize>,
    reports: RefCell<Vec<StageReport>>,
    /// The node whose code is running. It is not reset on failure, and so names the culprit.
    running: Cell<Option<NodeId>>,
    since: Cell<Instant>,
}

impl Context {
    pub(super) fn new(plan: Plan, settings: Settings, mesh: Mesh) -> Self {
        Self {
            router: Router::new(settings.seed, mesh.workers),
            reports: RefCell::new(vec![StageReport::default(); plan.specs.len()]),
            plan,
            settings,
            mesh,
            zero: Cell::default(),
            batch: Cell::default(),
            was_read: Cell::default(),
            waiting: RefCell::default(),
            event_times: RefCell::default(),
            watermarks: RefCell::default(),
            lane: Cell::default(),
            place: RefCell::default(),
            held: Cell::default(),
            split_bytes: Cell::default(),
            running: Cell::default(),
            since: Cell::new(Instant::now()),
        }
    }

    pub(crate) fn index(&self) -> usize {
        self.mesh.index
    }

    pub(crate) fn workers(&self) -> usize {
        self.mesh.workers
    }

    pub(crate) fn owns<K: Hash>(&self, key: &K) -> bool {
        self.router.owner(key) == self.index()
    }

    pub(crate) fn time(&self) -> Time {
        self.batch.get().time
    }

    /// Whether `node` has a batch at the time that is being closed.
    pub(crate) fn is_due(&self, node: NodeId) -> bool {
        self.time().floor(self.plan.specs[node].slide, self.zero.get()) == self.time()
    }

    pub(crate) fn send<T: Serialize + Send + 'static>(
        &self,
        node: NodeId,
        to: usize,
        value: T,
    ) -> Flow {
        Ok(self.mesh.send(to, Channel::Shuffle(node), value)?)
    }

    /// Waits until every worker has come here, and returns all that was sent to this one for
    /// `node`, in the order of the senders.
    pub(crate) fn receive<T: DeserializeOwned + 'static>(
        &self,
        node: NodeId,
    ) -> Result<Vec<T>, BoxError> {
        let mut parcels = Vec::new();
        self.finish_shuffle(node, |from, value| parcels.push((from, value)))?;
        parcels.sort_by_key(|(from, _)| *from);
        Ok(parcels.into_iter().map(|(_, value)| value).collect())
    }

    /// Like `receive`, but each value is taken as it arrives.
    pub(crate) fn receive_each<T: DeserializeOwned + 'static>(
        &self,
        node: NodeId,
        mut take: impl FnMut(T),
    ) -> Flow {
        self.finish_shuffle(node, |_, value| take(value))
    }

    fn finish_shuffle<T: DeserializeOwned + 'static>(
        &self,
        node: NodeId,
        mut take: impl FnMut(usize, T),
    ) -> Flow {
        self.mesh.end_round();
        loop {
            // The wait is not charged to `node`.
            self.switch(None);
            let next = self.mesh.next_of_round(Channel::Shuffle(node));
            self.switch(Some(node));
            let Some((from, body)) = next? else { return Ok(()) };
            take(from, body.unpack()?);
        }
    }

    /// Counts records that stay in memory until the batch closes against the budget.
    pub(crate) fn hold<T>(&self, records: &[T]) {
        let (count, bytes) = self.held.get();
        self.held.set((count + records.len() as u64, bytes + size_of_val(records)));
    }

    pub(crate) fn hold_bytes(&self, more: usize) {
        self.held.update(|(count, bytes)| (count, bytes + more));
    }

    pub(crate) fn notify(
        &self,
        node: NodeId,
        kind: NoticeKind,
        message: impl std::fmt::Display,
    ) -> Flow {
        self.reply(Reply::Notice(Notice::logged(&self.plan.specs[node].label(), kind, message)))
    }

    pub(super) fn reply(&self, reply: Reply) -> Flow {
        Ok(self.mesh.send(0, Channel::Reply, reply)?)
    }

    pub(crate) fn report(&self, node: NodeId) -> RefMut<'_, StageReport> {
        RefMut::map(self.reports.borrow_mut(), |reports| &mut reports[node])
    }

    /// Runs some of `node`'s code, and charges it the time.
    #[inline]
    pub(super) fn within<R>(
        &self,
        node: NodeId,
        run: impl FnOnce() -> Result<R, BoxError>,
    ) -> Result<R, BoxError> {
        let caller = self.switch(Some(node));
        let result = run()?;
        self.switch(caller);
        Ok(result)
    }

    /// Like `within`, but turns a failure or a panic into an error that names the node at fault.
    pub(super) fn guarded<R>(
        &self,
        node: NodeId,
        run: impl FnOnce() -> Result<R, BoxError>,
    ) -> Result<R, RunError> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.within(node, run)));
        let operator = || self.plan.specs[self.running.take().unwrap_or(node)].label();
        match outcome {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(cause)) => {
                let operator = operator();
                // Whatever gave up because of an abort is not the cause.
                self.settings.control.check()?;
                Err(cause
                    .downcast()
                    .map_or_else(|cause| RunError::Failed { operator, cause }, |error| *error))
            }
            Err(panic) => {
                let message = panic_message::panic_message(&panic).to_owned();
                Err(RunError::Panicked { operator: operator(), message })
            }
        }
    }

    fn switch(&self, to: Option<NodeId>) -> Option<NodeId> {
        let (now, from) = (Instant::now(), self.running.replace(to));
        let since = self.since.replace(now);
        from.inspect(|&node| self.report(node).busy += now - since)
    }
}
