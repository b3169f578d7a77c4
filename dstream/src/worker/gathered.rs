use std::convert::Infallible;
use std::iter::Take;
use std::mem;
use std::vec::IntoIter;

use serde::{Deserialize, Serialize};

use crate::batch::Origin;
use crate::data::reserve_batch;

/// One worker's share of a batch. It is a [`SinkWriter`](crate::SinkWriter) that hands itself on as its part, for a
/// sink that needs the whole batch in one place and in order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Gathered<T> {
    /// In one buffer, so that a batch that one worker has read is handed on without a copy.
    records: Vec<T>,
    runs: Vec<Extent>,
    /// The length of the share before this one.
    #[serde(skip)]
    expected: usize,
}

/// The next `len` records have this origin.
#[derive(Clone, Serialize, Deserialize)]
struct Extent {
    origin: Origin,
    len: usize,
}

impl<T> Gathered<T> {
    /// The records of all parts, in the order of the input.
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Vec<T> {
        let mut parts = Vec::from_iter(parts.into_iter().filter(|part| !part.records.is_empty()));
        if let [only] = &mut parts[..]
            && only.is_in_order()
        {
            return mem::take(&mut only.records);
        }
        let mut records = Vec::new();
        reserve_batch(&mut records, parts.iter().map(|part| part.records.len()).sum());
        let Ok(()) = Self::each_run::<Infallible>(parts, |_, run| {
            records.extend(run);
            Ok(())
        });
        records
    }

    /// Shows the runs of all parts in the order of the input. Each must be used up.
    pub(crate) fn each_run<E>(
        parts: Vec<Self>,
        mut show: impl FnMut(&Origin, Take<&mut IntoIter<T>>) -> Result<(), E>,
    ) -> Result<(), E> {
        // Each queue gives up its runs in their order. A part that is in order is one queue as it is.
        let mut queues = Vec::new();
        let mut runs = Vec::new();
        for part in parts {
            let is_in_order = part.is_in_order();
            let mut records = part.records.into_iter();
            for run in part.runs {
                let queue = queues.len();
                if !is_in_order {
                    queues.push(Vec::from_iter(records.by_ref().take(run.len)).into_iter());
                }
                runs.push((run, queue));
            }
            if is_in_order {
                queues.push(records);
            }
        }
        runs.sort_by(|(a, _), (b, _)| a.origin.cmp(&b.origin));
        for (run, queue) in runs {
            show(&run.origin, queues[queue].by_ref().take(run.len))?;
        }
        Ok(())
    }

    /// Adds the runs of `later` after its own.
    pub(super) fn extend(&mut self, later: Self) {
        if self.runs.is_empty() {
            *self = later;
        } else {
            self.runs.extend(later.runs);
            self.records.extend(later.records);
        }
    }

    pub(crate) fn append(&mut self, origin: &Origin, chunk: &mut Vec<T>) {
        let expected = if self.runs.is_empty() { self.expected + self.expected / 4 } else { 0 };
        reserve_batch(&mut self.records, chunk.len().max(expected));
        match self.runs.last_mut() {
            Some(last) if last.origin == *origin => last.len += chunk.len(),
            _ => self.runs.push(Extent { origin: origin.clone(), len: chunk.len() }),
        }
        self.records.append(chunk);
    }

    /// Takes the share, and expects the next to be as long.
    pub(crate) fn take(&mut self) -> Self {
        self.records.shrink_to(2 * self.records.len());
        mem::replace(self, Self { expected: self.records.len(), ..Self::default() })
    }

    /// The records in the order that they came in.
    pub(crate) fn into_records(self) -> Vec<T> {
        self.records
    }

    fn is_in_order(&self) -> bool {
        self.runs.is_sorted_by_key(|run| &run.origin)
    }
}

impl<T> Default for Gathered<T> {
    fn default() -> Self {
        Self { records: Vec::new(), runs: Vec::new(), expected: 0 }
    }
}

#[test]
fn what_was_written_on_arrival_outlasts_what_was_held() {
    let mut writer = Gathered::default();
    writer.append(&Origin::new(0), &mut vec![1, 2]);
    writer.extend(Gathered::default());
    assert_eq!(Gathered::merge([writer]), [1, 2]);
}

#[test]
fn parts_merge_by_origin_whether_or_not_each_is_in_order() {
    let part = |origins: &[u64]| {
        let mut part = Gathered::default();
        for &n in origins {
            part.append(&Origin::new(n), &mut vec![n; n as usize]);
        }
        part
    };
    assert_eq!(Gathered::merge([part(&[]), part(&[1, 2])]), [1, 2, 2]);
    assert_eq!(Gathered::merge([part(&[2, 1, 1])]), [1, 1, 2, 2]);
    let parts = [part(&[4, 1]), part(&[2, 5]), part(&[3])];
    assert_eq!(Gathered::merge(parts), [1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 5]);
}
