use std::convert::Infallible;
use std::iter::Take;
use std::mem;
use std::vec::IntoIter;

use serde::{Deserialize, Serialize};

use crate::raw::reserve_batch;
use crate::{Batch, BoxError, Origin, SinkWriter};

/// One worker's share of a batch. It is a [`SinkWriter`] that hands itself on as its part, for a
/// sink that needs the whole batch in one place and in order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Gathered<T> {
    /// In one buffer, so that a batch that one worker has read is handed on without a copy.
    records: Vec<T>,
    /// The origin and the length of each run of `records`.
    runs: Vec<(Origin, usize)>,
    /// The length of the share before this one.
    #[serde(skip)]
    expected: usize,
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
        let (mut queues, mut runs) = (Vec::new(), Vec::new());
        for part in parts {
            let (is_in_order, mut records) = (part.is_in_order(), part.records.into_iter());
            for (origin, len) in part.runs {
                runs.push((origin, len, queues.len()));
                if !is_in_order {
                    queues.push(Vec::from_iter(records.by_ref().take(len)).into_iter());
                }
            }
            queues.extend(is_in_order.then_some(records));
        }
        runs.sort_by(|a, b| a.0.cmp(&b.0));
        runs.iter()
            .try_for_each(|(origin, len, queue)| show(origin, queues[*queue].by_ref().take(*len)))
    }

    pub(crate) fn append(&mut self, origin: &Origin, chunk: &mut Vec<T>) {
        let expected = if self.runs.is_empty() { self.expected + self.expected / 4 } else { 0 };
        reserve_batch(&mut self.records, chunk.len().max(expected));
        match self.runs.last_mut() {
            Some((last, len)) if last == origin => *len += chunk.len(),
            _ => self.runs.push((origin.clone(), chunk.len())),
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
        self.runs.is_sorted_by_key(|(origin, _)| origin)
    }
}

impl<T> Default for Gathered<T> {
    fn default() -> Self {
        Self { records: Vec::new(), runs: Vec::new(), expected: 0 }
    }
}

impl<T: 'static> SinkWriter<T, Self> for Gathered<T> {
    fn write(&mut self, origin: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        self.append(origin, records);
        Ok(())
    }

    fn write_all(&mut self, share: Self) -> Result<(), BoxError> {
        if self.runs.is_empty() {
            *self = share;
        } else {
            self.runs.extend(share.runs);
            self.records.extend(share.records);
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<Self, BoxError> {
        Ok(self.take())
    }
}

#[test]
fn what_was_written_on_arrival_outlasts_what_was_held() {
    let mut writer = Gathered::default();
    writer.write(&Origin::new(0), &mut vec![1, 2]).unwrap();
    writer.write_all(Gathered::default()).unwrap();
    assert_eq!(Gathered::merge([writer]), [1, 2]);
}

#[test]
fn parts_merge_by_origin_whether_or_not_each_is_in_order() {
    let part = |origins: &[u64]| {
        let mut part = Gathered::default();
        origins.iter().for_each(|&n| part.append(&Origin::new(n), &mut vec![n; n as usize]));
        part
    };
    assert_eq!(Gathered::merge([part(&[]), part(&[1, 2])]), [1, 2, 2]);
    assert_eq!(Gathered::merge([part(&[2, 1, 1])]), [1, 1, 2, 2]);
    let parts = [part(&[4, 1]), part(&[2, 5]), part(&[3])];
    assert_eq!(Gathered::merge(parts), [1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 5]);
}
