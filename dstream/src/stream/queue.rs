use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::data::{Storable, codec};
use crate::error::BoxError;
use crate::graph::Recovery;
use crate::leader::{Demand, Source, SourceContext, Supply};
use crate::worker::{Backlog, Emitter, SplitReader};

/// Large batches are cut into splits of this many records, so that workers share them evenly.
const MAX_SPLIT: usize = 16 * 1024;

/// A source of ready-made batches: each batch of the stream that is given input takes one from the queue.
///
/// Clones push into the same queue, which has no bound. The input has ended once the queue is
/// empty and no clone is left. What waits at a sudden stop is logged, if there is a checkpoint, and
/// comes as one batch after the restart, besides whatever the new queue is given.
#[derive(Debug)]
pub struct BatchQueue<T> {
    shared: Arc<Mutex<Shared<T>>>,
    /// Whether the open batch has had its share. Only the clone that is the source uses this.
    taken: bool,
    /// Whether a rate limit has left part of that share in the queue.
    was_cut: bool,
    is_source: bool,
}

#[derive(Debug)]
struct Shared<T> {
    batches: VecDeque<Vec<T>>,
    context: Option<SourceContext>,
    stopped: bool,
}

impl<T> BatchQueue<T> {
    /// An empty queue.
    pub fn new() -> Self {
        Vec::new().into()
    }

    /// Adds a batch.
    ///
    /// # Errors
    /// The records come back if the job has stopped.
    pub fn push(&self, batch: Vec<T>) -> Result<(), Vec<T>> {
        let mut shared = self.shared.lock();
        if shared.stopped {
            return Err(batch);
        }
        shared.batches.push_back(batch);
        if let Some(context) = &shared.context {
            context.wake();
        }
        Ok(())
    }
}

impl<T> Default for BatchQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for BatchQueue<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), taken: false, was_cut: false, is_source: false }
    }
}

impl<T> Drop for BatchQueue<T> {
    fn drop(&mut self) {
        self.shared.lock().stopped |= self.is_source;
    }
}

impl<T> From<Vec<Vec<T>>> for BatchQueue<T> {
    fn from(batches: Vec<Vec<T>>) -> Self {
        let shared = Shared { batches: batches.into(), context: None, stopped: false };
        Self {
            shared: Arc::new(Mutex::new(shared)),
            taken: false,
            was_cut: false,
            is_source: false,
        }
    }
}

impl<T> From<&Self> for BatchQueue<T> {
    fn from(queue: &Self) -> Self {
        queue.clone()
    }
}

impl<T: Storable> Source for BatchQueue<T> {
    type Record = T;
    type Split = Vec<T>;

    fn kind(&self) -> &'static str {
        "queue_stream"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Log
    }

    fn reader(&self) -> impl SplitReader<Vec<T>, T> + use<T> {
        |split: &mut Vec<T>, out: &mut Emitter<'_, T>| {
            out.weigh(split.first().map_or(0, codec::footprint) * split.len());
            out.emit_all(std::mem::take(split))
        }
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.is_source = true;
        self.shared.lock().context = Some(context);
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, Vec<T>>) -> Result<Supply, BoxError> {
        let mut shared = self.shared.lock();
        if (!self.taken || demand.is_salvage())
            && let Some(mut batch) = shared.batches.pop_front()
        {
            self.taken = true;
            if let Some(max) = demand.rate_allowance().filter(|&max| max < batch.len() as u64) {
                self.was_cut = true;
                shared.batches.push_front(batch.split_off(max as usize));
            }
            let size = batch.len().div_ceil(demand.workers()).clamp(1, MAX_SPLIT);
            let mut records = batch.into_iter();
            // An empty batch is a split too, or a graceful stop would take it for the end.
            for _ in 0..records.len().div_ceil(size).max(1) {
                demand.offer(records.by_ref().take(size).collect());
            }
        }
        let closed = shared.stopped || Arc::strong_count(&self.shared) == 1;
        Ok(if closed && shared.batches.is_empty() { Supply::Ended } else { Supply::Open })
    }

    fn seal(&mut self) -> Backlog {
        self.taken = false;
        let amount = self.shared.lock().batches.len() as u64;
        // The batches in the queue are not due yet, so only the rest of one that was cut is waiting.
        let partitions = if std::mem::take(&mut self.was_cut) { vec![0] } else { Vec::new() };
        Backlog { amount, partitions }
    }

    fn stop(&mut self) {
        self.shared.lock().stopped = true;
    }
}
