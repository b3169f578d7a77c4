//! How much memory a split has left behind in the open batch.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use crate::data::codec;

/// One record in so many is weighed. It is prime, so as not to fall in step with a pattern.
const SAMPLE_EVERY: usize = 37;

/// Adds up, for one split, what operators hold until the batch closes.
#[derive(Default)]
pub(crate) struct Budget {
    held_bytes: Cell<usize>,
    /// Held records that own memory and cannot be weighed.
    opaque_records: Cell<u64>,
    /// The size of the split, as its reader tells it.
    input_bytes: Cell<usize>,
}

/// What came of reading some input.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) records: u64,
    /// It is 0 if the reader does not tell.
    pub(crate) input_bytes: usize,
    pub(crate) held_bytes: usize,
}

impl Budget {
    /// Counts records that stay in memory until the batch closes.
    #[inline]
    pub(crate) fn hold<T: Serialize>(&self, records: &[T]) {
        self.hold_weighing(records, |record| Some(codec::footprint(record)));
    }

    /// Like `hold`, for records whose `footprint` may be unknown.
    #[inline]
    pub(crate) fn hold_weighing<T>(&self, records: &[T], footprint: impl Fn(&T) -> Option<usize>) {
        if records.is_empty() || !std::mem::needs_drop::<T>() {
            return self.hold_bytes(size_of_val(records));
        }
        let sample = records.iter().step_by(SAMPLE_EVERY);
        let sample_size = sample.len();
        match sample.map(footprint).sum::<Option<usize>>() {
            Some(bytes) => self.hold_bytes(bytes * records.len() / sample_size),
            None => {
                self.opaque_records.update(|held| held + records.len() as u64);
                self.hold_bytes(size_of_val(records));
            }
        }
    }

    pub(crate) fn hold_bytes(&self, bytes: usize) {
        self.held_bytes.update(|held| held + bytes);
    }

    pub(super) fn add_input(&self, bytes: usize) {
        self.input_bytes.update(|read| read + bytes);
    }

    pub(super) fn begin_split(&self) {
        self.held_bytes.set(0);
        self.opaque_records.set(0);
        self.input_bytes.set(0);
    }

    /// The load of the split, from which `records` were read.
    pub(super) fn load(&self, records: u64) -> Load {
        let input_bytes = self.input_bytes.get();
        // Records that cannot be weighed stand for their share of the input.
        let share = (self.opaque_records.get() as f64 / records.max(1) as f64).min(1.0);
        let held_bytes = self.held_bytes.get() + (share * input_bytes as f64) as usize;
        Load { records, input_bytes, held_bytes }
    }
}
