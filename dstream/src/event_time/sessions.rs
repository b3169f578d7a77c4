//! Windows that last as long as a key stays active.

use std::time::Duration;

use microbeat_clock::Time;
use smallvec::SmallVec;

use super::gate::Limits;
use super::lateness::Lateness;
use super::results::EventResults;
use super::span::Span;
use super::stage::{Late, timed_state};
use super::stream::EventStream;
use super::watermark::{HoldBack, Watermarks};
use crate::batch::Origin;
use crate::data::{Key, Storable, Table, stable_hash};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order, Tap};
use crate::ops::Combiner;
use crate::state::{Keyed, Timer, Value, key_state};
use crate::worker::{Closing, Operator, Port};

/// A key's open sessions, in order.
type OpenSessions<C> = SmallVec<[(Span, C); 1]>;

key_state! {
    struct PerKey<C> {
        sessions: Value<OpenSessions<C>>,
        /// The end of the last session that has closed. It is kept for as long as a record could
        /// belong both to that and to one that is open.
        closed_until: Value<Time>,
        /// The end of the first open session, or else the time at which the key can be forgotten.
        next: Timer,
    }
}

/// What becomes of a record that is before the watermark.
#[derive(PartialEq)]
enum Verdict {
    InTime,
    /// It belonged to a session that has closed, and still counts in one that is open.
    PartlyLate,
    TooLate,
}

impl<C> PerKey<C> {
    /// `own` is the session that the record would make by itself.
    fn judge(&self, own: Span, watermark: Time) -> Verdict {
        let first_open = self.sessions.get().and_then(|sessions| sessions.first());
        let first_start = first_open.map_or(Time::MAX, |(span, _)| span.start);
        let is_in_closed = self.closed_until.get().is_some_and(|&end| own.start <= end);
        if own.end < watermark && own.end < first_start {
            Verdict::TooLate
        } else if is_in_closed || own.end < watermark && own.start < first_start {
            Verdict::PartlyLate
        } else {
            Verdict::InTime
        }
    }
}

struct Sessions<K, V, C, F> {
    gap: Duration,
    watermarks: Watermarks,
    functions: F,
    keys: Keyed<K, PerKey<C>>,
    lateness: Lateness<(K, V)>,
    early: Port<(Span, K, C)>,
    /// The times of each key's records in the batch. It is filled only for early results.
    changed: Table<K, Vec<Time>>,
}

impl<K: Key, V, C: Storable, F> Sessions<K, V, C, F> {
    /// Emits the result so far of each open session that the batch has changed.
    fn emit_early(&mut self) -> Flow {
        let mut results = Vec::new();
        self.keys.update_each(&mut self.changed.drain().collect(), |key, times, state| {
            for (span, total) in state.sessions.get().into_iter().flatten() {
                if times.iter().any(|time| (span.start..=span.end).contains(time)) {
                    results.push((*span, key.clone(), total.clone()));
                }
            }
            Ok(())
        })?;
        self.early.give_by_key(results, |(_, key, _)| key)
    }
}

impl<K: Key, V: Storable, C: Storable, Create, Add, Merge> Operator<(K, (Time, V))>
    for Sessions<K, V, C, Combiner<Create, Add, Merge>>
where
    Create: FnMut(V) -> C + 'static,
    Add: FnMut(C, V) -> C + 'static,
    Merge: FnMut(C, C) -> C + 'static,
{
    type Out = (Span, K, C);

    fn push(
        &mut self,
        origin: &Origin,
        chunk: &mut Vec<(K, (Time, V))>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        if self.early.is_connected() {
            let mut changed = chunk.iter().map(|(key, (time, _))| (key.clone(), *time)).collect();
            self.changed.gather(&mut changed, |time, times| times.push(time));
        }
        let watermark = self.watermarks.previous();
        let mut late = Vec::new();
        self.keys.update_each(chunk, |key, (time, value), state| {
            let own = Span { start: time, end: time + self.gap };
            let verdict =
                if time < watermark { state.judge(own, watermark) } else { Verdict::InTime };
            if verdict != Verdict::InTime {
                late.push((time, (key.clone(), value.clone())));
            }
            if verdict != Verdict::TooLate {
                let sessions = state.sessions.get_mut().get_or_insert_default();
                add_record(sessions, own, value, &mut self.functions);
                state.next.set(Some(sessions[0].0.end));
            }
            Ok(())
        })?;
        let Some((time, (key, _))) = late.first() else { return Ok(()) };
        let suspect = (*time, stable_hash(key));
        let partition = self.watermarks.from_gate.get().suspects.get(&suspect).copied().flatten();
        self.lateness.take(origin, &mut late, watermark, partition)
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let watermark = self.watermarks.current();
        let origin = out.closing_origin();
        self.keys.fire(
            watermark,
            out.key_order(),
            |key, PerKey { sessions, closed_until, next }| {
                let mut open = sessions.get_mut().take().unwrap_or_default();
                // A session with a gap of for ever closes too when input ends.
                let ended = open
                    .partition_point(|(span, _)| span.end < watermark || watermark == Time::MAX);
                for (span, total) in open.drain(..ended) {
                    closed_until.set(Some(span.end));
                    out.give(&origin, (span, key.clone(), total))?;
                }
                if let Some((first, _)) = open.first() {
                    next.set(Some(first.end));
                    sessions.set(Some(open));
                    return Ok(());
                }
                let forget_at = closed_until.get().map(|&end| end + self.gap);
                next.set(forget_at.filter(|&time| time >= watermark && watermark != Time::MAX));
                if next.get().is_none() {
                    closed_until.set(None);
                }
                Ok(())
            },
        )?;
        out.flush(&origin)?;
        self.emit_early()?;
        self.watermarks.publish(HoldBack { records: self.gap, ..HoldBack::default() });
        Ok(())
    }
}

/// Adds a record whose own session is `own`, and joins all sessions that it touches.
#[inline]
fn add_record<V, C>(
    sessions: &mut OpenSessions<C>,
    own: Span,
    value: V,
    functions: &mut Combiner<impl FnMut(V) -> C, impl FnMut(C, V) -> C, impl FnMut(C, C) -> C>,
) {
    let first = sessions.partition_point(|(other, _)| other.end < own.start);
    let mut span = own;
    let mut joined = None;
    while sessions.get(first).is_some_and(|(other, _)| other.start <= own.end) {
        let (other, total) = sessions.remove(first);
        span = Span { start: span.start.min(other.start), end: span.end.max(other.end) };
        joined = Some(match joined {
            Some(so_far) => (functions.merge)(so_far, total),
            None => total,
        });
    }
    let total = match joined {
        Some(so_far) => (functions.add)(so_far, value),
        None => (functions.create)(value),
    };
    sessions.insert(first, (span, total));
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    #[track_caller]
    pub(super) fn sessions<C: Storable, Create, Add, Merge>(
        &self,
        gap: Duration,
        signature: String,
        functions: Combiner<Create, Add, Merge>,
    ) -> EventResults<(Span, K, C), Late<K, V>>
    where
        Create: FnMut(V) -> C + Clone + Send + 'static,
        Add: FnMut(C, V) -> C + Clone + Send + 'static,
        Merge: FnMut(C, C) -> C + Clone + Send + 'static,
    {
        let gated = self.gate("event_sessions", |_| Limits::LeftToOperator);
        let gate = gated.gate.clone();
        let spec = timed_state(NodeSpec::gathering(Order::PerKey), signature);
        let sessions = gated.by_key().operator(spec, move |assembly| Sessions {
            gap,
            watermarks: gate.watermarks(assembly),
            functions: functions.clone(),
            keys: assembly.state.keyed_for_span(gap),
            lateness: gate.lateness(assembly),
            early: assembly.port(Tap::Early),
            changed: Table::new(assembly.services.hasher()),
        });
        let late = sessions.tap(Tap::Side).outside_stage();
        EventResults { late, ..gated.self_timed_results(sessions, |(session, _, _)| session.end) }
    }
}
