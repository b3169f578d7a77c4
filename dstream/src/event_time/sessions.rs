use std::time::Duration;

use microbeat_clock::Time;
use smallvec::SmallVec;

use super::gate::Watermark;
use super::timeline::grain;
use super::{EventResults, EventStream, Span};
use crate::ops::{Combiner, Keyed};
use crate::plan::Spec;
use crate::runtime::{Context, Flow, Operator, Port, Restore};
use crate::{Changes, Key, Origin, Storable};

/// A key's open sessions, in order. The key is stamped with the end of the first.
type Open<C> = SmallVec<[(Span, C); 1]>;

struct Sessions<K, C, F> {
    gap: Duration,
    watermark: Watermark,
    functions: F,
    state: Keyed<K, Open<C>>,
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
        _: &Context,
        _: &Origin,
        chunk: &mut Vec<(K, (Time, V))>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        let Combiner { create, add, merge } = &mut self.functions;
        for (key, (time, value)) in chunk.drain(..) {
            self.state.update(key, |_, cell| {
                let (open, mut span) = (
                    cell.value.get_or_insert_default(),
                    Span { start: time, end: time + self.gap },
                );
                let first = open.partition_point(|(other, _)| other.end < span.start);
                let mut joined = None;
                while open.get(first).is_some_and(|(other, _)| other.start <= time + self.gap) {
                    let (other, so_far) = open.remove(first);
                    span =
                        Span { start: span.start.min(other.start), end: span.end.max(other.end) };
                    joined = joined.into_iter().chain([so_far]).reduce(&mut *merge);
                }
                let total = match joined {
                    Some(so_far) => add(so_far, value),
                    None => create(value),
                };
                open.insert(first, (span, total));
                cell.stamp = open[0].0.end;
            });
        }
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<Self::Out>) -> Flow {
        let (watermark, origin) = (self.watermark.get(cx), Origin::new(cx.index() as u64));
        self.state.expire(watermark, |key, cell| {
            let mut open = cell.value.take().unwrap_or_default();
            let ended = open.partition_point(|(span, _)| span.end < watermark);
            open.drain(..ended)
                .try_for_each(|(span, total)| out.give(&origin, (span, key.clone(), total)))?;
            if let Some((next, _)) = open.first() {
                (cell.stamp, cell.value) = (next.end, Some(open));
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
    #[track_caller]
    pub(super) fn sessions<C: Storable, Create, Add, Merge>(
        &self,
        gap: Duration,
        functions: Combiner<Create, Add, Merge>,
    ) -> super::windows::Windowed<K, V, C>
    where
        Create: FnMut(V) -> C + Clone + Send + 'static,
        Add: FnMut(C, V) -> C + Clone + Send + 'static,
        Merge: FnMut(C, C) -> C + Clone + Send + 'static,
    {
        let (kind, gated) = ("event_sessions", self.gate(|watermark| watermark));
        let (spec, watermark) =
            (Spec::new(kind).stored(format!("sessions with a gap of {gap:?}")), gated.watermark);
        let results = gated.by_key().unary(spec, move |assembly| Sessions {
            gap,
            watermark,
            functions: functions.clone(),
            state: Keyed::new(assembly.cx, grain(gap)),
        });
        EventResults { results: results.composed(kind, &self.timed), late: gated.late }
    }
}
