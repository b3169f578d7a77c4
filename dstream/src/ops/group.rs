//! Grouping within a batch, behind a shuffle that keeps the order of the input.

use super::side::Side;
use crate::batch::Origin;
use crate::data::{Data, Key, Storable, Table};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::stream::DStream;
use crate::worker::{Closing, Operator, Port};

struct Group<K, G, F> {
    groups: Table<K, G>,
    add: F,
}

impl<K: Key, V, G: Data + Default, F: Fn(V, &mut G) + 'static> Operator<(K, V)> for Group<K, G, F> {
    type Out = (K, G);

    fn push(&mut self, _: &Origin, chunk: &mut Vec<(K, V)>, _: &mut Port<(K, G)>) -> Flow {
        self.groups.gather(chunk, &self.add);
        Ok(())
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<(K, G)>) -> Flow {
        out.give_by_key(self.groups.drain(), |(key, _)| key)
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// Each key of each batch with its values, in input order.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 3), ('b', 2), ('a', 1)]], |pairs| pairs.group_by_key());
    /// assert_eq!(output, [[('a', vec![3, 1]), ('b', vec![2])]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn group_by_key(&self) -> DStream<(K, Vec<V>)> {
        self.stage("group_by_key", |pairs| {
            pairs.group(|value, values: &mut Vec<V>| values.push(value))
        })
    }

    /// Each key that is in either stream's batch, with its values in this one and in the other.
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "it is Spark's type")]
    pub fn cogroup<W: Storable>(&self, other: &DStream<(K, W)>) -> DStream<(K, (Vec<V>, Vec<W>))> {
        self.stage("cogroup", |left| {
            // Each side has its own shuffle, or needs none, and is held without the tag for its side.
            let right = left.bring_in(other).by_key();
            left.by_key().beside(&right).partitioned(true).group(Side::add_to)
        })
    }

    fn group<G: Data + Default>(
        &self,
        add: impl Fn(V, &mut G) + Copy + Send + 'static,
    ) -> DStream<(K, G)> {
        let groups = self.by_key().operator(NodeSpec::gathering(Order::PerKey), move |assembly| {
            Group { groups: Table::new(assembly.services.hasher()), add }
        });
        groups.partitioned(true)
    }
}
