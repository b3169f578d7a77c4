//! Tumbling and sliding windows, kept as panes that are merged when a window closes.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;

use super::gate::Watermark;
use super::grid::Grid;
use super::results::EventResults;
use super::span::Span;
use super::stream::EventStream;
use crate::batch::Origin;
use crate::data::{Key, Storable, Table, TableHasher};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::ops::{Combiner, common_divisor};
use crate::state::KeyedPanes;
use crate::worker::{Closing, Operator, Port, Signal};

struct Windows<K, C, Merge> {
    grid: Grid,
    watermark: Signal<Watermark>,
    merge: Merge,
    panes: KeyedPanes<K, C>,
    /// Sorts a chunk by pane.
    by_pane: BTreeMap<Time, Vec<(K, C)>>,
    hasher: TableHasher,
}

impl<K: Key, C: Storable, Merge: FnMut(C, C) -> C> Windows<K, C, Merge> {
    fn emit(&mut self, span: Span, out: &mut Port<(Span, K, C)>) -> Flow {
        while self.panes.pop_before(span.start).is_some() {}
        // Panes that no later window has are used up, and the others are copied.
        let next_start = span.start + self.grid.slide;
        let first = self.panes.pop_before(next_start);
        let mut totals = first.unwrap_or_else(|| Table::new(self.hasher.clone()));
        while let Some(mut pane) = self.panes.pop_before(next_start) {
            totals.fold(&mut pane.drain().collect(), |first| first, &mut self.merge);
        }
        self.panes.copy_each(next_start..span.end, |pairs| {
            totals.fold(pairs, |first| first, &mut self.merge)
        });
        let results = totals.drain().map(|(key, total)| (span, key, total));
        out.give_by_key_from(&out.closing_origin().at(span.end), results, |(_, key, _)| key)
    }
}

impl<K: Key, C: Storable, Merge: FnMut(C, C) -> C + 'static> Operator<((Time, K), C)>
    for Windows<K, C, Merge>
{
    type Out = (Span, K, C);

    fn push(
        &mut self,
        _: &Origin,
        chunk: &mut Vec<((Time, K), C)>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        for ((pane, key), partial) in chunk.drain(..) {
            self.by_pane.entry(pane).or_default().push((key, partial));
        }
        while let Some((pane, mut pairs)) = self.by_pane.pop_first() {
            self.panes.merge_each(pane, &mut pairs, &mut self.merge);
        }
        Ok(())
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let watermark = *self.watermark.get();
        let mut emitted = self.grid.last_closed(watermark.previous);
        while let Some(first) = self.panes.first() {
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
                .combine_routed(functions, |router, (_, key)| router.owner(key));
            let signature = format!("event windows of {length:?} every {slide:?}");
            let gate = timely.gate;
            partials.operator(NodeSpec::gathering(Order::Any).with_state(signature), move |assembly| Windows {
                grid,
                watermark: gate.watermark(assembly),
                merge: merge.clone(),
                panes: assembly.state.keyed_panes(),
by_pane: BTreeMap::new(),
hasher: assembly.services.hasher(),
            })
        })
    }
}
