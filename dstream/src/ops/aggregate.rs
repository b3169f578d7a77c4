//! Aggregation of a whole batch: each worker folds as input arrives, and worker 0 has the last word.

use std::cmp::Ordering;

use crate::plan::{NodeId, Spec};
use crate::runtime::{Context, Flow, Operator, Port};
use crate::{DStream, Data, Origin, Storable};

struct Aggregate<A, Fold, Finish> {
    node: NodeId,
    so_far: A,
    fold: Fold,
    finish: Finish,
}

impl<T, A, I, Fold, Finish> Operator<T> for Aggregate<A, Fold, Finish>
where
    A: Storable + Default,
    I: IntoIterator<Item: Data>,
    Fold: FnMut(&mut A, &mut Vec<T>) + 'static,
    Finish: FnMut(Vec<A>) -> I + 'static,
{
    type Out = I::Item;

    fn push(&mut self, _: &Context, _: &Origin, chunk: &mut Vec<T>, _: &mut Port<I::Item>) -> Flow {
        (self.fold)(&mut self.so_far, chunk);
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<I::Item>) -> Flow {
        cx.send(self.node, 0, std::mem::take(&mut self.so_far))?;
        match cx.receive(self.node)? {
            parts if parts.is_empty() => Ok(()),
            parts => out.give_all(&Origin::default(), (self.finish)(parts)),
        }
    }
}

impl<T: Data> DStream<T> {
    /// The number of records in each batch, also when it is 0.
    #[track_caller]
    pub fn count(&self) -> DStream<u64> {
        self.aggregate(
            "count",
            |count, chunk| *count += chunk.len() as u64,
            |counts: Vec<u64>| [counts.iter().sum()],
        )
    }

    /// Reduces each batch to one record, or to none if it is empty. `f` must be associative and
    /// commutative.
    #[track_caller]
    pub fn reduce(&self, mut f: impl FnMut(T, T) -> T + Clone + Send + 'static) -> Self
    where
        T: Storable,
    {
        let mut merge = f.clone();
        self.aggregate(
            "reduce",
            move |so_far: &mut Option<T>, chunk| {
                *so_far = so_far.take().into_iter().chain(chunk.drain(..)).reduce(&mut f)
            },
            move |parts| parts.into_iter().flatten().reduce(&mut merge),
        )
    }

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
        T: Storable + Ord,
    {
        self.top_k_by(k, move |a, b| score(a).cmp(&score(b)).then_with(|| b.cmp(a)))
            .composed("top_k", self)
    }

    /// The `k` greatest records of each batch by `compare`, greatest first. Which of several equal
    /// records are chosen is not fixed.
    #[track_caller]
    pub fn top_k_by(
        &self,
        k: usize,
        mut compare: impl FnMut(&T, &T) -> Ordering + Clone + Send + 'static,
    ) -> Self
    where
        T: Storable,
    {
        let mut final_compare = compare.clone();
        // Once `best` has been cut down, `best[k - 1]` is the record to beat.
        let fold = move |(best, was_cut): &mut (Vec<T>, bool), chunk: &mut Vec<T>| {
            let Some(last) = k.checked_sub(1) else { return };
            if *was_cut {
                let to_beat = &best[last];
                // Few do, so it pays to look for the first before moving any.
                let first = chunk.iter().position(|record| compare(record, to_beat).is_gt());
                chunk.drain(..first.unwrap_or(chunk.len()));
                chunk.retain(|record| compare(record, to_beat).is_gt());
            }
            best.append(chunk);
            if best.len() / 2 >= k {
                best.select_nth_unstable_by(last, |a, b| compare(b, a));
                best.truncate(k);
                *was_cut = true;
            }
        };
        self.aggregate("top_k_by", fold, move |parts| {
            let mut best: Vec<T> = parts.into_iter().flat_map(|(best, _)| best).collect();
            best.sort_by(|a, b| final_compare(b, a));
            best.into_iter().take(k)
        })
    }

    #[track_caller]
    fn aggregate<A: Storable + Default, I: IntoIterator<Item: Data>>(
        &self,
        kind: &'static str,
        fold: impl FnMut(&mut A, &mut Vec<T>) + Clone + Send + 'static,
        finish: impl FnMut(Vec<A>) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item> {
        self.unary(Spec::new(kind), move |assembly| Aggregate {
            node: assembly.node,
            so_far: A::default(),
            fold: fold.clone(),
            finish: finish.clone(),
        })
    }
}
