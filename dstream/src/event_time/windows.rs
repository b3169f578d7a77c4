//! Tumbling and sliding windows, kept as panes that are merged when a window closes.

use std::time::Duration;

use microbeat_clock::Time;

use super::gate::Watermark;
use super::grid::Grid;
use super::results::EventResults;
use super::span::Span;
use super::stream::EventStream;
use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::ops::{Combiner, common_divisor};
use crate::state::{Keyed, List, Timer, key_state};
use crate::worker::{Closing, Operator, Port, Signal};

key_state! {
    struct PerKey<C> {
        /// By the time that each starts.
        panes: List<C>,
        /// The key is in no open window that ends at or before this time.
        next_window: Timer,
    }
}

struct Windows<K, C, Merge> {
    grid: Grid,
    watermark: Signal<Watermark>,
    merge: Merge,
    keys: Keyed<K, PerKey<C>>,
}

impl<K: Key, C: Storable, Merge: FnMut(C, C) -> C> Windows<K, C, Merge> {
    fn emit(&mut self, span: Span, out: &mut Port<(Span, K, C)>) -> Flow {
        let origin = out.closing_origin().at(span.end);
        let next_start = span.start + self.grid.slide;
        self.keys.fire(span.end, out.key_order(), |key, PerKey { panes, next_window }| {
            let mut total = None;
            let mut add = |value| {
                total = Some(match total.take() {
                    Some(so_far) => (self.merge)(so_far, value),
                    None => value,
                });
            };
            // Panes that no later window has are used up, and the others are copied.
            panes.trim_before(span.start);
            while let Some((_, value)) = panes.pop_before(next_start) {
                add(value);
            }
            for (_, value) in panes.range(next_start..=span.end - Duration::from_micros(1)) {
                add(value.clone());
            }
            next_window.set(panes.first_time().map(|first| first.max(span.end)));
            match total {
                Some(total) => out.give(&origin, (span, key.clone(), total)),
                None => Ok(()),
            }
        })?;
        out.flush(&origin)
    }
}

impl<K: Key, C: Storable, Merge: FnMut(C, C) -> C + 'static> Operator<(K, (Time, C))>
    for Windows<K, C, Merge>
{
    type Out = (Span, K, C);

    fn push(
        &mut self,
        _: &Origin,
        chunk: &mut Vec<(K, (Time, C))>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        self.keys.update_each(chunk, |_, (pane, partial), PerKey { panes, next_window }| {
            panes.merge(pane, partial, &mut self.merge);
            next_window.set_by(pane);
            Ok(())
        })
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let watermark = *self.watermark.get();
        let mut emitted = self.grid.last_closed(watermark.previous);
        while let Some(first) = self.keys.first_timer() {
            let end = self.grid.end_after(first.max(emitted));
            if end > watermark.current || end <= emitted {
                break;
            }
            self.emit(Span { start: end - self.grid.length, end }, out)?;
            emitted = end;
        }
        Ok(())
    }
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "the results, and the late records")]
    pub(super) fn windows<C: Storable, Create, Add, Merge>(
        &self,
        grid: Grid,
        functions: Combiner<Create, Add, Merge>,
    ) -> EventResults<(Span, K, C), (Time, (K, V))>
    where
        Create: FnMut(V) -> C + Clone + Send + 'static,
        Add: FnMut(C, V) -> C + Clone + Send + 'static,
        Merge: FnMut(C, C) -> C + Clone + Send + 'static,
    {
        let Grid { length, slide } = grid;
        let pane_length = common_divisor(length, slide);
        let merge = functions.merge.clone();
        let earliest = move |watermark| grid.last_closed(watermark);
        self.gated_stage("event_windows", earliest, |timely| {
            let is_valid = |span: Duration| !span.is_zero() && span.subsec_nanos().is_multiple_of(1000);
            if !is_valid(length) || !is_valid(slide) || slide > length {
                timely.records.refuse(format!(
                    "a window of {length:?} every {slide:?}: both must be positive whole microseconds, and the slide no longer than the window"
                ));
            }
            let partials = (timely.records)
                .map(move |(time, (key, value))| ((time.floor(pane_length, Time::EPOCH), key), value))
                .combine_routed(functions, |router, (_, key)| router.owner(key))
                .map(|((pane, key), partial)| (key, (pane, partial)));
            let signature = format!("event windows of {length:?} every {slide:?}");
            let gate = timely.gate;
            partials.operator(NodeSpec::gathering(Order::Any).with_state(signature), move |assembly| Windows {
                grid,
                watermark: gate.watermark(assembly),
                merge: merge.clone(),
                keys: assembly.state.keyed_with_grain(pane_length),
            })
        })
    }
}
