//! How batches leave a graph.

use microbeat_clock::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::Batch;
use crate::error::BoxError;
use crate::own_files::OwnFiles;
use crate::worker::{Delivery, SinkContext, SinkWriter};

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

    /// The memory that a record takes while it waits for the output's turn, such as
    /// [`codec::footprint`](crate::codec::footprint) gives. Without it, what a record owns is taken to
    /// be its share of the input.
    fn footprint(record: &T) -> Option<usize> {
        let _ = record;
        None
    }

    /// Called before any writer is made, and again if a cluster rolls back or an unreadable
    /// checkpoint is set aside. Returns the latest batch time that the destination already holds,
    /// which the job will not use again.
    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        let _ = context;
        Ok(None)
    }

    /// The latest batch that the destination holds from a run with this
    /// [checkpoint](SinkContext::checkpoint_id). Asked after `open`. If the checkpoint does not know
    /// that batch, it has lost files, and the job refuses to start.
    fn last_saved(&self) -> Option<SavedBatch> {
        None
    }

    /// What it writes in the local file system, so that the job's sources can pass over that.
    fn own_files(&self) -> Vec<OwnFiles> {
        Vec::new()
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

/// A batch that a sink's destination holds. See [`Sink::last_saved`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SavedBatch {
    /// Its time.
    pub time: Time,
    /// What shows that it was saved, such as a file's path. Removing that lets the job start.
    pub marker: String,
}
