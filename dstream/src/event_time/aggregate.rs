//! Aggregation by key and window of event time.

use std::time::Duration;

use microbeat_clock::Time;

use super::grid::Grid;
use super::results::EventResults;
use super::span::Span;
use super::stream::EventStream;
use crate::data::{Key, Storable};
use crate::ops::Combiner;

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

type Windowed<K, V, C> = EventResults<(Span, K, C), (Time, (K, V))>;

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
        let functions = Combiner { create, add, merge };
        match windows.0 {
            Shape::Sliding(grid) => self.windows(grid, functions),
            Shape::Sessions(gap) => self.sessions(gap, functions),
        }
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
