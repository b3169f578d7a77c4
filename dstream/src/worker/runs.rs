//! Records that are kept with their origins.

use serde::{Deserialize, Serialize};

use crate::batch::Origin;
use crate::data::CHUNK;

/// Records of one [`Origin`]. It is a tuple struct because the checkpoint stores it as a pair.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Run<T>(pub(crate) Origin, pub(crate) Vec<T>);

/// Records in runs, each in a small buffer of its own.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Runs<T>(pub(crate) Vec<Run<T>>);

/// A run stops growing at this length, so that it is cheap to move and to free.
const MAX_RUN: usize = 4 * CHUNK;

impl<T> Runs<T> {
    /// The buffer that records from `origin` go on the end of. A new one is taken from `spare`.
    pub(crate) fn buffer(&mut self, origin: &Origin, spare: &mut Vec<Vec<T>>) -> &mut Vec<T> {
        let has_room =
            |Run(last, records): &Run<T>| last == origin && records.len() + CHUNK <= MAX_RUN;
        if !self.0.last().is_some_and(has_room) {
            self.0.push(Run(origin.clone(), spare.pop().unwrap_or_default()));
        }
        let Run(_, records) = self.0.last_mut().expect("there is a run");
        records
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|Run(_, records)| records.is_empty())
    }

    /// The runs of all parts, in the order of the input.
    pub(crate) fn merge(parts: Vec<Self>) -> Vec<Run<T>> {
        let mut runs: Vec<_> = parts.into_iter().flat_map(|part| part.0).collect();
        runs.sort_by(|Run(a, _), Run(b, _)| a.cmp(b));
        runs
    }
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
