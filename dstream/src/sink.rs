//! How batches leave a graph.

use std::time::Duration;

use microbeat_clock::Time;
use serde::{Serialize, de::DeserializeOwned};

use crate::plan::NodeId;
use crate::runtime::CHUNK;
use crate::{Batch, BoxError, Control, DStreamGraph, Gathered, Origin};

/// An output in two phases: a [`SinkWriter`] on each worker prepares its part of a batch, then the
/// sink, in one place, commits all parts.
///
/// A batch that was not committed to the checkpoint is output again after a crash, with the same
/// time and records but perhaps on other workers. [`Batch::replayed`] says so.
///
/// ```
/// use microbeat_dstream::*;
///
/// /// Prints how many records each batch has.
/// struct Tally;
/// struct Counter(usize);
///
/// impl<T: Data> Sink<T> for Tally {
///     type Part = usize;
///     const DELIVERY: Delivery = Delivery::OnArrival;
///
///     fn writer(&mut self, _: SinkContext) -> Result<impl SinkWriter<T, usize> + use<T>, BoxError> {
///         Ok(Counter(0))
///     }
///     fn commit(&mut self, batch: Batch, parts: Vec<usize>) -> Result<(), BoxError> {
///         Ok(println!("{}: {}", batch.time, parts.iter().sum::<usize>()))
///     }
/// }
///
/// impl<T> SinkWriter<T, usize> for Counter {
///     fn write(&mut self, _: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
///         Ok(self.0 += records.len())
///     }
///     fn prepare(&mut self, _: Batch) -> Result<usize, BoxError> {
///         Ok(std::mem::take(&mut self.0))
///     }
/// }
/// ```
pub trait Sink<T>: Send + 'static {
    /// What a writer hands to [`commit`](Self::commit).
    type Part: Serialize + DeserializeOwned + Send + 'static;

    /// When writers are given their records.
    const DELIVERY: Delivery;

    /// What to call it in errors.
    fn kind(&self) -> &'static str {
        "output"
    }

    /// Called before any writer is made, and again if a cluster rolls back or an unreadable
    /// checkpoint is set aside. Returns the latest batch time that the destination already holds,
    /// which the job will not use again.
    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        let _ = context;
        Ok(None)
    }

    /// Called in each other process of a cluster, after process 0 has opened the sink. An error
    /// fails the start, as it should if this process would write somewhere else.
    fn join(&mut self, context: SinkContext) -> Result<(), BoxError> {
        let _ = context;
        Ok(())
    }

    /// Makes a writer, on the worker that will use it. One that fails is dropped.
    fn writer(
        &mut self,
        context: SinkContext,
    ) -> Result<impl SinkWriter<T, Self::Part> + use<Self, T>, BoxError>;

    /// Makes the batch visible, given one part for each worker, in their order.
    fn commit(&mut self, batch: Batch, parts: Vec<Self::Part>) -> Result<(), BoxError>;
}

/// One worker's share of a [`Sink`]. It lives across batches.
pub trait SinkWriter<T, Part>: 'static {
    /// Takes a run of the open batch's records. Any that are left in `records` are dropped.
    fn write(&mut self, origin: &Origin, records: &mut Vec<T>) -> Result<(), BoxError>;

    /// Takes the worker's whole share of a batch that was held for its turn. By default, that is
    /// written a chunk at a time, in the order of the input.
    fn write_all(&mut self, share: Gathered<T>) -> Result<(), BoxError> {
        let mut chunk = Vec::new();
        Gathered::each_run(vec![share], |origin, mut run| {
            while run.len() > 0 {
                chunk.clear();
                chunk.extend(run.by_ref().take(CHUNK));
                self.write(origin, &mut chunk)?;
            }
            Ok(())
        })
    }

    /// Ends this worker's share of the batch, even if it is empty.
    fn prepare(&mut self, batch: Batch) -> Result<Part, BoxError>;
}

/// When a [`SinkWriter`] is given its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// While the batch is open. The writer must keep them out of sight, and out of memory.
    OnArrival,
    /// When it is the output's turn. Until then they are held, and count against the budget.
    InTurn,
}

/// Where a sink or one of its writers runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SinkContext {
    /// The index of this worker among those of all processes.
    pub worker: usize,
    /// A random number that all workers share and no other run of the job has.
    pub run: u64,
    /// Whether the job has a checkpoint, so that a commit must survive a loss of power.
    pub durable: bool,
    /// A sink that waits should give up once this [is aborted](Control::is_aborted).
    pub control: Control,
}

/// An output that was added to a graph, and its options.
#[derive(Clone, Debug)]
pub struct Output {
    pub(crate) graph: DStreamGraph,
    pub(crate) node: NodeId,
}

impl Output {
    /// Names the output in errors, logs and metrics.
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.graph.name(self.node, name.into());
        self
    }

    /// Tries a failed batch again, with back-off and fresh writers, for up to `limit`. The batch is
    /// held in memory for that, and a worker whose share succeeded does not repeat it.
    #[track_caller]
    pub fn retry_for(self, limit: Duration) -> Self {
        self.graph.edit(self.node, "retry_for", |spec| spec.retry = Some(limit));
        self
    }
}
