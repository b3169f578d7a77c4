//! Chooses the worker for each split.

use std::cmp::Reverse;

use crate::exchange::Mesh;

/// Splits that may wait for each of several workers. They keep the others busy while worker 0 reads
/// one itself, and are what is left to do after a tick. It is the same for all, so they end together.
const DEPTH: usize = 3;
/// The same in a cluster, where splits and answers take longer on the way.
const CLUSTER_DEPTH: usize = 12;
/// About this many of the splits that a worker in another process seems to have are on the way.
const ON_THE_WAY: usize = 2;

/// How many splits each worker has been given and has not answered.
pub(super) struct WorkerQueues {
    lengths: Vec<usize>,
    depth: usize,
    local_workers: usize,
}

impl WorkerQueues {
    pub(super) fn new(mesh: &Mesh) -> Self {
        let local_workers = mesh.local.len();
        let depth = match mesh.workers {
            1 => 1,
            all if all == local_workers => DEPTH,
            _ => CLUSTER_DEPTH,
        };
        Self { lengths: vec![0; mesh.workers], depth, local_workers }
    }

    pub(super) fn push(&mut self, worker: usize) {
        self.lengths[worker] += 1;
    }

    pub(super) fn pop(&mut self, worker: usize) {
        self.lengths[worker] -= 1;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lengths.iter().all(|&length| length == 0)
    }

    pub(super) fn least_busy(&self) -> usize {
        (0..self.lengths.len())
            .min_by_key(|&worker| (Reverse(self.room(worker)), self.lengths[worker]))
            .expect("there is a worker")
    }

    pub(super) fn has_room(&self) -> bool {
        self.room(self.least_busy()) > 0
    }

    fn room(&self, worker: usize) -> usize {
        let on_the_way = if worker < self.local_workers { 0 } else { ON_THE_WAY };
        self.depth.saturating_sub(self.lengths[worker].saturating_sub(on_the_way))
    }
}
