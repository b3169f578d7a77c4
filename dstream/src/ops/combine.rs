//! Aggregation by key: each worker combines as input arrives, and only the results are shuffled.

use hashbrown::HashTable;

use crate::plan::{NodeId, Spec};
use crate::runtime::{Context, Flow, Operator, Port, Router};
use crate::{DStream, Key, Origin, Storable};

/// The three functions of Spark's `combineByKey`.
#[derive(Clone)]
pub(crate) struct Combiner<Create, Add, Merge> {
    pub(crate) create: Create,
    pub(crate) add: Add,
    pub(crate) merge: Merge,
}

/// A table shrinks after it was mostly empty for this many batches.
const SHRINK_AFTER: u8 = 8;

struct Table<K, C> {
    /// The value is `None` only while a closure has it.
    entries: HashTable<(K, Option<C>)>,
    mostly_empty_for: u8,
}

impl<K: Key, C> Table<K, C> {
    #[inline(always)]
    fn fold<V>(
        &mut self,
        router: &Router,
        hash: u64,
        (key, value): (K, V),
        create: impl FnOnce(V) -> C,
        add: impl FnOnce(C, V) -> C,
    ) {
        match self.entries.find_mut(hash, |(other, _)| *other == key) {
            Some((_, slot)) => *slot = slot.take().map(|so_far| add(so_far, value)),
            None => self.insert(router, hash, key, create(value)),
        }
    }

    #[inline(never)]
    fn insert(&mut self, router: &Router, hash: u64, key: K, value: C) {
        self.entries.insert_unique(hash, (key, Some(value)), |(key, _)| router.hash(key));
    }

    fn drain(&mut self) -> impl Iterator<Item = (K, C)> {
        let mostly_empty = self.entries.len() < self.entries.capacity() / 16;
        self.mostly_empty_for = if mostly_empty { self.mostly_empty_for + 1 } else { 0 };
        self.entries.drain().map(|(key, value)| (key, value.expect("no closure has the value")))
    }

    fn trim(&mut self) {
        if self.mostly_empty_for >= SHRINK_AFTER {
            *self = Self::default();
        }
    }
}

impl<K, C> Default for Table<K, C> {
    fn default() -> Self {
        Self { entries: HashTable::new(), mostly_empty_for: 0 }
    }
}

struct Combine<K, C, F, R> {
    node: NodeId,
    /// One for each owner, so that nothing is sorted after the seal.
    tables: Vec<Table<K, C>>,
    functions: F,
    /// Gives the hash that chooses a key's owner, from the key and its own hash.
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
    R: Fn(&Router, &K, u64) -> u64 + 'static,
{
    type Out = (K, C);

    fn push(
        &mut self,
        cx: &Context,
        _: &Origin,
        chunk: &mut Vec<(K, V)>,
        _: &mut Port<(K, C)>,
    ) -> Flow {
        let keys =
            |tables: &[Table<K, C>]| tables.iter().map(|table| table.entries.len()).sum::<usize>();
        let (router, tables) = (cx.router.clone(), self.tables.as_mut_slice());
        let before = keys(tables);
        let Combiner { create, add, .. } = &mut self.functions;
        for pair in chunk.drain(..) {
            let hash = router.hash(&pair.0);
            let table = &mut tables[router.owner_of_hash((self.route)(&router, &pair.0, hash))];
            table.fold(&router, hash, pair, &mut *create, &mut *add);
        }
        cx.hold_bytes((keys(tables) - before) * size_of::<(K, C)>());
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<(K, C)>) -> Flow {
        let (router, me) = (cx.router.clone(), cx.index());
        if !self.is_local {
            for (owner, table) in
                self.tables.iter_mut().enumerate().filter(|(owner, _)| *owner != me)
            {
                let pairs: Vec<_> = table.drain().collect();
                if !pairs.is_empty() {
                    cx.send(self.node, owner, pairs)?;
                }
            }
            let own = &mut self.tables[me];
            for pairs in cx.receive::<Vec<(K, C)>>(self.node)? {
                // They come in table order, which would pile up in a table that grew on the way.
                own.entries.reserve(pairs.len(), |(key, _)| router.hash(key));
                for pair in pairs {
                    own.fold(
                        &router,
                        router.hash(&pair.0),
                        pair,
                        |first| first,
                        &mut self.functions.merge,
                    );
                }
            }
        }
        out.give_all(&Origin::new(me as u64), self.tables[me].drain())?;
        self.tables.iter_mut().for_each(Table::trim);
        Ok(())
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
        self.combine_routed(Combiner { create, add, merge }, |_, _, hash| hash).partitioned(true)
    }

    #[track_caller]
    pub(crate) fn combine_routed<C, Create, Add, Merge>(
        &self,
        functions: Combiner<Create, Add, Merge>,
        route: impl Fn(&Router, &K, u64) -> u64 + Copy + Send + 'static,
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
            tables: (0..assembly.cx.workers()).map(|_| Table::default()).collect(),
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
