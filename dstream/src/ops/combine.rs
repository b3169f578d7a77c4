//! Aggregation by key: each worker combines as input arrives, and only the results are shuffled.

use super::table::Table;
use crate::plan::{NodeId, Spec};
use crate::runtime::{Context, Flow, Operator, Port, Router};
use crate::{DStream, Key, Origin, Storable, codec};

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
            let share = |owner| {
                if owner == cx.index() { 0 } else { self.table.len() / cx.workers() * 9 / 8 }
            };
            let mut outboxes: Vec<_> =
                (0..cx.workers()).map(share).map(Vec::with_capacity).collect();
            self.table.extract(&mut outboxes, cx.index(), |key| (self.route)(&cx.router, key));
            for (owner, pairs) in
                outboxes.into_iter().enumerate().filter(|(_, pairs)| !pairs.is_empty())
            {
                cx.send(self.node, owner, pairs)?;
            }
            for mut pairs in cx.receive(self.node)? {
                self.table.fold(&cx.router, &mut pairs, |first| first, &mut self.functions.merge);
            }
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
