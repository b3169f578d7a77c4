//! Windows that last as long as a key stays active.

use std::time::Duration;

use microbeat_clock::Time;
use smallvec::SmallVec;

use super::gate::Watermark;
use super::results::EventResults;
use super::span::Span;
use super::stream::EventStream;
use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::ops::Combiner;
use crate::state::{Keyed, Timer, Value, key_state};
use crate::worker::{Closing, Operator, Port, Signal};

key_state! {
    struct PerKey<C> {
        /// Those that are open, in order.
        sessions: Value<SmallVec<[(Span, C); 1]>>,
        first_end: Timer,
    }
}

struct Sessions<K, C, F> {
    gap: Duration,
    watermark: Signal<Watermark>,
    functions: F,
    keys: Keyed<K, PerKey<C>>,
}

impl<K: Key, V, C: Storable, Create, Add, Merge> Operator<(K, (Time, V))>
    for Sessions<K, C, Combiner<Create, Add, Merge>>
where
    Create: FnMut(V) -> C + 'static,
    Add: FnMut(C, V) -> C + 'static,
    Merge: FnMut(C, C) -> C + 'static,
{
    type Out = (Span, K, C);

    fn push(
        &mut self,
        _: &Origin,
        chunk: &mut Vec<(K, (Time, V))>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        let Combiner { create, add, merge } = &mut self.functions;
        self.keys.update_each(chunk, |_, (time, value), PerKey { sessions, first_end }| {
            let sessions = sessions.get_mut().get_or_insert_default();
            let own = Span { start: time, end: time + self.gap };
            let first = sessions.partition_point(|(other, _)| other.end < own.start);
            let mut span = own;
            let mut joined = None;
            while sessions.get(first).is_some_and(|(other, _)| other.start <= own.end) {
                let (other, total) = sessions.remove(first);
                span = Span { start: span.start.min(other.start), end: span.end.max(other.end) };
                joined = Some(match joined {
                    Some(so_far) => merge(so_far, total),
                    None => total,
                });
            }
            let total = match joined {
                Some(so_far) => add(so_far, value),
                None => create(value),
            };
            sessions.insert(first, (span, total));
            first_end.set(Some(sessions[0].0.end));
            Ok(())
        })
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let watermark = self.watermark.get().current;
        let origin = out.closing_origin();
        self.keys.fire(watermark, out.key_order(), |key, PerKey { sessions, first_end }| {
            let mut open = sessions.get_mut().take().unwrap_or_default();
            let ended = open.partition_point(|(span, _)| span.end < watermark);
            for (span, total) in open.drain(..ended) {
                out.give(&origin, (span, key.clone(), total))?;
            }
            first_end.set(open.first().map(|(span, _)| span.end));
            if !open.is_empty() {
                sessions.set(Some(open));
            }
            Ok(())
        })?;
        out.flush(&origin)
    }
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "the results, and the late records")]
    pub(super) fn sessions<C: Storable, Create, Add, Merge>(
        &self,
        gap: Duration,
        functions: Combiner<Create, Add, Merge>,
    ) -> EventResults<(Span, K, C), (Time, (K, V))>
    where
        Create: FnMut(V) -> C + Clone + Send + 'static,
        Add: FnMut(C, V) -> C + Clone + Send + 'static,
        Merge: FnMut(C, C) -> C + Clone + Send + 'static,
    {
        self.gated_stage(
            "event_sessions",
            |watermark| watermark,
            |timely| {
                let spec = NodeSpec::gathering(Order::PerKey)
                    .with_state(format!("sessions with a gap of {gap:?}"));
                let gate = timely.gate;
                timely.by_key().operator(spec, move |assembly| Sessions {
                    gap,
                    watermark: gate.watermark(assembly),
                    functions: functions.clone(),
                    keys: assembly.state.keyed_for_span(gap),
                })
            },
        )
    }
}
