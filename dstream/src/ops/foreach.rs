//! The outputs that call a closure.

use crate::batch::{Batch, Origin};
use crate::data::{Data, Storable, codec};
use crate::error::BoxError;
use crate::leader::Sink;
use crate::stream::{DStream, Output};
use crate::worker::{Delivery, Gathered, SinkContext, SinkWriter};

struct ForeachBatch<F>(F);

impl<T: Storable, F: FnMut(Batch, Vec<T>) -> Result<(), BoxError> + Send + 'static> Sink<T>
    for ForeachBatch<F>
{
    type Part = Gathered<T>;
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "foreach_batch"
    }

    fn footprint(record: &T) -> Option<usize> {
        Some(codec::footprint(record))
    }

    fn writer(
        &mut self,
        _: SinkContext,
    ) -> Result<impl SinkWriter<T, Gathered<T>> + use<T, F>, BoxError> {
        Ok(Gathered::default())
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Gathered<T>>) -> Result<(), BoxError> {
        (self.0)(batch, Gathered::merge(parts))
    }
}

struct ForeachPartition<Init, F> {
    init: Init,
    f: F,
}

struct PartitionWriter<T, C, F> {
    connection: C,
    f: F,
    records: Gathered<T>,
}

impl<T: Data, C: 'static, Init, F> Sink<T> for ForeachPartition<Init, F>
where
    Init: FnMut(usize) -> Result<C, BoxError> + Send + 'static,
    F: FnMut(&mut C, Batch, Vec<T>) -> Result<(), BoxError> + Clone + Send + 'static,
{
    type Part = ();
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "foreach_partition"
    }

    fn writer(
        &mut self,
        context: SinkContext,
    ) -> Result<impl SinkWriter<T, ()> + use<T, C, Init, F>, BoxError> {
        Ok(PartitionWriter {
            connection: (self.init)(context.worker)?,
            f: self.f.clone(),
            records: Gathered::default(),
        })
    }

    fn commit(&mut self, _: Batch, _: Vec<()>) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<T: Data, C: 'static, F> SinkWriter<T, ()> for PartitionWriter<T, C, F>
where
    F: FnMut(&mut C, Batch, Vec<T>) -> Result<(), BoxError> + 'static,
{
    fn write(&mut self, origin: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        self.records.write(origin, records)
    }

    fn write_all(&mut self, share: Gathered<T>) -> Result<(), BoxError> {
        self.records.write_all(share)
    }

    fn prepare(&mut self, batch: Batch) -> Result<(), BoxError> {
        (self.f)(&mut self.connection, batch, Gathered::merge([self.records.take()]))
    }
}

impl<T: Data> DStream<T> {
    /// Calls `f` in one place with each whole batch, in input order, even if it is empty. An error
    /// stops the job, and the batch is not committed.
    #[track_caller]
    pub fn foreach_batch(
        &self,
        f: impl FnMut(Batch, Vec<T>) -> Result<(), BoxError> + Send + 'static,
    ) -> Output
    where
        T: Storable,
    {
        self.output(ForeachBatch(f))
    }

    /// Calls `f` on each worker, in parallel, with its share of each batch, even if it is empty.
    #[track_caller]
    pub fn foreach_partition(
        &self,
        mut f: impl FnMut(Batch, Vec<T>) -> Result<(), BoxError> + Clone + Send + 'static,
    ) -> Output {
        self.foreach_partition_with(|_| Ok(()), move |(), batch, records| f(batch, records))
    }

    /// Like [`foreach_partition`](Self::foreach_partition), with a connection that `init` makes on
    /// each worker, given its index. It lives across batches, and is made anew after a failure.
    #[track_caller]
    pub fn foreach_partition_with<C: 'static>(
        &self,
        init: impl FnMut(usize) -> Result<C, BoxError> + Send + 'static,
        f: impl FnMut(&mut C, Batch, Vec<T>) -> Result<(), BoxError> + Clone + Send + 'static,
    ) -> Output {
        self.output(ForeachPartition { init, f })
    }
}
