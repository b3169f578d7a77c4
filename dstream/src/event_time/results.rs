//! What an event-time operator returns.

use serde::{Deserialize, Serialize};

use super::span::Span;
use super::stream::EventStream;
use crate::bad_record::OnBadRecord;
use crate::data::Data;
use crate::graph::{EventTimeRole, NodeId};
use crate::stream::DStream;

/// The results of an event-time operator. It is a plain stream of them, with more methods.
///
/// A record that comes too late for the operator stops the job, unless the program takes it with
/// [`late`](Self::late), gives it up with [`drop_late`](Self::drop_late), or skips bad records. It
/// counts in every window that is still open all the same.
#[must_use = "a stream that reaches no output is not computed"]
pub struct EventResults<R, L> {
    pub(super) results: DStream<R>,
    pub(super) events: EventStream<R>,
    pub(super) late: DStream<L>,
    /// The results so far of windows that are still open. Only windows have any.
    pub(super) early: DStream<R>,
    pub(super) gate: NodeId,
}

/// Whether a window's result is its last. See [`EventResults::with_early_results`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Firing {
    /// The window is still open, and this is its result so far.
    Early,
    /// The window has closed.
    Final,
}

impl<R, L> EventResults<R, L> {
    /// The results with their own event times and watermark, for another event-time operator. None
    /// of them is late there, unless an input had gone idle. Each operator says which time its results
    /// have.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// // The busiest second of each minute.
    /// let output = run(vec![vec![1, 2, 2, 61]], |seconds| {
    ///     seconds
    ///         .event_time(|&second| Time::from_millis(second * 1000), secs(0))
    ///         .key_by(|_| ())
    ///         .count_by_key(EventWindows::tumbling(secs(1)))
    ///         .events()
    ///         .map(|(_, key, count)| (key, count))
    ///         .reduce_by_key(EventWindows::tumbling(secs(60)), u64::max)
    ///         .map(|(minute, (), most)| (minute.start.as_millis(), most))
    /// });
    /// assert_eq!(output, [[(0, 2)]]);
    /// # }
    /// ```
    pub fn events(&self) -> EventStream<R> {
        self.events.clone()
    }

    /// The late records with their event times. If they reach an output, they do not stop the job.
    pub fn late(&self) -> DStream<L> {
        self.late.clone()
    }

    /// Goes on past late records. They are counted, and logged at most every ten seconds.
    #[track_caller]
    pub fn drop_late(self) -> Self {
        let role = EventTimeRole::Gate { drops_late: true };
        self.results.edit_node("drop_late", self.gate, |spec| spec.event_time = Some(role));
        self
    }

    /// Chooses what a late record does that nothing takes. By default that is what a bad record does
    /// at `event_time`.
    #[track_caller]
    pub fn on_bad_record(self, policy: OnBadRecord) -> Self {
        self.results.edit_node("on_bad_record", self.gate, |spec| {
            spec.bad_records.get_or_insert_default().policy = Some(policy);
        });
        self
    }

    /// See [`DStream::named`].
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { results: self.results.named(name), ..self }
    }
}

impl<K: Data, C: Data, L> EventResults<(Span, K, C), L> {
    /// Each window's final result, and before that its result so far after each batch that has
    /// changed it. A session's bounds are those so far too.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 1)], vec![('a', 2), ('b', 10)]], |events| {
    ///     events
    ///         .event_time(|&(_, second)| Time::from_millis(second * 1000), secs(0))
    ///         .count_by_key(EventWindows::tumbling(secs(10)))
    ///         .with_early_results()
    ///         .map(|(_, key, count, firing)| (key, count, firing))
    /// });
    /// assert_eq!(output[0], [('a', 1, Firing::Early)]);
    /// assert_eq!(output[1], [('a', 2, Firing::Final), ('b', 1, Firing::Early)]);
    /// # }
    /// ```
    #[track_caller]
    pub fn with_early_results(&self) -> DStream<(Span, K, C, Firing)> {
        let marked = |results: &DStream<(Span, K, C)>, firing| {
            results.map(move |(span, key, total)| (span, key, total, firing))
        };
        self.results.stage("with_early_results", |results| {
            marked(results, Firing::Final)
                .union(&marked(&results.bring_in(&self.early), Firing::Early))
        })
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
