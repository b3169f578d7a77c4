//! Aggregation by key: each worker combines as input arrives, and only the results are shuffled.

use std::mem::replace;

use crate::plan::{NodeId, Spec};
use crate::runtime::{Context, Flow, Operator, Port, Router};
use crate::table::Table;
use crate::{DStream, Key, Origin, Storable, codec};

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
    node: NodeId,
    table: Table<K, C>,
    functions: F,
    /// Gives a key's owner.
    route: R,
    is_local: bool,
}

impl<K, V, C, Create, Add, Merge, R> Operator<(K, V)>
    for Combine<K, C, Combiner<Create, Add, Merge>, R>
where
    K: Key,
    C: Storable,
    Create: FnMut(V) -> C + 'static,
    Add: FnMut(C, V) -> C + 'static,
    Merge: FnMut(C, C) -> C + 'static,
    R: Fn(&Router, &K) -> usize + 'static,
{
    type Out = (K, C);

    fn push(
        &mut self,
        cx: &Context,
        _: &Origin,
        chunk: &mut Vec<(K, V)>,
        _: &mut Port<(K, C)>,
    ) -> Flow {
        let (before, Combiner { create, add, .. }) = (self.table.len(), &mut self.functions);
        self.table.fold(&cx.router, chunk, create, add);
        // The newest entry stands for all that are new.
        if let (new @ 1.., Some(newest)) = (self.table.len() - before, self.table.newest()) {
            cx.hold_bytes(new * codec::footprint(newest));
        }
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<(K, C)>) -> Flow {
        if !self.is_local && cx.workers() > 1 {
            let mut outboxes = vec![Vec::new(); cx.workers()];
            let owner = |key: &K| (self.route)(&cx.router, key);
            self.table.extract(cx.index(), owner, |owner, pair| {
                let outbox = &mut outboxes[owner];
                outbox.push(pair);
                match outbox.len() {
                    PARCEL => {
                        cx.send(self.node, owner, replace(outbox, Vec::with_capacity(PARCEL)))
                    }
                    _ => Ok(()),
                }
            })?;
            let mut rest = outboxes.into_iter().enumerate().filter(|(_, pairs)| !pairs.is_empty());
            rest.try_for_each(|(owner, pairs)| cx.send(self.node, owner, pairs))?;
            cx.receive_each(self.node, |mut pairs| {
                self.table.fold(&cx.router, &mut pairs, |first| first, &mut self.functions.merge);
            })?;
        }
        out.give_all(&Origin::new(cx.index() as u64), self.table.drain())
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
        self.combine_by_key(|first| first, f.clone(), f).composed("reduce_by_key", self)
    }
}

impl<K: Key, V: crate::Data> DStream<(K, V)> {
    /// Aggregates each key's values in each batch. A worker's first value for a key goes to
    /// `create` and its others to `add`; `merge` joins the workers' results, in no fixed order.
    #[track_caller]
    pub fn combine_by_key<C: Storable>(
        &self,
        create: impl FnMut(V) -> C + Clone + Send + 'static,
        add: impl FnMut(C, V) -> C + Clone + Send + 'static,
        merge: impl FnMut(C, C) -> C + Clone + Send + 'static,
    ) -> DStream<(K, C)> {
        self.combine_routed(Combiner { create, add, merge }, |router, key| router.owner(key))
            .partitioned(true)
    }

    #[track_caller]
    pub(crate) fn combine_routed<C, Create, Add, Merge>(
        &self,
        functions: Combiner<Create, Add, Merge>,
        route: impl Fn(&Router, &K) -> usize + Copy + Send + 'static,
    ) -> DStream<(K, C)>
    where
        C: Storable,
        Create: FnMut(V) -> C + Clone + Send + 'static,
        Add: FnMut(C, V) -> C + Clone + Send + 'static,
        Merge: FnMut(C, C) -> C + Clone + Send + 'static,
    {
        let is_local = self.partitioned;
        self.unary(Spec::new("combine_by_key"), move |assembly| Combine {
            node: assembly.node,
            table: Table::default(),
            functions: functions.clone(),
            route,
            is_local,
        })
    }
}

impl<T: Key> DStream<T> {
    /// Each distinct record of each batch, and how often it occurs.
    #[track_caller]
    pub fn count_by_value(&self) -> DStream<(T, u64)> {
        self.map(|record| (record, 1)).reduce_by_key(|a, b| a + b).composed("count_by_value", self)
    }

    /// One copy of each record of each batch.
    #[track_caller]
    pub fn distinct(&self) -> Self {
        self.map(|record| (record, ()))
            .reduce_by_key(|(), ()| ())
            .map(|(record, ())| record)
            .composed("distinct", self)
    }
}
