use std::time::Duration;

use microbeat_clock::Time;

use super::gate::Watermark;
use super::timeline::{Timeline, grain, insert};
use super::{EventResults, EventStream};
use crate::ops::Keyed;
use crate::plan::Spec;
use crate::runtime::{Context, Flow, Operator, Port, Restore};
use crate::{Changes, Key, Origin, Storable};

/// A key's state is the time up to which its records are duplicates, and the records that wait for
/// the watermark. It is stamped with the first of those, or else with that time.
struct Dedup<K, V> {
    bound: Duration,
    watermark: Watermark,
    state: Keyed<K, (Option<Time>, Timeline<V>)>,
}

impl<K: Key, V: Storable> Operator<(K, (Time, V))> for Dedup<K, V> {
    type Out = (K, V);

    fn push(
        &mut self,
        _: &Context,
        _: &Origin,
        chunk: &mut Vec<(K, (Time, V))>,
        _: &mut Port<(K, V)>,
    ) -> Flow {
        for (key, (time, value)) in chunk.drain(..) {
            self.state.update(key, |_, cell| {
                let (covered, waiting) = cell.value.get_or_insert_default();
                if Some(time) > *covered {
                    insert(waiting, time, value);
                    cell.stamp = waiting[0].0;
                }
            });
        }
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<(K, V)>) -> Flow {
        let (watermark, origin) = (self.watermark.get(cx), Origin::new(cx.index() as u64));
        self.state.expire(watermark, |key, cell| {
            let (covered, waiting) = cell.value.get_or_insert_default();
            while let Some((time, value)) = waiting.pop_front_if(|(time, _)| *time < watermark) {
                if Some(time) > *covered {
                    *covered = Some(time + self.bound);
                    out.give(&origin, (key.clone(), value))?;
                }
            }
            match waiting
                .front()
                .map(|(time, _)| *time)
                .or(covered.filter(|&until| until >= watermark))
            {
                Some(next) => cell.stamp = next,
                None => cell.value = None,
            }
            Ok(())
        })?;
        out.flush(&origin)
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

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Keeps a key's earliest record, drops those up to `bound` after it, and so on. A record comes
    /// out when the watermark has passed it, so the order of arrival matters only among equal
    /// times. One that is before the watermark is late.
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "the results, and the late records")]
    pub fn dedup_within(&self, bound: Duration) -> EventResults<(K, V), (Time, (K, V))> {
        let (kind, gated) = ("dedup_within", self.gate(|watermark| watermark));
        let (spec, watermark) =
            (Spec::new(kind).stored(format!("duplicates within {bound:?}")), gated.watermark);
        let results = gated.by_key().unary(spec, move |assembly| Dedup {
            bound,
            watermark,
            state: Keyed::new(assembly.cx, grain(bound)),
        });
        EventResults {
            results: results.composed(kind, &self.timed).partitioned(true),
            late: gated.late,
        }
    }
}
