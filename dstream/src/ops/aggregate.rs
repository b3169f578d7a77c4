//! Aggregation of a whole batch: each worker folds as input arrives, and worker 0 has the last word.

use crate::batch::Origin;
use crate::data::{Data, Storable};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::stream::DStream;
use crate::worker::{Channel, Closing, Operator, Port};

struct Aggregate<A, Fold, Finish> {
    so_far: A,
    to_first_worker: Channel<A>,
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

    fn push(&mut self, _: &Origin, chunk: &mut Vec<T>, _: &mut Port<I::Item>) -> Flow {
        (self.fold)(&mut self.so_far, chunk);
        Ok(())
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<I::Item>) -> Flow {
        self.to_first_worker.send(0, std::mem::take(&mut self.so_far))?;
        let parts = self.to_first_worker.receive()?;
        if parts.is_empty() {
            return Ok(());
        }
        out.give_all(&out.closing_origin(), (self.finish)(parts))
    }
}

impl<T: Data> DStream<T> {
    /// The number of records in each batch, also when it is 0.
    #[track_caller]
    pub fn count(&self) -> DStream<u64> {
        let add = |count: &mut u64, chunk: &mut Vec<T>| *count += chunk.len() as u64;
        self.stage("count", |records| records.aggregate(add, |counts| [counts.iter().sum()]))
    }

    /// Reduces each batch to one record, or to none if it is empty. `f` must be associative and
    /// commutative.
    #[track_caller]
    pub fn reduce(&self, mut f: impl FnMut(T, T) -> T + Clone + Send + 'static) -> Self
    where
        T: Storable,
    {
        let mut merge = f.clone();
        let fold = move |so_far: &mut Option<T>, chunk: &mut Vec<T>| {
            *so_far = so_far.take().into_iter().chain(chunk.drain(..)).reduce(&mut f);
        };
        self.stage("reduce", |records| {
            records.aggregate(fold, move |parts| parts.into_iter().flatten().reduce(&mut merge))
        })
    }

    pub(super) fn aggregate<A: Storable + Default, I: IntoIterator<Item: Data>>(
        &self,
        fold: impl FnMut(&mut A, &mut Vec<T>) + Clone + Send + 'static,
        finish: impl FnMut(Vec<A>) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item> {
        self.operator(NodeSpec::gathering(Order::Any), move |assembly| Aggregate {
            so_far: A::default(),
            to_first_worker: assembly.channel(),
            fold: fold.clone(),
            finish: finish.clone(),
        })
    }
}
