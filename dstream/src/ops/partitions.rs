//! Operators that see a worker's whole share of a batch, or the whole batch, after the seal.

use microbeat_clock::Time;

use super::Side;
use crate::plan::{NodeId, Spec};
use crate::runtime::{Context, Flow, Operator, Port};
use crate::{BoxError, DStream, Data, Gathered, Origin, Storable};

/// Holds a worker's share until the seal, and then emits what `logic` makes of it.
struct AfterSeal<T, F> {
    node: NodeId,
    share: Gathered<T>,
    logic: F,
}

impl<T: Data, I, F> Operator<T> for AfterSeal<T, F>
where
    I: IntoIterator<Item: Data>,
    F: FnMut(&Context, NodeId, Gathered<T>) -> Result<Option<I>, BoxError> + 'static,
{
    type Out = I::Item;

    fn push(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<T>,
        _: &mut Port<I::Item>,
    ) -> Flow {
        cx.hold(chunk);
        self.share.append(origin, chunk);
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<I::Item>) -> Flow {
        let results = (self.logic)(cx, self.node, self.share.take())?;
        results.map_or(Ok(()), |results| out.give_all(&Origin::new(cx.index() as u64), results))
    }
}

impl<T: Data> DStream<T> {
    /// Calls `f` once on each worker, in parallel, with that worker's share of the batch, even if
    /// it is empty. The results are ordered by worker, no longer by input.
    #[track_caller]
    pub fn map_partitions<I>(
        &self,
        mut f: impl FnMut(Vec<T>) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item>
    where
        I: IntoIterator<Item: Data>,
    {
        self.after_seal("map_partitions", move |_, _, share| Ok(Some(f(share.into_records()))))
    }

    /// One record for each worker: its share of the batch.
    #[track_caller]
    pub fn glom(&self) -> DStream<Vec<T>> {
        self.map_partitions(|share| [share]).composed("glom", self)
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
        mut f: impl FnMut(Time, Vec<T>) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item>
    where
        T: Storable,
        I: IntoIterator<Item: Data>,
    {
        self.after_seal("transform", move |cx, node, share| {
            cx.send(node, 0, share)?;
            let shares = cx.receive(node)?;
            Ok((cx.index() == 0).then(|| f(cx.time(), Gathered::merge(shares))))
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
        let apart = move |time, both: Vec<Side<T, U>>| {
            let mut sides = Default::default();
            both.into_iter().for_each(|record| record.add_to(&mut sides));
            f(time, sides.0, sides.1)
        };
        self.map(Side::Left)
            .union(&other.map(Side::Right))
            .transform(apart)
            .composed("transform_with", self)
    }

    #[track_caller]
    fn after_seal<I: IntoIterator<Item: Data>>(
        &self,
        kind: &'static str,
        logic: impl FnMut(&Context, NodeId, Gathered<T>) -> Result<Option<I>, BoxError>
        + Clone
        + Send
        + 'static,
    ) -> DStream<I::Item> {
        self.unary(Spec::new(kind), move |assembly| AfterSeal {
            node: assembly.node,
            share: Gathered::default(),
            logic: logic.clone(),
        })
    }
}
