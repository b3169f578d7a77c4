//! Joins records that are close in event time.

use std::time::Duration;

use microbeat_clock::Time;

use super::gate::Watermark;
use super::results::EventResults;
use super::stream::EventStream;
use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::exchange::KeyOrder;
use crate::graph::NodeSpec;
use crate::ops::Side;
use crate::state::{Keyed, List, Timer, key_state};
use crate::worker::{Closing, Operator, Port, Signal};

key_state! {
    struct PerKey<V, W> {
        left: List<V>,
        right: List<W>,
        /// The earliest time on either side.
        earliest: Timer,
    }
}

struct JoinWithin<K, V, W> {
    bound: Duration,
    watermark: Signal<Watermark>,
    keys: Keyed<K, PerKey<V, W>>,
}

impl<K: Key, V: Storable, W: Storable> Operator<(K, (Time, Side<V, W>))> for JoinWithin<K, V, W> {
    type Out = (K, (V, W));

    fn push(
        &mut self,
        origin: &Origin,
        chunk: &mut Vec<(K, (Time, Side<V, W>))>,
        out: &mut Port<Self::Out>,
    ) -> Flow {
        self.keys.update_each(chunk, |key, (time, side), state| {
            let near = time - self.bound..=time + self.bound;
            state.earliest.set_by(time);
            match side {
                Side::Left(left) => {
                    for (_, right) in state.right.range(near) {
                        out.give(origin, (key.clone(), (left.clone(), right.clone())))?;
                    }
                    state.left.insert(time, left);
                }
                Side::Right(right) => {
                    for (_, left) in state.left.range(near) {
                        out.give(origin, (key.clone(), (left.clone(), right.clone())))?;
                    }
                    state.right.insert(time, right);
                }
            }
            Ok(())
        })?;
        out.flush(origin)
    }

    fn close(&mut self, _: &Closing<'_>, _: &mut Port<Self::Out>) -> Flow {
        let limit = self.watermark.get().current - self.bound;
        self.keys.fire(limit, KeyOrder::Any, |_, PerKey { left, right, earliest }| {
            left.trim_before(limit);
            right.trim_before(limit);
            earliest.set(left.first_time().into_iter().chain(right.first_time()).min());
            Ok(())
        })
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
        let mut late = None;
        let results = self.timed.stage("join_within", |timed| {
            let left = self.with(timed.clone()).map(|(key, left)| (key, Side::Left(left)));
            let right = other
                .with(timed.bring_in(&other.timed))
                .map(|(key, right)| (key, Side::Right(right)));
            let joined = left.union(&right).gated_stage(
                "join_within",
                |watermark| watermark,
                |timely| {
                    let spec = NodeSpec::keyed().with_state(format!("join within {bound:?}"));
                    let gate = timely.gate;
                    timely.by_key().operator(spec, move |assembly| JoinWithin {
                        bound,
                        watermark: gate.watermark(assembly),
                        keys: assembly.state.keyed_for_span(bound),
                    })
                },
            );
            late = Some(joined.late);
            joined.results.partitioned(true)
        });
        let late = late.expect("the stage was built").map(|(time, (key, side))| match side {
            Side::Left(left) => (time, (key, (Some(left), None))),
            Side::Right(right) => (time, (key, (None, Some(right)))),
        });
        EventResults { results, late }
    }
}
