use std::time::Duration;

use microbeat_clock::Time;

use super::gate::Watermark;
use super::timeline::{Timeline, grain, insert};
use super::{EventResults, EventStream};
use crate::ops::{Keyed, Side};
use crate::plan::Spec;
use crate::runtime::{Context, Flow, Operator, Port, Restore};
use crate::{Changes, Key, Origin, Storable};

fn near<V>(timeline: &Timeline<V>, time: Time, bound: Duration) -> impl Iterator<Item = &V> {
    let first = timeline.partition_point(|(other, _)| *other < time - bound);
    timeline
        .range(first..)
        .take_while(move |(other, _)| *other <= time + bound)
        .map(|(_, value)| value)
}

/// Forgets what is before `limit`, and returns the earliest time that is left.
fn forget<V>(timeline: &mut Timeline<V>, limit: Time) -> Option<Time> {
    timeline.drain(..timeline.partition_point(|(time, _)| *time < limit));
    timeline.front().map(|(time, _)| *time)
}

/// A key is stamped with its earliest time on either side.
struct JoinWithin<K, V, W> {
    bound: Duration,
    watermark: Watermark,
    state: Keyed<K, (Timeline<V>, Timeline<W>)>,
}

impl<K: Key, V: Storable, W: Storable> Operator<(K, (Time, Side<V, W>))> for JoinWithin<K, V, W> {
    type Out = (K, (V, W));

    fn push(
        &mut self,
        _: &Context,
        origin: &Origin,
        chunk: &mut Vec<(K, (Time, Side<V, W>))>,
        out: &mut Port<Self::Out>,
    ) -> Flow {
        for (key, (time, side)) in chunk.drain(..) {
            self.state.update(key, |key, cell| -> Flow {
                let (lefts, rights) = cell.value.get_or_insert_default();
                let mut give = |left: &V, right: &W| {
                    out.give(origin, (key.clone(), (left.clone(), right.clone())))
                };
                cell.stamp = cell.stamp.min(time);
                match side {
                    Side::Left(left) => {
                        near(rights, time, self.bound).try_for_each(|right| give(&left, right))?;
                        insert(lefts, time, left);
                    }
                    Side::Right(right) => {
                        near(lefts, time, self.bound).try_for_each(|left| give(left, &right))?;
                        insert(rights, time, right);
                    }
                }
                Ok(())
            })?;
        }
        out.flush(origin)
    }

    fn close(&mut self, cx: &Context, _: &mut Port<Self::Out>) -> Flow {
        let limit = self.watermark.get(cx) - self.bound;
        self.state.expire(limit, |_, cell| {
            let (lefts, rights) = cell.value.get_or_insert_default();
            match forget(lefts, limit).into_iter().chain(forget(rights, limit)).min() {
                Some(earliest) => cell.stamp = earliest,
                None => cell.value = None,
            }
            Ok(())
        })
    }

    fn restore(&mut self, cx: &Context, from: Restore<'_>) -> Flow {
        self.state.restore(cx, from)
    }

    fn save(&mut self, _: &Context, changes: &mut Changes) -> Flow {
        self.state.save(changes)
    }

    fn state_size(&self) -> usize {
        self.state.len()
    }
}

type Joined<K, V, W> = EventResults<(K, (V, W)), (Time, (K, (Option<V>, Option<W>)))>;

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Each pair of values with the same key whose event times are at most `bound` apart, as soon
    /// as both have arrived. A record is late if it is before the two streams' common watermark.
    #[track_caller]
    pub fn join_within<W: Storable>(
        &self,
        other: &EventStream<(K, W)>,
        bound: Duration,
    ) -> Joined<K, V, W> {
        let both = self
            .map(|(key, left)| (key, Side::Left(left)))
            .union(&other.map(|(key, right)| (key, Side::Right(right))));
        let (kind, gated) = ("join_within", both.gate(|watermark| watermark));
        let (spec, watermark) =
            (Spec::new(kind).stored(format!("join within {bound:?}")), gated.watermark);
        let results = gated.by_key().unary(spec, move |assembly| JoinWithin {
            bound,
            watermark,
            state: Keyed::new(assembly.cx, grain(bound)),
        });
        let late = gated.late.map(|(time, (key, side))| match side {
            Side::Left(left) => (time, (key, (Some(left), None))),
            Side::Right(right) => (time, (key, (None, Some(right)))),
        });
        EventResults { results: results.composed(kind, &self.timed).partitioned(true), late }
    }
}
