//! Drops records that repeat a key within a span of event time.

use std::time::Duration;

use microbeat_clock::Time;

use super::gate::Limits;
use super::results::EventResults;
use super::stage::{Late, timed_state};
use super::stream::EventStream;
use super::watermark::{HoldBack, Watermarks};
use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::state::{Keyed, List, Timer, Value, key_state};
use crate::worker::{Closing, Operator, Port};

key_state! {
    struct PerKey<V> {
        /// Records up to this time are duplicates.
        covered_until: Value<Time>,
        /// Records that wait for the watermark.
        waiting: List<V>,
        /// The time of the first of those, or else `covered_until`.
        next: Timer,
    }
}

impl<V> PerKey<V> {
    fn is_duplicate(&self, time: Time) -> bool {
        self.covered_until.get().is_some_and(|&until| time <= until)
    }
}

struct Dedup<K, V> {
    bound: Duration,
    watermarks: Watermarks,
    keys: Keyed<K, PerKey<V>>,
}

impl<K: Key, V: Storable> Operator<(K, (Time, V))> for Dedup<K, V> {
    type Out = (Time, (K, V));

    fn push(
        &mut self,
        _: &Origin,
        chunk: &mut Vec<(K, (Time, V))>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        self.keys.update_each(chunk, |_, (time, value), state| {
            if !state.is_duplicate(time) {
                state.waiting.insert(time, value);
                state.next.set(state.waiting.first_time());
            }
            Ok(())
        })
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let watermark = self.watermarks.current();
        let origin = out.closing_origin();
        self.keys.fire(watermark, out.key_order(), |key, state| {
            while let Some((time, value)) = state.waiting.pop_before(watermark) {
                if !state.is_duplicate(time) {
                    state.covered_until.set(Some(time + self.bound));
                    out.give(&origin, (time, (key.clone(), value)))?;
                }
            }
            if !state.is_duplicate(watermark) {
                state.covered_until.set(None);
            }
            state.next.set(state.waiting.first_time().or(state.covered_until.get().copied()));
            Ok(())
        })?;
        out.flush(&origin)?;
        self.watermarks.publish(HoldBack::default());
        Ok(())
    }
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Keeps a key's earliest record, drops those up to `bound` after it, and so on. A record comes
    /// out, with its own time, when the watermark has passed it, so the order of arrival matters only
    /// among equal times. One that is before the watermark is late.
    #[track_caller]
    pub fn dedup_within(&self, bound: Duration) -> EventResults<(K, V), Late<K, V>> {
        let gated = self.gate("dedup_within", Limits::strict);
        let gate = gated.gate.clone();
        let spec =
            timed_state(NodeSpec::gathering(Order::PerKey), format!("duplicates within {bound:?}"));
        let kept = gated.timed_results(gated.by_key().operator(spec, move |assembly| Dedup {
            bound,
            watermarks: gate.watermarks(assembly),
            keys: assembly.state.keyed_for_span(bound),
        }));
        EventResults { results: kept.results.partitioned(true), ..kept }
    }
}
