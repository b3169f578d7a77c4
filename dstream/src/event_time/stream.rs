//! The stream whose records have event times.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;
use parking_lot::Mutex;

use super::stamp::Stamp;
use crate::bad_record::{BadRecord, OnBadRecord};
use crate::data::Data;
use crate::graph::{NodeId, NodeSpec};
use crate::stream::DStream;

const DEFAULT_MAX_AHEAD: Duration = Duration::from_secs(24 * 60 * 60);

/// A stream whose records each have an event time. See [`DStream::event_time`].
#[derive(Clone)]
#[must_use = "a stream that reaches no output is not computed"]
pub struct EventStream<T> {
    pub(super) timed: DStream<(Time, T)>,
    /// The `event_time` nodes that the records come from.
    pub(super) stampers: Vec<NodeId>,
    pub(super) disorder: Duration,
    pub(super) idle: Option<Duration>,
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
        let final_max_ahead = max_ahead.clone();
        let timed = self.stage("event_time", |records| {
            records.operator(NodeSpec::passing().with_bad_records(), move |assembly| {
                Stamp::new(assembly, time.clone(), *final_max_ahead.lock())
            })
        });
        EventStream {
            stampers: vec![timed.node()],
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
        self.timed.check_not_started("max_ahead");
        for max_ahead in &self.max_ahead {
            *max_ahead.lock() = limit;
        }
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

    /// The same times and watermark, on other records.
    pub(super) fn with<U>(&self, timed: DStream<(Time, U)>) -> EventStream<U> {
        EventStream {
            timed,
            stampers: self.stampers.clone(),
            disorder: self.disorder,
            idle: self.idle,
            max_ahead: self.max_ahead.clone(),
        }
    }
}
