//! The greatest records of a batch.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::data::Storable;
use crate::data::codec::compare_encodings;
use crate::stream::DStream;

/// The records that may still be among the greatest `k` of one worker.
#[derive(Clone, Serialize, Deserialize)]
struct Candidates<T> {
    records: Vec<T>,
    /// Once they have been cut down, the `k`th of them is the record to beat.
    were_cut: bool,
}

impl<T> Candidates<T> {
    fn add(&mut self, chunk: &mut Vec<T>, k: usize, mut compare: impl FnMut(&T, &T) -> Ordering) {
        let Some(last) = k.checked_sub(1) else { return };
        if self.were_cut {
            let mut is_better = |record: &T| compare(record, &self.records[last]).is_gt();
            // Few are, so it pays to look for the first before moving any.
            let first = chunk.iter().position(&mut is_better).unwrap_or(chunk.len());
            chunk.drain(..first);
            chunk.retain(is_better);
        }
        self.records.append(chunk);
        if self.records.len() / 2 >= k {
            self.records.select_nth_unstable_by(last, |a, b| compare(b, a));
            self.records.truncate(k);
            self.were_cut = true;
        }
    }
}

impl<T> Default for Candidates<T> {
    fn default() -> Self {
        Self { records: Vec::new(), were_cut: false }
    }
}

impl<T: Storable> DStream<T> {
    /// The `k` records of each batch with the greatest `score`, greatest first. Among equal scores
    /// the least record wins, so that the answer never depends on the workers.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('c', 5), ('b', 5), ('a', 1), ('d', 9)]], |counts| {
    ///     counts.top_k(2, |(_, count)| *count).transform(|_, ranking| [ranking])
    /// });
    /// assert_eq!(output, [[[('d', 9), ('b', 5)]]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn top_k<S: Ord>(
        &self,
        k: usize,
        mut score: impl FnMut(&T) -> S + Clone + Send + 'static,
    ) -> Self
    where
        T: Ord,
    {
        let compare = move |a: &T, b: &T| score(a).cmp(&score(b)).then_with(|| b.cmp(a));
        self.stage("top_k", |records| records.greatest(k, compare))
    }

    /// The `k` greatest records of each batch by `compare`, greatest first. Among equal records the
    /// choice goes by how they serialize, so it is the same in a replay and on any number of workers.
    #[track_caller]
    pub fn top_k_by(
        &self,
        k: usize,
        mut compare: impl FnMut(&T, &T) -> Ordering + Clone + Send + 'static,
    ) -> Self {
        let compare = move |a: &T, b: &T| compare(a, b).then_with(|| compare_encodings(b, a));
        self.stage("top_k_by", |records| records.greatest(k, compare))
    }

    /// `compare` must find two records equal only if either can stand for the other.
    fn greatest(
        &self,
        k: usize,
        mut compare: impl FnMut(&T, &T) -> Ordering + Clone + Send + 'static,
    ) -> Self {
        let mut compare_finalists = compare.clone();
        self.aggregate(
            move |candidates: &mut Candidates<T>, chunk| candidates.add(chunk, k, &mut compare),
            move |parts| {
                let mut finalists: Vec<T> =
                    parts.into_iter().flat_map(|part| part.records).collect();
                finalists.sort_by(|a, b| compare_finalists(b, a));
                finalists.into_iter().take(k)
            },
        )
    }
}
