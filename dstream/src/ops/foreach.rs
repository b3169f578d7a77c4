//! The outputs that need no connector.

use std::fmt::{Debug, Write as _};
use std::io::{self, Write as _};

use crate::{
    Batch, BoxError, DStream, Data, Delivery, Gathered, Origin, Output, Sink, SinkContext,
    SinkWriter, Storable,
};

struct ForeachBatch<F>(F);

impl<T: Storable, F: FnMut(Batch, Vec<T>) -> Result<(), BoxError> + Send + 'static> Sink<T>
    for ForeachBatch<F>
{
    type Part = Gathered<T>;
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "foreach_batch"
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

/// Both the sink and its writers. Each keeps one record more than it shows, to know if there are more.
struct Print {
    shown: usize,
    first: Vec<(Origin, String)>,
}

impl Print {
    fn keep_first(&mut self) {
        self.first.sort_by(|a, b| a.0.cmp(&b.0));
        self.first.truncate(self.shown.saturating_add(1));
    }
}

impl<T: Debug> Sink<T> for Print {
    type Part = Vec<(Origin, String)>;
    const DELIVERY: Delivery = Delivery::OnArrival;

    fn kind(&self) -> &'static str {
        "print"
    }

    fn writer(
        &mut self,
        _: SinkContext,
    ) -> Result<impl SinkWriter<T, Vec<(Origin, String)>> + use<T>, BoxError> {
        Ok(Self { shown: self.shown, first: Vec::new() })
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Self::Part>) -> Result<(), BoxError> {
        self.first = parts.concat();
        self.keep_first();
        let rule = "-".repeat(43);
        let mut text = format!("{rule}\nTime: {}\n{rule}\n", batch.time);
        for (index, (_, record)) in self.first.iter().enumerate() {
            writeln!(text, "{}", if index < self.shown { record } else { "..." })?;
        }
        let written = writeln!(io::stdout().lock(), "{text}");
        Ok(written.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
        })?)
    }
}

impl<T: Debug> SinkWriter<T, Vec<(Origin, String)>> for Print {
    fn write(&mut self, origin: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        if self.first.get(self.shown).is_none_or(|(last, _)| origin < last) {
            let first = records.iter().take(self.shown.saturating_add(1));
            self.first.extend(first.map(|record| (origin.clone(), format!("{record:?}"))));
            self.keep_first();
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<Vec<(Origin, String)>, BoxError> {
        Ok(std::mem::take(&mut self.first))
    }
}

impl<T: Data> DStream<T> {
    /// Prints the time and the first ten records of each batch. If standard output is closed, the
    /// job stops with an error.
    #[track_caller]
    pub fn print(&self) -> Output
    where
        T: Debug,
    {
        self.print_first(10)
    }

    /// Like [`print`](Self::print), with up to `records` records.
    #[track_caller]
    pub fn print_first(&self, records: usize) -> Output
    where
        T: Debug,
    {
        self.output(Print { shown: records, first: Vec::new() })
    }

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
