//! A durable pipeline that is given its input batch by batch.

use std::ops::Deref;
use std::rc::Rc;

use microbeat_dstream::*;

use crate::driver::{Driver, Stored};
use crate::second;

type Pipeline<T, U> = Rc<dyn Fn(DStream<T>) -> DStream<U>>;

/// A pipeline from one queue to one output, with a batch interval of a second.
///
/// Each batch returns its output in the order that it came, or nothing if the output was not due.
pub(crate) struct Rig<T, U> {
    driver: Driver<U>,
    pipeline: Pipeline<T, U>,
    queue: BatchQueue<T>,
}

impl<T: Storable, U: Storable> Rig<T, U> {
    pub(crate) fn new(
        workers: usize,
        pipeline: impl Fn(DStream<T>) -> DStream<U> + 'static,
    ) -> Self {
        Self::resume(Stored::default(), workers, pipeline).unwrap()
    }

    /// Starts `pipeline` on what another rig, with perhaps another program, has stored.
    pub(crate) fn resume(
        stored: Stored,
        workers: usize,
        pipeline: impl Fn(DStream<T>) -> DStream<U> + 'static,
    ) -> Result<Self, RunError> {
        Self::start(stored, workers, Rc::new(pipeline))
    }

    fn start(stored: Stored, workers: usize, pipeline: Pipeline<T, U>) -> Result<Self, RunError> {
        let queue = BatchQueue::new();
        let program = |graph: &DStreamGraph| pipeline(graph.input(queue.clone()));
        let driver = Driver::start(stored, Settings::new(workers), program)?;
        Ok(Self { driver, pipeline, queue })
    }

    /// Ends the run as a crash would.
    pub(crate) fn stop(self) -> Stored {
        self.driver.stored
    }

    /// Ends the run as a crash would, and starts the same pipeline again with another seed.
    pub(crate) fn restart(&mut self, workers: usize) {
        *self = Self::start(self.stored.clone(), workers, self.pipeline.clone()).unwrap();
    }

    /// Runs and commits the next second's batch.
    #[track_caller]
    pub(crate) fn batch(&mut self, records: Vec<T>) -> Vec<U> {
        self.try_batch(records).unwrap()
    }

    pub(crate) fn try_batch(&mut self, records: Vec<T>) -> Result<Vec<U>, RunError> {
        assert!(self.queue.push(records).is_ok());
        self.driver.run(Batch::at(self.next_time()))
    }

    /// Like `batch`, at a second that may jump others.
    #[track_caller]
    pub(crate) fn batch_at(&mut self, time: usize, records: Vec<T>) -> Vec<U> {
        assert!(self.queue.push(records).is_ok());
        self.driver.run(Batch::at(second(time))).unwrap()
    }

    /// Outputs the next second's batch and does not commit it. Restart, and then `replay`.
    #[track_caller]
    pub(crate) fn uncommitted_batch(&mut self, records: Vec<T>) -> Vec<U> {
        assert!(self.queue.push(records).is_ok());
        self.driver.run_uncommitted(Batch::at(self.next_time()))
    }

    /// Runs and commits the batch that the last run left uncommitted.
    #[track_caller]
    pub(crate) fn replay(&mut self) -> Vec<U> {
        self.driver.replay()
    }
}

impl<T, U> Deref for Rig<T, U> {
    type Target = Driver<U>;

    fn deref(&self) -> &Driver<U> {
        &self.driver
    }
}
