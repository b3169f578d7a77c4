//! Tumbling and sliding windows, kept as panes that are merged when a window closes.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::gate::Watermark;
use super::{EventResults, EventStream};
use crate::ops::{Combiner, common_divisor};
use crate::plan::Spec;
use crate::runtime::{Context, Flow, Operator, Port, Restore};
use crate::{Changes, Key, Origin, Storable};

/// The bounds of an event-time window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    /// Its first instant.
    pub start: Time,
    /// The first instant after it.
    pub end: Time,
}

/// How event time is cut into windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventWindows(Shape);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Sliding(Grid),
    Sessions(Duration),
}

impl EventWindows {
    /// Windows of `length`, end to end from the epoch. A record is late once its window has closed.
    pub fn tumbling(length: Duration) -> Self {
        Self::sliding(length, length)
    }

    /// Windows of `length` that start at each multiple of `slide`, which must not be longer. A
    /// record is late once any of its windows has closed.
    pub fn sliding(length: Duration, slide: Duration) -> Self {
        Self(Shape::Sliding(Grid { length, slide }))
    }

    /// For each key, runs of records that are at most `gap` apart. A session ends `gap` after its
    /// last record. A record is late if it is before the watermark.
    pub fn sessions(gap: Duration) -> Self {
        Self(Shape::Sessions(gap))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Grid {
    length: Duration,
    slide: Duration,
}

impl Grid {
    /// The end of the first window that ends after `time`.
    fn end_after(self, time: Time) -> Time {
        time.floor(self.slide, Time::EPOCH + self.length) + self.slide
    }

    /// The end of the last window that `watermark` has closed.
    fn last_closed(self, watermark: Time) -> Time {
        watermark.floor(self.slide, Time::EPOCH + self.length)
    }
}

struct Windows<K, C, Merge> {
    grid: Grid,
    watermark: Watermark,
    merge: Merge,
    /// By the time that the pane starts. A value is `None` only while `merge` has it.
    panes: BTreeMap<Time, HashMap<K, Option<C>>>,
    /// Windows that end at or before this have been emitted.
    emitted: Time,
    changes: Changes,
}

fn merge_into<K: Key, C>(
    table: &mut HashMap<K, Option<C>>,
    key: K,
    value: C,
    merge: impl FnMut(C, C) -> C,
) -> &Option<C> {
    let slot = table.entry(key).or_default();
    *slot = slot.take().into_iter().chain([value]).reduce(merge);
    slot
}

impl<K: Key, C: Storable, Merge: FnMut(C, C) -> C + 'static> Operator<((Time, K), C)>
    for Windows<K, C, Merge>
{
    type Out = (Span, K, C);

    fn push(
        &mut self,
        cx: &Context,
        _: &Origin,
        chunk: &mut Vec<((Time, K), C)>,
        _: &mut Port<Self::Out>,
    ) -> Flow {
        for ((pane, key), partial) in chunk.drain(..) {
            let stored_key = cx.settings.durable.then(|| (pane, key.clone()));
            let merged =
                merge_into(self.panes.entry(pane).or_default(), key, partial, &mut self.merge);
            if let (Some(key), Some(merged)) = (stored_key, merged) {
                self.changes.put(&key, merged)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<Self::Out>) -> Flow {
        let watermark = self.watermark.get(cx);
        while let Some((&oldest, _)) = self.panes.first_key_value() {
            let end = self.grid.end_after(oldest.max(self.emitted));
            if end > watermark {
                break;
            }
            let (span, mut totals) =
                (Span { start: end - self.grid.length, end }, HashMap::default());
            // Panes that no later window has are used up, and the others are copied.
            let kept = self.panes.split_off(&(span.start + self.grid.slide));
            for (start, pane) in std::mem::replace(&mut self.panes, kept) {
                pane.keys()
                    .filter(|_| cx.settings.durable)
                    .try_for_each(|key| self.changes.remove(&(start, key)))?;
                let smaller = std::mem::replace(&mut totals, pane);
                for (key, value) in
                    smaller.into_iter().filter_map(|(key, value)| Some((key, value?)))
                {
                    merge_into(&mut totals, key, value, &mut self.merge);
                }
            }
            for (key, value) in self.panes.range(..end).flat_map(|(_, pane)| pane) {
                value.iter().for_each(|value| {
                    _ = merge_into(&mut totals, key.clone(), value.clone(), &mut self.merge)
                });
            }
            let results = totals.into_iter().filter_map(|(key, total)| Some((span, key, total?)));
            out.give_all(&Origin::new(end.as_micros().abs_diff(i64::MIN)), results)?;
            self.emitted = end;
        }
        Ok(())
    }

    fn restore(&mut self, cx: &Context, mut from: Restore<'_>) -> Flow {
        self.emitted = self.grid.last_closed(self.watermark.get(cx));
        from.load(
            |(_, key): &(Time, K)| cx.owns(key),
            |(pane, key), value| {
                self.panes.entry(pane).or_default().insert(key, Some(value));
            },
        )
    }

    fn save(&mut self, _: &Context, changes: &mut Changes) -> Flow {
        changes.append(std::mem::take(&mut self.changes));
        Ok(())
    }

    fn state_size(&self) -> usize {
        self.panes.values().map(HashMap::len).sum()
    }
}

pub(super) type Windowed<K, V, C> = EventResults<(Span, K, C), (Time, (K, V))>;

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Aggregates each key's values in each window, as [`combine_by_key`](crate::DStream::combine_by_key)
    /// does in a batch. A result comes out once, in the batch in which the watermark passes its
    /// window's end, or when input ends for good.
    #[track_caller]
    pub fn combine_by_key<C: Storable>(
        &self,
        windows: EventWindows,
        create: impl FnMut(V) -> C + Clone + Send + 'static,
        add: impl FnMut(C, V) -> C + Clone + Send + 'static,
        merge: impl FnMut(C, C) -> C + Clone + Send + 'static,
    ) -> Windowed<K, V, C> {
        let (kind, functions) = ("event_windows", Combiner { create, add, merge: merge.clone() });
        let is_valid = |span: Duration| !span.is_zero() && span.subsec_nanos().is_multiple_of(1000);
        let grid = match windows.0 {
            Shape::Sessions(gap) => return self.sessions(gap, functions),
            Shape::Sliding(grid) => grid,
        };
        if !is_valid(grid.length) || !is_valid(grid.slide) || grid.slide > grid.length {
            let Grid { length, slide } = grid;
            let problem = format!(
                "a window of {length:?} every {slide:?}: both must be positive whole microseconds, and the slide no longer than the window"
            );
            self.timed.graph.refuse(kind, problem);
        }
        let (gated, pane) = (
            self.gate(move |watermark| grid.last_closed(watermark)),
            common_divisor(grid.length, grid.slide),
        );
        let signature = format!("event windows of {:?} every {:?}", grid.length, grid.slide);
        let watermark = gated.watermark;
        let results = (gated
            .timely
            .map(move |(time, (key, value))| ((time.floor(pane, Time::EPOCH), key), value)))
        .combine_routed(functions, |router, (_, key)| router.owner(key))
        .unary(Spec::new(kind).stored(signature), move |_| Windows {
            grid,
            watermark,
            merge: merge.clone(),
            panes: BTreeMap::new(),
            emitted: Time::MIN,
            changes: Changes::default(),
        });
        EventResults { results: results.composed(kind, &self.timed), late: gated.late }
    }

    /// Reduces each key's values in each window to one. `f` must be associative and commutative.
    #[track_caller]
    pub fn reduce_by_key(
        &self,
        windows: EventWindows,
        f: impl FnMut(V, V) -> V + Clone + Send + 'static,
    ) -> Windowed<K, V, V> {
        self.combine_by_key(windows, |first| first, f.clone(), f)
    }

    /// Counts each key's records in each window.
    #[track_caller]
    pub fn count_by_key(&self, windows: EventWindows) -> Windowed<K, V, u64> {
        self.combine_by_key(windows, |_| 1, |count, _| count + 1, |a, b| a + b)
    }
}
