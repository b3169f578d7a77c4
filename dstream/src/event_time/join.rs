//! Joins records that are close in event time.

use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::results::EventResults;
use super::stage::{LateSide, timed_state};
use super::stream::EventStream;
use super::watermark::{HoldBack, Watermarks};
use crate::batch::Origin;
use crate::data::{Data, Key, Storable};
use crate::error::{BoxError, Flow};
use crate::graph::NodeSpec;
use crate::ops::Side;
use crate::state::{Keyed, List, Timer, key_state};
use crate::worker::{Closing, Operator, Port};

/// How far the other stream's record may be from this stream's in a timed join, both ends included.
/// A `Duration` stands for the same bound on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Within {
    /// It may be this much earlier.
    pub before: Duration,
    /// It may be this much later.
    pub after: Duration,
}

impl Within {
    /// The other record is at the same time or up to `bound` later, as a payment is after its order.
    pub fn after(bound: Duration) -> Self {
        Self { before: Duration::ZERO, after: bound }
    }

    /// The other record is at the same time or up to `bound` earlier.
    pub fn before(bound: Duration) -> Self {
        Self { before: bound, after: Duration::ZERO }
    }
}

impl From<Duration> for Within {
    fn from(bound: Duration) -> Self {
        Self { before: bound, after: bound }
    }
}

/// Which records come out alone if they find no match.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    Neither,
    Left,
    Right,
    Both,
}

impl Keep {
    fn left(self) -> bool {
        matches!(self, Self::Left | Self::Both)
    }

    fn right(self) -> bool {
        matches!(self, Self::Right | Self::Both)
    }

    fn signature(self, Within { before, after }: Within) -> String {
        let kind = match self {
            Self::Neither => "join",
            Self::Left => "left outer join",
            Self::Right => "right outer join",
            Self::Both => "full outer join",
        };
        if before == after {
            format!("{kind} within {after:?}")
        } else {
            format!("{kind} within {before:?} before and {after:?} after")
        }
    }
}

/// A value, and whether it has had a match. That is noted only on a side that is kept.
#[derive(Clone, Serialize, Deserialize)]
struct Held<V>(V, bool);

key_state! {
    struct PerKey<V, W> {
        left: List<Held<V>>,
        right: List<Held<W>>,
        /// The last time at which the oldest of them can still find a match.
        expiry: Timer,
    }
}

struct TimedJoin<K, V, W, F> {
    within: Within,
    keep: Keep,
    /// Makes a result of two values, or of one on a side that is kept.
    pair: F,
    watermarks: Watermarks,
    keys: Keyed<K, PerKey<V, W>>,
}

impl<K: Key, V: Storable, W: Storable, P: Data, F> Operator<(K, (Time, Side<V, W>))>
    for TimedJoin<K, V, W, F>
where
    F: Fn(Option<V>, Option<W>) -> Option<P> + 'static,
{
    type Out = (Time, (K, P));

    fn push(
        &mut self,
        origin: &Origin,
        chunk: &mut Vec<(K, (Time, Side<V, W>))>,
        out: &mut Port<Self::Out>,
    ) -> Flow {
        let Within { before, after } = self.within;
        let keep = self.keep;
        self.keys.update_each(chunk, |key, (time, side), state| {
            let mut has_match = false;
            let mut emit = |time, left: &V, right: &W| -> Result<(), BoxError> {
                has_match = true;
                match (self.pair)(Some(left.clone()), Some(right.clone())) {
                    Some(pair) => out.give(origin, (time, (key.clone(), pair))),
                    None => Ok(()),
                }
            };
            match side {
                Side::Left(left) => {
                    state.right.update_range(
                        time - before..=time + after,
                        |_, Held(right, is_matched)| {
                            emit(time, &left, right)?;
                            Ok::<_, BoxError>(keep.right() && !std::mem::replace(is_matched, true))
                        },
                    )?;
                    state.left.insert(time, Held(left, has_match));
                    state.expiry.set_no_later_than(time + after);
                }
                Side::Right(right) => {
                    state.left.update_range(
                        time - after..=time + before,
                        |time, Held(left, is_matched)| {
                            emit(time, left, &right)?;
                            Ok::<_, BoxError>(keep.left() && !std::mem::replace(is_matched, true))
                        },
                    )?;
                    state.right.insert(time, Held(right, has_match));
                    state.expiry.set_no_later_than(time + before);
                }
            }
            Ok(())
        })?;
        out.flush(origin)
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let Within { before, after } = self.within;
        let watermark = self.watermarks.current();
        // With a bound of for ever, only the end of input lets a record go.
        let expired_before =
            |bound| if watermark == Time::MAX { watermark } else { watermark - bound };
        let origin = out.closing_origin();
        self.keys.fire(watermark, out.key_order(), |key, PerKey { left, right, expiry }| {
            let mut emit = |time, left, right| match (self.pair)(left, right) {
                Some(pair) => out.give(&origin, (time, (key.clone(), pair))),
                None => Ok(()),
            };
            while let Some((time, Held(value, is_matched))) = left.pop_before(expired_before(after))
            {
                if !is_matched {
                    emit(time, Some(value), None)?;
                }
            }
            while let Some((time, Held(value, is_matched))) =
                right.pop_before(expired_before(before))
            {
                if !is_matched {
                    emit(time, None, Some(value))?;
                }
            }
            let left_expiry = left.first_time().map(|time| time + after);
            let right_expiry = right.first_time().map(|time| time + before);
            expiry.set(left_expiry.into_iter().chain(right_expiry).min());
            Ok(())
        })?;
        out.flush(&origin)?;
        self.watermarks.publish(HoldBack {
            results: if self.keep.right() { after.max(before) } else { after },
            records: after.max(before),
            needs_input: self.keep == Keep::Neither,
        });
        Ok(())
    }
}

type Joined<K, V, W, P> = EventResults<(K, P), LateSide<K, V, W>>;

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Each pair of values with the same key whose event times are [`Within`] a bound of each other,
    /// as soon as both have arrived. A record is late if it is before the two streams' common watermark.
    ///
    /// As [`events`](EventResults::events), a pair has the time of this stream's record.
    #[track_caller]
    pub fn join_within<W: Storable>(
        &self,
        other: &EventStream<(K, W)>,
        bound: impl Into<Within>,
    ) -> Joined<K, V, W, (V, W)> {
        self.timed_join("join_within", other, bound.into(), Keep::Neither, Option::zip)
    }

    /// Like [`join_within`](Self::join_within). A record of this stream that has no match comes out
    /// alone, once the watermark shows that none can come.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// // The order, the second, and whether it is the payment.
    /// let input = vec![vec![(1, 0, false), (2, 5, false), (1, 9, true)], vec![(3, 20, false)]];
    /// let output = run(input, |all| {
    ///     let all = all.event_time(|&(_, second, _)| Time::from_millis(second * 1000), secs(0));
    ///     let side = |paid| all.filter(move |event| event.2 == paid).map(|event| (event.0, ()));
    ///     let orders = side(false).left_outer_join_within(&side(true), Within::after(secs(10)));
    ///     orders.map(|(order, ((), payment))| (order, payment.is_some()))
    /// });
    /// assert_eq!(output, [[(1, true)], [(2, false)]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn left_outer_join_within<W: Storable>(
        &self,
        other: &EventStream<(K, W)>,
        bound: impl Into<Within>,
    ) -> Joined<K, V, W, (V, Option<W>)> {
        let pair = |left: Option<V>, right| Some((left?, right));
        self.timed_join("left_outer_join_within", other, bound.into(), Keep::Left, pair)
    }

    /// Like [`left_outer_join_within`](Self::left_outer_join_within), for the other stream's records.
    /// One that comes out alone has its own time.
    #[track_caller]
    pub fn right_outer_join_within<W: Storable>(
        &self,
        other: &EventStream<(K, W)>,
        bound: impl Into<Within>,
    ) -> Joined<K, V, W, (Option<V>, W)> {
        let pair = |left, right: Option<W>| Some((left, right?));
        self.timed_join("right_outer_join_within", other, bound.into(), Keep::Right, pair)
    }

    /// Like [`left_outer_join_within`](Self::left_outer_join_within), for the records of both streams.
    #[track_caller]
    pub fn full_outer_join_within<W: Storable>(
        &self,
        other: &EventStream<(K, W)>,
        bound: impl Into<Within>,
    ) -> Joined<K, V, W, (Option<V>, Option<W>)> {
        let pair = |left, right| Some((left, right));
        self.timed_join("full_outer_join_within", other, bound.into(), Keep::Both, pair)
    }

    #[track_caller]
    fn timed_join<W: Storable, P: Data>(
        &self,
        kind: &'static str,
        other: &EventStream<(K, W)>,
        within: Within,
        keep: Keep,
        pair: impl Fn(Option<V>, Option<W>) -> Option<P> + Copy + Send + 'static,
    ) -> Joined<K, V, W, P> {
        let gated = self.gate_beside(kind, other);
        let gate = gated.gate.clone();
        let spec = timed_state(NodeSpec::keyed(), keep.signature(within));
        gated.joined(gated.by_key().operator(spec, move |assembly| TimedJoin {
            within,
            keep,
            pair,
            watermarks: gate.watermarks(assembly),
            keys: assembly.state.keyed_for_span(within.before.max(within.after)),
        }))
    }
}
