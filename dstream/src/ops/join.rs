//! Grouping and joining within a batch, behind a shuffle that keeps the order of the input.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::plan::Spec;
use crate::runtime::{Context, Flow, Operator, Port};
use crate::table::Table;
use crate::{BoxError, DStream, Data, Key, Origin, Storable};

/// A record of one of two streams that go on as one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Side<L, R> {
    #[serde(rename = "l")]
    Left(L),
    #[serde(rename = "r")]
    Right(R),
}

impl<L, R> Side<L, R> {
    pub(super) fn add_to(self, sides: &mut (Vec<L>, Vec<R>)) {
        match self {
            Self::Left(left) => sides.0.push(left),
            Self::Right(right) => sides.1.push(right),
        }
    }
}

struct Group<K, G, F> {
    groups: Table<K, G>,
    add: F,
}

impl<K: Key, V, G: Data + Default, F: Fn(V, &mut G) + 'static> Operator<(K, V)> for Group<K, G, F> {
    type Out = (K, G);

    fn push(
        &mut self,
        cx: &Context,
        _: &Origin,
        chunk: &mut Vec<(K, V)>,
        _: &mut Port<(K, G)>,
    ) -> Flow {
        self.groups.gather(&cx.router, chunk, &self.add);
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<(K, G)>) -> Flow {
        out.give_all(&Origin::new(cx.index() as u64), self.groups.drain())
    }
}

/// A hash join. All of the right side arrives first, so the left side only passes through.
struct Join<K, W, F> {
    /// Each key's values, and whether any was matched.
    right: Table<K, (SmallVec<[W; 1]>, bool)>,
    pair: F,
}

impl<K: Key, V: Data, W: Data, P: Data, F> Operator<(K, Side<V, W>)> for Join<K, W, F>
where
    F: Fn(Option<V>, Option<W>) -> Option<P> + 'static,
{
    type Out = (K, P);

    fn push(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<(K, Side<V, W>)>,
        out: &mut Port<(K, P)>,
    ) -> Flow {
        self.right.visit::<_, BoxError>(
            &cx.router,
            chunk,
            #[inline(always)]
            |entry, key, side| {
                let found = entry.and_then(Option::as_mut).map(|(_, found)| found);
                match (side, found) {
                    (Side::Right(right), None) => return Ok(Some((key, ([right].into(), false)))),
                    (Side::Right(right), Some((values, _))) => values.push(right),
                    (Side::Left(left), found) => {
                        let matches = found.and_then(|(values, matched)| {
                            *matched = true;
                            values.split_last()
                        });
                        for right in matches.map_or(&[][..], |(_, others)| others) {
                            if let Some(pair) = (self.pair)(Some(left.clone()), Some(right.clone()))
                            {
                                out.give(origin, (key.clone(), pair))?;
                            }
                        }
                        if let Some(pair) =
                            (self.pair)(Some(left), matches.map(|(last, _)| last.clone()))
                        {
                            out.give(origin, (key, pair))?;
                        }
                    }
                }
                Ok(None)
            },
        )?;
        out.flush(origin)
    }

    fn close(&mut self, _: &Context, out: &mut Port<(K, P)>) -> Flow {
        let pair = &self.pair;
        let unmatched =
            self.right.drain().filter(|(_, (_, matched))| !matched).map(|(key, (values, _))| {
                values
                    .into_iter()
                    .filter_map(move |right| Some((key.clone(), pair(None, Some(right))?)))
            });
        out.give_nested(&Origin::new(u64::MAX), unmatched)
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
        self.group(|value, values: &mut Vec<V>| values.push(value)).composed("group_by_key", self)
    }

    /// Each key that is in either stream's batch, with its values in this one and in the other.
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "it is Spark's type")]
    pub fn cogroup<W: Storable>(&self, other: &DStream<(K, W)>) -> DStream<(K, (Vec<V>, Vec<W>))> {
        // Each side has its own shuffle, or needs none, and is held without the tag for its side.
        let both = self.by_key().beside(&other.by_key()).partitioned(true);
        both.group(Side::add_to).composed("cogroup", self)
    }

    /// Each pair of values with the same key in the two streams' batches. A table is built of
    /// `other`, so let that be the smaller.
    #[track_caller]
    pub fn join<W: Storable>(&self, other: &DStream<(K, W)>) -> DStream<(K, (V, W))> {
        self.join_as("join", other, Option::zip)
    }

    /// Like [`join`](Self::join), and keeps this stream's values that have no match.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 1), ('b', 2)]], |pairs| {
    ///     pairs.left_outer_join(&pairs.filter(|(_, n)| *n > 1))
    /// });
    /// assert_eq!(output, [[('a', (1, None)), ('b', (2, Some(2)))]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn left_outer_join<W: Storable>(
        &self,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, (V, Option<W>))> {
        self.join_as("left_outer_join", other, |left, right| Some((left?, right)))
    }

    /// Like [`join`](Self::join), and keeps the other stream's values that have no match.
    #[track_caller]
    pub fn right_outer_join<W: Storable>(
        &self,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, (Option<V>, W))> {
        self.join_as("right_outer_join", other, |left, right| Some((left, right?)))
    }

    /// Like [`join`](Self::join), and keeps either stream's values that have no match.
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "it is Spark's type")]
    pub fn full_outer_join<W: Storable>(
        &self,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, (Option<V>, Option<W>))> {
        self.join_as("full_outer_join", other, |left, right| Some((left, right)))
    }

    /// Both streams as one, `other` first.
    #[track_caller]
    fn beside<W: Storable>(&self, other: &DStream<(K, W)>) -> DStream<(K, Side<V, W>)> {
        let left = self.map_values(Side::Left);
        if !self.graph.is(&other.graph) {
            self.graph.refuse("join", "its streams belong to different contexts");
            return left;
        }
        other.map_values(Side::Right).union(&left)
    }

    #[track_caller]
    fn group<G: Data + Default>(
        &self,
        add: impl Fn(V, &mut G) + Copy + Send + 'static,
    ) -> DStream<(K, G)> {
        self.by_key()
            .unary(Spec::new("group"), move |_| Group { groups: Table::default(), add })
            .partitioned(true)
    }

    /// `pair` gives `None` for a value without a match that the join leaves out.
    #[track_caller]
    fn join_as<W: Storable, P: Data>(
        &self,
        kind: &'static str,
        other: &DStream<(K, W)>,
        pair: impl Fn(Option<V>, Option<W>) -> Option<P> + Copy + Send + 'static,
    ) -> DStream<(K, P)> {
        let join =
            move |_: &mut crate::runtime::Assembly<'_>| Join { right: Table::default(), pair };
        self.beside(other)
            .by_key()
            .unary(Spec::new(kind), join)
            .composed(kind, self)
            .partitioned(true)
    }
}
