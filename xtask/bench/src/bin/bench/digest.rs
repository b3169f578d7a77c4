//! An output that sums up what it is given, as every peer's does.

use std::sync::{Arc, Mutex};

use microbeat::prelude::*;
use microbeat::{Data, Delivery, Origin, Sink, SinkContext, SinkWriter};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub(crate) rows: u64,
    pub(crate) sum: u64,
    sumsq: u64,
}

impl Digest {
    #[inline]
    pub(crate) fn add(self, n: u64) -> Self {
        self.merge(Self { rows: 1, sum: n, sumsq: n.wrapping_mul(n) })
    }

    #[inline]
    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            sum: self.sum.wrapping_add(other.sum),
            sumsq: self.sumsq.wrapping_add(other.sumsq),
        }
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rows={} sum={} sumsq={}", self.rows, self.sum, self.sumsq)
    }
}

/// The digest of all batches so far.
#[derive(Clone, Default)]
pub(crate) struct Total(Arc<Mutex<Digest>>);

impl Total {
    pub(crate) fn of<K: Data>(stream: &DStream<(K, u64)>) -> Self {
        let total = Self::default();
        stream.output(total.clone());
        total
    }

    pub(crate) fn get(&self) -> Digest {
        *self.0.lock().unwrap()
    }
}

impl<K> Sink<(K, u64)> for Total {
    type Part = Digest;
    const DELIVERY: Delivery = Delivery::OnArrival;

    fn writer(
        &mut self,
        _: SinkContext,
    ) -> Result<impl SinkWriter<(K, u64), Digest> + use<K>, BoxError> {
        Ok(Digest::default())
    }

    fn commit(&mut self, _: Batch, parts: Vec<Digest>) -> Result<(), BoxError> {
        let mut total = self.0.lock().unwrap();
        *total = parts.into_iter().fold(*total, Digest::merge);
        Ok(())
    }
}

impl<K> SinkWriter<(K, u64), Self> for Digest {
    fn write(&mut self, _: &Origin, records: &mut Vec<(K, u64)>) -> Result<(), BoxError> {
        *self = records.iter().fold(*self, |digest, (_, n)| digest.add(*n));
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<Self, BoxError> {
        Ok(std::mem::take(self))
    }
}
