//! Aggregation by key: each worker combines as input arrives, and only the results are shuffled.

use std::rc::Rc;

use crate::batch::Origin;
use crate::data::{Data, Key, Storable, Table, codec};
use crate::error::Flow;
use crate::exchange::Router;
use crate::graph::{NodeSpec, Order};
use crate::stream::DStream;
use crate::worker::{Budget, Channel, Closing, Growth, Operator, Port};

/// Results leave in parcels of this many, so that their owner merges some while others travel.
const PARCEL: usize = 4096;

/// The three functions of Spark's `combineByKey`.
#[derive(Clone)]
pub(crate) struct Combiner<Create, Add, Merge> {
    pub(crate) create: Create,
    pub(crate) add: Add,
    pub(crate) merge: Merge,
}

struct Combine<K, C, F, R> {
    table: Table<K, C>,
    functions: F,
    /// Gives a key's owner.
    route: R,
    router: Router,
    /// Absent if every key is on its owner already.
    to_owners: Option<Channel<Vec<(K, C)>>>,
    budget: Rc<Budget>,
    /// How many times over an entry is in memory while the batch closes.
    copies: usize,
    /// Follows values that own memory, which may grow with each record.
    growth: Growth,
}

impl<K, V, C, Create, Add, Merge, R> Operator<(K, V)>
    for Combine<K, C, Combiner<Create, Add, Merge>, R>
where
    K: Key,
    C: Storable,
    Create: FnMut(V) -> C + 'static,
    Add: FnMut(C, V) -> C + 'static,
    Merge: FnMut(C, C) -> C + 'static,
    R: Fn(Router, &K) -> usize + 'static,
{
    type Out = (K, C);

    fn push(&mut self, _: &Origin, chunk: &mut Vec<(K, V)>, _: &mut Port<(K, C)>) -> Flow {
        let keys_before = self.table.len();
        let records = chunk.len();
        self.table.fold(chunk, &mut self.functions.create, &mut self.functions.add);
        let new_keys = self.table.len() - keys_before;
        if std::mem::needs_drop::<C>() {
            let weigh = || self.table.iter().map(codec::footprint).sum();
            self.budget.hold_bytes(self.copies * self.growth.after(records, weigh));
        } else if new_keys > 0
            && let Some(newest) = self.table.newest()
        {
            // The newest entry stands for all that are new.
            self.budget.hold_bytes(new_keys * self.copies * codec::footprint(newest));
        }
        Ok(())
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<(K, C)>) -> Flow {
        self.growth = Growth::default();
        if let Some(channel) = &mut self.to_owners {
            let router = self.router;
            let mut outboxes = vec![Vec::new(); router.workers];
            let owner_of = |key: &K| (self.route)(router, key);
            self.table.extract(router.worker, owner_of, |owner, pair| {
                let outbox = &mut outboxes[owner];
                outbox.push(pair);
                if outbox.len() < PARCEL {
                    return Ok(());
                }
                channel.send(owner, std::mem::replace(outbox, Vec::with_capacity(PARCEL)))
            })?;
            for (owner, pairs) in outboxes.into_iter().enumerate() {
                if !pairs.is_empty() {
                    channel.send(owner, pairs)?;
                }
            }
            channel.receive_each(|_, mut pairs| {
                self.table.fold(&mut pairs, |first| first, &mut self.functions.merge);
            })?;
        }
        out.give_by_key(self.table.drain(), |(key, _)| key)
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// Reduces each key's values in each batch to one. `f` must be associative and commutative.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 1), ('b', 2), ('a', 3)], vec![]], |pairs| {
    ///     pairs.reduce_by_key(|a, b| a + b)
    /// });
    /// assert_eq!(output, [vec![('a', 4), ('b', 2)], vec![]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn reduce_by_key(&self, f: impl FnMut(V, V) -> V + Clone + Send + 'static) -> Self {
        self.stage("reduce_by_key", |pairs| pairs.combine_by_key(|first| first, f.clone(), f))
    }
}

impl<K: Key, V: Data> DStream<(K, V)> {
    /// Aggregates each key's values in each batch. A worker's first value for a key goes to
    /// `create` and its others to `add`; `merge` joins the workers' results, in no fixed order.
    #[track_caller]
    pub fn combine_by_key<C: Storable>(
        &self,
        create: impl FnMut(V) -> C + Clone + Send + 'static,
        add: impl FnMut(C, V) -> C + Clone + Send + 'static,
        merge: impl FnMut(C, C) -> C + Clone + Send + 'static,
    ) -> DStream<(K, C)> {
        let functions = Combiner { create, add, merge };
        self.stage("combine_by_key", |pairs| {
            pairs.combine_routed(functions, 1, |router, key| router.owner(key)).partitioned(true)
        })
    }

    /// Combines on the worker that `route` names. Each result counts `copies` times against the budget.
    pub(crate) fn combine_routed<C, Create, Add, Merge>(
        &self,
        functions: Combiner<Create, Add, Merge>,
        copies: usize,
        route: impl Fn(Router, &K) -> usize + Copy + Send + 'static,
    ) -> DStream<(K, C)>
    where
        C: Storable,
        Create: FnMut(V) -> C + Clone + Send + 'static,
        Add: FnMut(C, V) -> C + Clone + Send + 'static,
        Merge: FnMut(C, C) -> C + Clone + Send + 'static,
    {
        let is_partitioned = self.is_partitioned();
        self.operator(NodeSpec::gathering(Order::Any), move |assembly| {
            let router = assembly.services.router();
            Combine {
                table: Table::new(assembly.services.hasher()),
                functions: functions.clone(),
                route,
                router,
                to_owners: (!is_partitioned && router.workers > 1).then(|| assembly.channel()),
                budget: assembly.services.budget.clone(),
                copies,
                growth: Growth::default(),
            }
        })
    }
}

impl<T: Key> DStream<T> {
    /// Each distinct record of each batch, and how often it occurs.
    #[track_caller]
    pub fn count_by_value(&self) -> DStream<(T, u64)> {
        self.stage("count_by_value", |records| {
            records.map(|record| (record, 1)).reduce_by_key(|a, b| a + b)
        })
    }

    /// One copy of each record of each batch.
    #[track_caller]
    pub fn distinct(&self) -> Self {
        self.stage("distinct", |records| {
            records.map(|record| (record, ())).reduce_by_key(|(), ()| ()).map(|(record, ())| record)
        })
    }
}
