//! Joins within a batch.

use smallvec::{SmallVec, smallvec};

use super::side::Side;
use crate::batch::Origin;
use crate::data::{Data, Key, Storable, Table};
use crate::error::{BoxError, Flow};
use crate::graph::NodeSpec;
use crate::stream::DStream;
use crate::worker::{Closing, Operator, Port};

/// A hash join. All of the right side arrives first, so the left side only passes through.
struct Join<K, W, F> {
    right: Table<K, RightValues<W>>,
    /// Makes a result of two values, or gives `None` for a lone value that the join leaves out.
    pair: F,
}

struct RightValues<W> {
    values: SmallVec<[W; 1]>,
    was_matched: bool,
}

impl<K: Key, V: Data, W: Data, P: Data, F> Operator<(K, Side<V, W>)> for Join<K, W, F>
where
    F: Fn(Option<V>, Option<W>) -> Option<P> + 'static,
{
    type Out = (K, P);

    fn push(
        &mut self,
        origin: &Origin,
        chunk: &mut Vec<(K, Side<V, W>)>,
        out: &mut Port<(K, P)>,
    ) -> Flow {
        self.right.visit::<_, BoxError>(
            chunk,
            #[inline(always)]
            |entry, key, side| {
                let found = entry.and_then(Option::as_mut).map(|(_, found)| found);
                match (side, found) {
                    (Side::Right(right), None) => {
                        let first = RightValues { values: smallvec![right], was_matched: false };
                        return Ok(Some((key, first)));
                    }
                    (Side::Right(right), Some(found)) => found.values.push(right),
                    (Side::Left(left), None) => {
                        if let Some(pair) = (self.pair)(Some(left), None) {
                            out.give(origin, (key, pair))?;
                        }
                    }
                    (Side::Left(left), Some(found)) => {
                        found.was_matched = true;
                        // The last match takes the key and the value, so that most need no clone.
                        let (last, others) = found.values.split_last().expect("a key has a value");
                        for right in others {
                            if let Some(pair) = (self.pair)(Some(left.clone()), Some(right.clone()))
                            {
                                out.give(origin, (key.clone(), pair))?;
                            }
                        }
                        if let Some(pair) = (self.pair)(Some(left), Some(last.clone())) {
                            out.give(origin, (key, pair))?;
                        }
                    }
                }
                Ok(None)
            },
        )?;
        out.flush(origin)
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<(K, P)>) -> Flow {
        let pair = &self.pair;
        let unmatched = self.right.drain().filter(|(_, right)| !right.was_matched);
        let results = unmatched.flat_map(|(key, right)| {
            let values = right.values.into_iter();
            values.filter_map(move |value| Some((key.clone(), pair(None, Some(value))?)))
        });
        out.give_by_key(results, |(key, _)| key)
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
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

    #[track_caller]
    fn join_as<W: Storable, P: Data>(
        &self,
        kind: &'static str,
        other: &DStream<(K, W)>,
        pair: impl Fn(Option<V>, Option<W>) -> Option<P> + Copy + Send + 'static,
    ) -> DStream<(K, P)> {
        self.stage(kind, |left| {
            let both = left.beside(&left.bring_in(other)).by_key();
            let joined = both.operator(NodeSpec::passing(), move |assembly| Join {
                right: Table::new(assembly.services.hasher()),
                pair,
            });
            joined.partitioned(true)
        })
    }
}
