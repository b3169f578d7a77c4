//! How much memory a split has left behind in the open batch.

use std::cell::Cell;

/// Adds up, for one split, what operators hold until the batch closes.
#[derive(Default)]
pub(crate) struct Budget {
    held_records: Cell<u64>,
    held_bytes: Cell<usize>,
    /// The size of the split, as its reader tells it.
    input_bytes: Cell<usize>,
}

impl Budget {
    /// Counts records that stay in memory until the batch closes.
    pub(crate) fn hold<T>(&self, records: &[T]) {
        self.held_records.update(|held| held + records.len() as u64);
        self.hold_bytes(size_of_val(records));
    }

    pub(crate) fn hold_bytes(&self, bytes: usize) {
        self.held_bytes.update(|held| held + bytes);
    }

    pub(super) fn add_input(&self, bytes: usize) {
        self.input_bytes.update(|read| read + bytes);
    }

    pub(super) fn begin_split(&self) {
        self.held_records.set(0);
        self.held_bytes.set(0);
        self.input_bytes.set(0);
    }

    /// The bytes held for the split, from which `records` were read.
    pub(super) fn held(&self, records: u64) -> usize {
        // What held records own on the heap is unknown, so they stand for their share of the input.
        let share = (self.held_records.get() as f64 / records.max(1) as f64).min(1.0);
        self.held_bytes.get() + (share * self.input_bytes.get() as f64) as usize
    }
}
