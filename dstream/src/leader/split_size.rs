//! Sizes a source's splits by what they leave in memory.
//!
//! The budget is checked between splits, so it can hold only if each is a small part of it. A source
//! cuts by the size of its input, which is too coarse for a job that makes much of each record.

use crate::worker::Load;

/// A split may hold this part of the budget, or [`MIN_SPLIT_BYTES`] if that is more.
const SPLITS_PER_BUDGET: usize = 16;
const MIN_SPLIT_BYTES: usize = 1 << 20;
/// While input grows less than this on its way into memory, a source's own splits are small enough.
const USUAL_GROWTH: usize = 16;
/// A record is taken to have at least this much input.
const MIN_RECORD_BYTES: usize = 16;
/// Nothing is known of the first splits, so they start this small, and grow with what was read.
const FIRST_RECORDS: u64 = 64;
const GROWTH_AT_FIRST: u64 = 8;
/// So many records show what a job does with them. The older count for less and less.
const SAMPLE_RECORDS: u64 = 8192;

pub(super) struct SplitSize {
    split_bytes: usize,
    recent: Load,
}

impl SplitSize {
    pub(super) fn new(budget: usize) -> Self {
        let split_bytes = (budget / SPLITS_PER_BUDGET).max(MIN_SPLIT_BYTES);
        Self { split_bytes, recent: Load::default() }
    }

    pub(super) fn note(&mut self, split: Load) {
        let recent = &mut self.recent;
        if recent.records >= 2 * SAMPLE_RECORDS {
            recent.records /= 2;
            recent.input_bytes /= 2;
            recent.held_bytes /= 2;
        }
        recent.records += split.records;
        recent.input_bytes += split.input_bytes.max(split.records as usize * MIN_RECORD_BYTES);
        recent.held_bytes += split.held_bytes;
    }

    /// The most records that the next split should have, if the source's own choice may be too many.
    pub(super) fn max_records(&self) -> Option<u64> {
        let Load { records, input_bytes, held_bytes } = self.recent;
        let mut max = u64::MAX;
        if records < SAMPLE_RECORDS {
            max = FIRST_RECORDS + GROWTH_AT_FIRST * records;
        }
        if held_bytes > USUAL_GROWTH * input_bytes {
            let fitting = records as f64 * self.split_bytes as f64 / held_bytes as f64;
            max = max.min(fitting as u64).max(1);
        }
        (max < u64::MAX).then_some(max)
    }
}

#[test]
fn splits_start_small_and_stay_so_only_while_records_grow_much() {
    let mut size = SplitSize::new(160 << 20);
    let mut after = |splits: usize, records: u64, held_each: usize| {
        for _ in 0..splits {
            let count = records as usize;
            size.note(Load { records, input_bytes: 100 * count, held_bytes: held_each * count });
        }
        size.max_records()
    };
    assert_eq!(after(0, 0, 0), Some(64));
    assert_eq!(after(1, 64, 1 << 20), Some(10));
    assert_eq!(after(20, 10_000, 400), None);
    assert_eq!(after(40, 10_000, 10 << 10).map(|max| max / 10), Some(102));
    assert_eq!(after(1, 1, 1 << 44), Some(1));
}
