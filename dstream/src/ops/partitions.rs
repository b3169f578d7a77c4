//! Operators that see a worker's whole share of a batch, or the whole batch, after the cutoff.

use std::rc::Rc;

use microbeat_clock::Time;

use super::side::Side;
use crate::batch::Origin;
use crate::data::{Data, Storable, codec};
use crate::error::{BoxError, Flow};
use crate::graph::{NodeSpec, Order};
use crate::stream::DStream;
use crate::worker::{Assembly, Budget, Closing, Gathered, Operator, Port};

/// Holds a worker's share until the cutoff, and then emits what `logic` makes of it, if anything.
struct AfterCutoff<T, F> {
    share: Gathered<T>,
    budget: Rc<Budget>,
    footprint: fn(&T) -> Option<usize>,
    logic: F,
}

impl<T, F> AfterCutoff<T, F> {
    fn new(assembly: &Assembly<'_>, footprint: fn(&T) -> Option<usize>, logic: F) -> Self {
        let budget = assembly.services.budget.clone();
        Self { share: Gathered::default(), budget, footprint, logic }
    }
}

impl<T: Data, I, F> Operator<T> for AfterCutoff<T, F>
where
    I: IntoIterator<Item: Data>,
    F: FnMut(Time, Gathered<T>) -> Result<Option<I>, BoxError> + 'static,
{
    type Out = I::Item;

    fn push(&mut self, origin: &Origin, chunk: &mut Vec<T>, _: &mut Port<I::Item>) -> Flow {
        self.budget.hold_weighing(chunk, self.footprint);
        self.share.append(origin, chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing<'_>, out: &mut Port<I::Item>) -> Flow {
        match (self.logic)(closing.time(), self.share.take())? {
            Some(results) => out.give_all(&out.closing_origin(), results),
            None => Ok(()),
        }
    }
}

impl<T: Data> DStream<T> {
    /// Calls `f` once on each worker, in parallel, with that worker's share of the batch, even if
    /// it is empty. The results are ordered by worker, no longer by input.
    #[track_caller]
    pub fn map_partitions<I>(
        &self,
        f: impl FnMut(Vec<T>) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item>
    where
        I: IntoIterator<Item: Data>,
    {
        self.stage("map_partitions", |records| {
            records.operator(NodeSpec::gathering(Order::Any), move |assembly| {
                let mut f = f.clone();
                AfterCutoff::new(
                    assembly,
                    |_| None,
                    move |_, share: Gathered<T>| Ok(Some(f(share.into_records()))),
                )
            })
        })
    }

    /// One record for each worker: its share of the batch.
    #[track_caller]
    pub fn glom(&self) -> DStream<Vec<T>> {
        self.stage("glom", |records| records.map_partitions(|share| [share]))
    }

    /// Calls `f` with the batch time and the whole batch, in input order, even if it is empty.
    ///
    /// Nothing in `f` runs in parallel: the batch is gathered on one worker, and the results stay
    /// there until the next shuffle. Prefer other operators for large batches.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![7, 8], vec![]], |numbers| {
    ///     numbers.transform(|time, batch| [(time.as_millis(), batch.len())])
    /// });
    /// assert_eq!(output, [[(1000, 2)], [(2000, 0)]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn transform<I>(
        &self,
        f: impl FnMut(Time, Vec<T>) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item>
    where
        T: Storable,
        I: IntoIterator<Item: Data>,
    {
        self.stage("transform", |records| {
            records.operator(NodeSpec::gathering(Order::Total), move |assembly| {
                let mut f = f.clone();
                let mut to_first_worker = assembly.channel();
                let is_first_worker = assembly.services.router().worker == 0;
                let footprint = |record: &T| Some(codec::footprint(record));
                AfterCutoff::new(assembly, footprint, move |time, share: Gathered<T>| {
                    to_first_worker.send(0, share)?;
                    let shares = to_first_worker.receive()?;
                    Ok(is_first_worker.then(|| f(time, Gathered::merge(shares))))
                })
            })
        })
    }

    /// Like [`transform`](Self::transform), with the batches of two streams of the same slide.
    #[track_caller]
    pub fn transform_with<U, I>(
        &self,
        other: &DStream<U>,
        mut f: impl FnMut(Time, Vec<T>, Vec<U>) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item>
    where
        T: Storable,
        U: Storable,
        I: IntoIterator<Item: Data>,
    {
        let with_sides_apart = move |time, both: Vec<Side<T, U>>| {
            let mut sides = Default::default();
            for record in both {
                record.add_to(&mut sides);
            }
            let (lefts, rights) = sides;
            f(time, lefts, rights)
        };
        self.stage("transform_with", |left| {
            let right = left.bring_in(other).map(Side::Right);
            left.map(Side::Left).union(&right).transform(with_sides_apart)
        })
    }
}
