//! Event time: operators that go by when things happened.
//!
//! `event_time` stamps records and notes the latest time in each partition. Each stateful operator
//! here sits behind a gate, which keeps its watermark and turns late records aside.

mod dedup;
mod gate;
mod join;
mod sessions;
mod timeline;
mod windows;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;
use parking_lot::Mutex;

pub use windows::{EventWindows, Span};

use crate::plan::{NodeId, Spec};
use crate::runtime::{Port, Rejects};
use crate::{BadRecord, DStream, Data, OnBadRecord, Origin};

const DEFAULT_MAX_AHEAD: Duration = Duration::from_secs(24 * 60 * 60);

/// A stream whose records each have an event time. See [`DStream::event_time`].
#[derive(Clone)]
#[must_use = "a stream that reaches no output is not computed"]
pub struct EventStream<T> {
    timed: DStream<(Time, T)>,
    /// The `event_time` nodes that the records come from.
    stampers: Vec<NodeId>,
    disorder: Duration,
    idle: Option<Duration>,
    /// The limit of each stamper.
    max_ahead: Vec<Arc<Mutex<Duration>>>,
}

impl<T: Data> DStream<T> {
    /// Gives each record the event time `time(record)`, and allows them to arrive up to `disorder`
    /// behind the latest.
    ///
    /// The watermark is the latest event time less `disorder`, in the slowest partition or file
    /// that still has input, or over all input once none has. It moves only between batches.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 9), ('a', 11)], vec![('a', 8), ('a', 13)]], |events| {
    ///     events
    ///         .event_time(|&(_, second)| Time::from_millis(second * 1000), secs(3))
    ///         .count_by_key(EventWindows::tumbling(secs(10)))
    ///         .map(|(window, key, count)| (window.end.as_millis(), key, count))
    /// });
    /// assert_eq!(output, [vec![], vec![(10_000, 'a', 2)]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn event_time(
        &self,
        time: impl FnMut(&T) -> Time + Clone + Send + 'static,
        disorder: Duration,
    ) -> EventStream<T>
    where
        T: Debug,
    {
        let max_ahead = Arc::new(Mutex::new(DEFAULT_MAX_AHEAD));
        let shared = max_ahead.clone();
        let timed = self.each_chunk_with(
            Spec { rejects: true, ..Spec::new("event_time") },
            move |assembly| {
                let (cx, node, max_ahead) = (assembly.cx.clone(), assembly.node, *shared.lock());
                let (mut time_of, mut rejects) = (time.clone(), Rejects::new(assembly));
                let mut stamped = Vec::new();
                move |origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<(Time, T)>| {
                    let limit = cx.settings.clock.now() + max_ahead;
                    let first = rejects.number(origin, chunk.len());
                    let mut latest = Time::MIN;
                    stamped.extend(chunk.drain(..).map(|record| {
                        let time = time_of(&record);
                        latest = latest.max(time);
                        (time, record)
                    }));
                    if latest > limit {
                        for (number, (time, record)) in (first..).zip(&stamped) {
                            if *time > limit {
                                let cause = format!(
                                    "its event time, {time}, is more than {max_ahead:?} past the clock"
                                );
                                rejects.reject_record(origin, number, record, cause)?;
                            }
                        }
                        stamped.retain(|(time, _)| *time <= limit);
                        latest = stamped.iter().map(|(time, _)| *time).max().unwrap_or(Time::MIN);
                    }
                    let mut lanes = cx.event_times.borrow_mut();
                    lanes
                        .entry((node, cx.lane.get()))
                        .and_modify(|seen| *seen = latest.max(*seen))
                        .or_insert(latest);
                    drop(lanes);
                    out.forward(origin, &mut stamped)
                }
            },
        );
        EventStream {
            stampers: vec![timed.edge.node],
            timed,
            disorder,
            idle: None,
            max_ahead: vec![max_ahead],
        }
    }
}

impl<T: Data> EventStream<T> {
    /// A time further than this past the clock makes a bad record. A day by default.
    #[track_caller]
    pub fn max_ahead(self, limit: Duration) -> Self {
        self.timed
            .configure("max_ahead", || self.max_ahead.iter().for_each(|max| *max.lock() = limit));
        self
    }

    /// Once no record has come for `idle`, lets the watermark follow the batch time, so that the
    /// last windows of a quiet stream close. Records that were merely held up will then be late.
    /// Time that the job was down, or jumped, does not count.
    pub fn advance_when_idle(self, idle: Duration) -> Self {
        Self { idle: Some(idle), ..self }
    }

    /// See [`DStream::on_bad_record`]. Call it directly after `event_time`.
    #[track_caller]
    pub fn on_bad_record(self, policy: OnBadRecord) -> Self {
        Self { timed: self.timed.on_bad_record(policy), ..self }
    }

    /// See [`DStream::bad_records`]. Call it directly after `event_time`.
    #[track_caller]
    pub fn bad_records(&self) -> DStream<BadRecord> {
        self.timed.bad_records()
    }

    /// Applies `f` to each record, which keeps its time.
    #[track_caller]
    pub fn map<U: Data>(
        &self,
        mut f: impl FnMut(T) -> U + Clone + Send + 'static,
    ) -> EventStream<U> {
        self.with(self.timed.map(move |(time, record)| (time, f(record))))
    }

    /// Applies `f` to each record, and keeps the results that are `Some`. Records that are left
    /// out still move the watermark.
    #[track_caller]
    pub fn filter_map<U: Data>(
        &self,
        mut f: impl FnMut(T) -> Option<U> + Clone + Send + 'static,
    ) -> EventStream<U> {
        self.with(self.timed.filter_map(move |(time, record)| Some((time, f(record)?))))
    }

    /// Keeps the records for which `keep` is true. The others still move the watermark.
    #[track_caller]
    pub fn filter(&self, mut keep: impl FnMut(&T) -> bool + Clone + Send + 'static) -> Self {
        self.with(self.timed.filter(move |(_, record)| keep(record)))
    }

    /// Pairs each record with its key.
    #[track_caller]
    pub fn key_by<K: Data>(
        &self,
        mut key: impl FnMut(&T) -> K + Clone + Send + 'static,
    ) -> EventStream<(K, T)> {
        self.map(move |record| (key(&record), record))
    }

    /// The records of both streams, under one watermark that allows the greater disorder.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        let stampers = [&self.stampers[..], &other.stampers].concat();
        Self {
            stampers,
            disorder: self.disorder.max(other.disorder),
            idle: self.idle.max(other.idle),
            max_ahead: [&self.max_ahead[..], &other.max_ahead].concat(),
            timed: self.timed.union(&other.timed),
        }
    }

    fn with<U>(&self, timed: DStream<(Time, U)>) -> EventStream<U> {
        EventStream {
            timed,
            stampers: self.stampers.clone(),
            disorder: self.disorder,
            idle: self.idle,
            max_ahead: self.max_ahead.clone(),
        }
    }
}

/// The results of an event-time operator, and the records that came too late for it.
#[must_use = "a stream that reaches no output is not computed"]
pub struct EventResults<R, L> {
    results: DStream<R>,
    late: DStream<L>,
}

impl<R, L> EventResults<R, L> {
    /// The late records with their event times. They are counted and logged in any case.
    pub fn late(&self) -> DStream<L> {
        self.late.clone()
    }

    /// See [`DStream::named`].
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { results: self.results.named(name), ..self }
    }
}

impl<R, L> std::ops::Deref for EventResults<R, L> {
    type Target = DStream<R>;
    fn deref(&self) -> &DStream<R> {
        &self.results
    }
}

impl<R, L> From<EventResults<R, L>> for DStream<R> {
    fn from(results: EventResults<R, L>) -> Self {
        results.results
    }
}
