//! The stream whose records have event times.

use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use microbeat_clock::Time;

use super::gate::WatermarkRule;
use super::stamp::Stamp;
use crate::bad_record::{BadRecord, OnBadRecord};
use crate::data::Data;
use crate::error::BoxError;
use crate::graph::{EventTimeRole, NodeSpec, StamperOptions};
use crate::ops::LookupTable;
use crate::stream::DStream;

/// A stream whose records each have an event time. See [`DStream::event_time`].
#[must_use = "a stream that reaches no output is not computed"]
pub struct EventStream<T> {
    pub(super) timed: DStream<(Time, T)>,
    pub(super) rule: WatermarkRule,
}

impl<T: Data> DStream<T> {
    /// Gives each record the event time `time(record)`, and allows it to arrive up to `disorder`
    /// behind the latest of its own partition, such as its file.
    ///
    /// The watermark is where the slowest partition stands, less `disorder`. It moves only between
    /// batches, and goes on without a partition once that [is idle](EventStream::idle_after).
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
        let options = StamperOptions { disorder, idle_after: None, max_ahead: None };
        let spec =
            NodeSpec::passing().with_bad_records().with_event_time(EventTimeRole::Stamper(options));
        let timed = self.stage("event_time", |records| {
            records.operator(spec, move |assembly| Stamp::new(assembly, time.clone()))
        });
        let rule =
            WatermarkRule { stampers: vec![timed.node()], disorder, advance_when_idle: None };
        EventStream { timed, rule }
    }
}

impl<T: Data> EventStream<T> {
    /// How long a partition or an input may be silent before the watermark goes on without it.
    ///
    /// By default that is five minutes, but a file that is not seen to grow is waited for only a few
    /// seconds, and a partition that is empty not at all. `idle` covers those too. Time that the job
    /// was down does not count, and nothing is silent while it has input waiting, an open
    /// transaction, an unended last line or a lost connection.
    #[track_caller]
    pub fn idle_after(self, idle: Duration) -> Self {
        self.edit_stampers("idle_after", |options| options.idle_after = Some(idle))
    }

    /// A time further than this past the clock makes a bad record. A day by default.
    ///
    /// A time that is less far ahead is kept for its window, but does not move the watermark until
    /// the clock gets there. With a limit of more than a day, or a manual clock, it does at once.
    #[track_caller]
    pub fn max_ahead(self, limit: Duration) -> Self {
        self.edit_stampers("max_ahead", |options| options.max_ahead = Some(limit))
    }

    /// Once no record has come for `idle`, lets the watermark follow the batch time, so that the
    /// last windows of a quiet stream close. Records that were merely held up will then be late.
    /// Time that the job was down, or jumped, does not count.
    pub fn advance_when_idle(mut self, idle: Duration) -> Self {
        self.rule.advance_when_idle = Some(idle);
        self
    }

    /// See [`DStream::on_bad_record`]. Call it directly after `event_time`, where it covers late
    /// records too, or after `try_map`.
    #[track_caller]
    pub fn on_bad_record(self, policy: OnBadRecord) -> Self {
        Self { timed: self.timed.on_bad_record(policy), ..self }
    }

    /// See [`DStream::bad_records`]. Call it directly after `event_time` or `try_map`.
    #[track_caller]
    pub fn bad_records(&self) -> DStream<BadRecord> {
        self.timed.bad_records()
    }

    /// See [`DStream::named`].
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { timed: self.timed.named(name), ..self }
    }

    /// The records as a plain stream.
    #[track_caller]
    pub fn records(&self) -> DStream<T> {
        self.timed.stage("records", |timed| timed.map(|(_, record)| record))
    }

    /// The records as a plain stream, each with its event time.
    pub fn with_times(&self) -> DStream<(Time, T)> {
        self.timed.clone()
    }

    /// Applies `f` to each record, which keeps its time.
    #[track_caller]
    pub fn map<U: Data>(
        &self,
        mut f: impl FnMut(T) -> U + Clone + Send + 'static,
    ) -> EventStream<U> {
        self.with(self.timed.map(move |(time, record)| (time, f(record))))
    }

    /// Replaces each record with any number of others, which have its time.
    #[track_caller]
    pub fn flat_map<I>(
        &self,
        mut f: impl FnMut(T) -> I + Clone + Send + 'static,
    ) -> EventStream<I::Item>
    where
        I: IntoIterator<Item: Data>,
    {
        self.with(
            self.timed.flat_map(move |(time, record)| {
                f(record).into_iter().map(move |item| (time, item))
            }),
        )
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

    /// See [`DStream::try_map`]. Each result keeps its record's time.
    #[track_caller]
    pub fn try_map<U: Data>(
        &self,
        mut f: impl FnMut(&T) -> Result<U, BoxError> + Clone + Send + 'static,
    ) -> EventStream<U>
    where
        T: Debug,
    {
        let timed = self
            .timed
            .try_map_part(move |(time, record)| Ok((*time, f(record)?)), |(_, record)| record);
        self.with(timed)
    }

    /// Calls `f` on each record that passes.
    #[track_caller]
    pub fn inspect(&self, mut f: impl FnMut(&T) + Clone + Send + 'static) -> Self {
        self.with(self.timed.inspect(move |(_, record)| f(record)))
    }

    /// Pairs each record with its key.
    #[track_caller]
    pub fn key_by<K: Data>(
        &self,
        mut key: impl FnMut(&T) -> K + Clone + Send + 'static,
    ) -> EventStream<(K, T)> {
        self.map(move |record| (key(&record), record))
    }

    /// The records of both streams, under one watermark that waits for the slower and allows the
    /// greater disorder.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        let rule = WatermarkRule {
            stampers: [&self.rule.stampers[..], &other.rule.stampers].concat(),
            disorder: self.rule.disorder.max(other.rule.disorder),
            advance_when_idle: self.rule.advance_when_idle.max(other.rule.advance_when_idle),
        };
        Self { timed: self.timed.union(&other.timed), rule }
    }

    /// The same watermark, on other records.
    pub(super) fn with<U>(&self, timed: DStream<(Time, U)>) -> EventStream<U> {
        EventStream { timed, rule: self.rule.clone() }
    }

    #[track_caller]
    fn edit_stampers(self, method: &'static str, change: impl Fn(&mut StamperOptions)) -> Self {
        for &stamper in &self.rule.stampers {
            self.timed.edit_node(method, stamper, |spec| {
                if let Some(EventTimeRole::Stamper(options)) = &mut spec.event_time {
                    change(options);
                }
            });
        }
        self
    }
}

impl<K: Data, V: Data> EventStream<(K, V)> {
    /// Applies `f` to each value.
    #[track_caller]
    pub fn map_values<U: Data>(
        &self,
        mut f: impl FnMut(V) -> U + Clone + Send + 'static,
    ) -> EventStream<(K, U)> {
        self.map(move |(key, value)| (key, f(value)))
    }

    /// See [`DStream::lookup`]. It gives what the table has now, whatever the record's time.
    #[track_caller]
    pub fn lookup<W: Data + Sync>(
        &self,
        table: &LookupTable<K, W>,
    ) -> EventStream<(K, (V, Option<W>))>
    where
        K: Hash + Eq + Sync,
    {
        self.with(self.timed.stage("lookup", |timed| {
            let found = timed.map(|(time, (key, value))| (key, (time, value))).lookup(table);
            found.map(|(key, ((time, value), row))| (time, (key, (value, row))))
        }))
    }
}

impl<T> Clone for EventStream<T> {
    fn clone(&self) -> Self {
        Self { timed: self.timed.clone(), rule: self.rule.clone() }
    }
}
