//! Windows with fixed bounds, kept as panes that are merged when a window closes.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use smallvec::SmallVec;

use super::gate::Limits;
use super::grid::{Grid, PaneFinder};
use super::results::EventResults;
use super::span::Span;
use super::stage::{Late, timed_state};
use super::stream::EventStream;
use super::watermark::{HoldBack, Watermarks};
use crate::batch::Origin;
use crate::data::{Key, Storable, Table, TableHasher};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order, Tap};
use crate::ops::Combiner;
use crate::state::KeyedPanes;
use crate::worker::{Closing, Operator, Port};

/// A batch's partial results are in the combiner's table, in parcels and in the panes at once, and
/// both tables have room to spare.
const COPIES: usize = 5;

struct Windows<K, C, Merge> {
    grid: Grid,
    watermarks: Watermarks,
    merge: Merge,
    panes: KeyedPanes<K, C>,
    /// Sorts a chunk by pane.
    by_pane: BTreeMap<Time, Vec<(K, C)>>,
    hasher: TableHasher,
    early: Port<(Span, K, C)>,
    /// The panes of each key that the batch has changed. It is filled only for early results.
    changed: Table<K, SmallVec<[Time; 2]>>,
}

impl<K: Key, C: Storable, Merge: FnMut(C, C) -> C> Windows<K, C, Merge> {
    fn emit(&mut self, window: Span, out: &mut Port<(Span, K, C)>) -> Flow {
        // A checkpoint of format 1 may hold panes of windows that have closed.
        while self.panes.pop_before(window.start).is_some() {}
        // Panes that no later window has are used up, and the others are copied.
        let next_start = self.grid.next_start(window);
        let first = self.panes.pop_before(next_start);
        let mut totals = first.unwrap_or_else(|| Table::new(self.hasher.clone()));
        while let Some(mut pane) = self.panes.pop_before(next_start) {
            totals.fold(&mut pane.drain().collect(), |first| first, &mut self.merge);
        }
        let add = |pairs: &mut Vec<(K, C)>| totals.fold(pairs, |first| first, &mut self.merge);
        self.panes.copy_each(next_start.min(window.end)..window.end, add);
        let results = totals.drain().map(|(key, total)| (window, key, total));
        out.give_by_key_from(&out.closing_origin().at(window.end), results, |(_, key, _)| key)
    }

    /// Emits the result so far of each open window that the batch has changed.
    fn emit_early(&mut self, watermark: Time) -> Flow {
        let mut results = Vec::new();
        for (key, mut panes) in self.changed.drain() {
            panes.sort_unstable();
            let mut after = watermark;
            for pane in panes {
                let mut window = self.grid.first_ending_after(pane.max(after));
                while window.start <= pane && window.end > after {
                    let values = self.panes.values_of(&key, window.start..window.end);
                    let total = values.into_iter().reduce(&mut self.merge);
                    results.extend(total.map(|total| (window, key.clone(), total)));
                    after = window.end;
                    window = self.grid.first_ending_after(after);
                }
            }
        }
        self.early.give_by_key(results, |(_, key, _)| key)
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
        if self.early.is_connected() {
            let mut changed = chunk.iter().map(|((pane, key), _)| (key.clone(), *pane)).collect();
            self.changed.gather(&mut changed, |pane, panes| panes.push(pane));
        }
        for ((pane, key), partial) in chunk.drain(..) {
            self.by_pane.entry(pane).or_default().push((key, partial));
        }
        while let Some((pane, mut pairs)) = self.by_pane.pop_first() {
            self.panes.merge_each(pane, &mut pairs, &mut self.merge);
        }
        Ok(())
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<Self::Out>) -> Flow {
        let watermark = self.watermarks.current();
        let mut emitted_through = self.watermarks.previous();
        while let Some(first_pane) = self.panes.first() {
            let window = self.grid.first_ending_after(first_pane.max(emitted_through));
            if window.end > watermark || window.end <= emitted_through {
                break;
            }
            self.emit(window, out)?;
            emitted_through = window.end;
        }
        self.emit_early(watermark)?;
        let records = watermark.since(self.grid.first_ending_after(watermark).start);
        self.watermarks.publish(HoldBack { records, ..HoldBack::default() });
        Ok(())
    }
}

/// A record is late if any of its windows has closed, and counts for as long as any is open.
fn limits_under(grid: &Grid, watermark: Time) -> Limits {
    if watermark == Time::MIN || watermark == Time::MAX {
        return Limits::strict(watermark);
    }
    let first_open = grid.first_ending_after(watermark);
    Limits::Fixed { late_before: grid.previous_end(first_open), drop_before: first_open.start }
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// `grid` is an error if the program has asked for windows that cannot be.
    #[track_caller]
    pub(super) fn windows<C: Storable, Create, Add, Merge>(
        &self,
        grid: Result<Grid, String>,
        signature: String,
        functions: Combiner<Create, Add, Merge>,
    ) -> EventResults<(Span, K, C), Late<K, V>>
    where
        Create: FnMut(V) -> C + Clone + Send + 'static,
        Add: FnMut(C, V) -> C + Clone + Send + 'static,
        Merge: FnMut(C, C) -> C + Clone + Send + 'static,
    {
        let problem = grid.as_ref().err().cloned();
        // A graph with a problem never runs, so any grid can stand in.
        let grid = grid.unwrap_or(Grid::Regular {
            length: Duration::MAX,
            slide: Duration::MAX,
            origin: Time::EPOCH,
        });
        let gate_grid = grid.clone();
        let gated =
            self.gate("event_windows", move |watermark| limits_under(&gate_grid, watermark));
        if let Some(problem) = problem {
            gated.records.refuse(problem);
        }

        let merge = functions.merge.clone();
        let mut panes = PaneFinder::new(grid.clone());
        let by_pane =
            gated.records.map(move |(time, (key, value))| ((panes.start_of(time), key), value));
        let partials =
            by_pane.combine_routed(functions, COPIES, |router, (_, key)| router.owner(key));
        let gate = gated.gate.clone();
        let spec = timed_state(NodeSpec::gathering(Order::Any), signature);
        let windows = partials.operator(spec, move |assembly| Windows {
            grid: grid.clone(),
            watermarks: gate.watermarks(assembly),
            merge: merge.clone(),
            panes: assembly.state.keyed_panes(),
            by_pane: BTreeMap::new(),
            hasher: assembly.services.hasher(),
            early: assembly.port(Tap::Early),
            changed: Table::new(assembly.services.hasher()),
        });
        gated.self_timed_results(windows, |(window, _, _)| window.end - Duration::from_micros(1))
    }
}
