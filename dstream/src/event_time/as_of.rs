//! Joins each record with the latest value as of its time.

use std::time::Duration;

use microbeat_clock::Time;

use super::results::EventResults;
use super::stage::{LateSide, timed_state};
use super::stream::EventStream;
use super::watermark::{HoldBack, Watermarks};
use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::ops::Side;
use crate::state::{Keyed, List, Timer, key_state};
use crate::worker::{Closing, Operator, Port};

key_state! {
    struct PerKey<V, W> {
        /// Records that wait for the watermark.
        waiting: List<V>,
        /// The last version before the watermark, and all after it.
        versions: List<W>,
        /// The time of the first waiting record, or of the version that replaces the first.
        next: Timer,
    }
}

impl<V, W> PerKey<V, W> {
    fn set_timer(&mut self) {
        self.next
            .set(self.waiting.first_time().into_iter().chain(self.versions.second_time()).min());
    }
}

struct JoinAsOf<K, V, W> {
    watermarks: Watermarks,
    keys: Keyed<K, PerKey<V, W>>,
}

impl<K: Key, V: Storable, W: Storable> Operator<(K, (Time, Side<V, W>))> for JoinAsOf<K, V, W> {
    type Out = (Time, (K, (V, Option<W>)));

    fn push(
        &mut self,
        _: &Origin,
        chunk: &mut Vec<(K, (Time, Side<V, W>))>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        self.keys.update_each(chunk, |_, (time, side), state| {
            match side {
                Side::Left(record) => state.waiting.insert(time, record),
                Side::Right(version) => state.versions.insert(time, version),
            }
            state.set_timer();
            Ok(())
        })
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let watermark = self.watermarks.current();
        let origin = out.closing_origin();
        self.keys.fire(watermark, out.key_order(), |key, state| {
            while let Some((time, record)) = state.waiting.pop_before(watermark) {
                let version = state.versions.last_through(time).cloned();
                out.give(&origin, (time, (key.clone(), (record, version))))?;
            }
            while state.versions.second_time().is_some_and(|replaced_at| replaced_at < watermark) {
                state.versions.pop_before(watermark);
            }
            state.set_timer();
            Ok(())
        })?;
        out.flush(&origin)?;
        self.watermarks.publish(HoldBack::default());
        Ok(())
    }
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Each record with the latest value that `versions` has for its key as of the record's time,
    /// such as the price or the exchange rate that held then. A version of that very time counts.
    ///
    /// A record comes out, with its own time, once the watermark of both streams has passed it. Each
    /// key keeps only its last version before the watermark, and any after it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// // The second, and the new price unless it is a sale.
    /// let input = vec![vec![(1, Some(30)), (5, None), (7, Some(35)), (4, Some(32)), (20, None)]];
    /// let output = run(input, |all| {
    ///     let all = all.event_time(|&(second, _)| Time::from_millis(second * 1000), secs(5));
    ///     let prices = all.filter_map(|(_, price)| Some(('a', price?)));
    ///     let sales = all.filter(|(_, price)| price.is_none()).map(|(second, _)| ('a', second));
    ///     sales.join_as_of(&prices).map(|(_, sale)| sale)
    /// });
    /// assert_eq!(output, [[(5, Some(32))]]);
    /// # }
    /// ```
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "the results, and the late records")]
    pub fn join_as_of<W: Storable>(
        &self,
        versions: &EventStream<(K, W)>,
    ) -> EventResults<(K, (V, Option<W>)), LateSide<K, V, W>> {
        let gated = self.gate_beside("join_as_of", versions);
        let gate = gated.gate.clone();
        let spec = timed_state(NodeSpec::gathering(Order::PerKey), "join_as_of");
        gated.joined(gated.by_key().operator(spec, move |assembly| JoinAsOf {
            watermarks: gate.watermarks(assembly),
            keys: assembly.state.keyed_for_span(Duration::from_secs(1)),
        }))
    }
}
