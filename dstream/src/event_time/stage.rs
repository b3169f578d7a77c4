//! Puts an event-time operator together from a gate and the nodes behind it.

use std::time::Duration;

use microbeat_clock::Time;

use super::gate::{Gate, Limits, WatermarkRule};
use super::lateness::Lateness;
use super::results::EventResults;
use super::stream::EventStream;
use super::watermark::Watermarks;
use crate::data::{Data, Key, Storable};
use crate::graph::{EventTimeRole, NodeId, NodeSpec, Tap};
use crate::ops::Side;
use crate::stream::DStream;
use crate::worker::Assembly;

/// The late records of an operator with one input.
pub(super) type Late<K, V> = (Time, (K, V));
/// The late records of a join. One of the two values is there.
pub(super) type LateSide<K, V, W> = (Time, (K, (Option<V>, Option<W>)));

/// A stream that has passed a gate, inside the operator's stage.
pub(super) struct Gated<K, V> {
    pub(super) records: DStream<(Time, (K, V))>,
    pub(super) gate: GateLink,
}

/// Lets the operator behind a gate reach it, on each worker.
#[derive(Clone)]
pub(super) struct GateLink {
    node: NodeId,
    stampers: Vec<NodeId>,
}

impl GateLink {
    pub(super) fn watermarks(&self, assembly: &mut Assembly<'_>) -> Watermarks {
        Watermarks::new(assembly, self.node)
    }

    /// For an operator that decides by itself which records are late.
    pub(super) fn lateness<T: Data>(&self, assembly: &mut Assembly<'_>) -> Lateness<T> {
        Lateness::new(assembly, self.node, &self.stampers)
    }
}

impl<K: Key, V: Storable> Gated<K, V> {
    /// The records, each on the worker that owns its key.
    pub(super) fn by_key(&self) -> DStream<(K, (Time, V))> {
        self.records.map(|(time, (key, value))| (key, (time, value))).by_key()
    }

    /// The results of an `operator` that emits each with its time.
    pub(super) fn timed_results<R: Data>(
        &self,
        operator: DStream<(Time, R)>,
    ) -> EventResults<R, Late<K, V>> {
        let results = operator.map(|(_, result)| result);
        self.results(operator.node(), results, operator)
    }

    /// The results of an `operator` whose results tell their time.
    pub(super) fn self_timed_results<R: Data>(
        &self,
        operator: DStream<R>,
        time_of: fn(&R) -> Time,
    ) -> EventResults<R, Late<K, V>> {
        let timed = operator.map(move |result| (time_of(&result), result));
        self.results(operator.node(), operator, timed)
    }

    fn results<R>(
        &self,
        operator: NodeId,
        results: DStream<R>,
        timed: DStream<(Time, R)>,
    ) -> EventResults<R, Late<K, V>> {
        results.count_as_result(operator);
        let stampers = self.gate.stampers.clone();
        // The results are never behind the operator's own watermark, so no disorder is left.
        let rule = WatermarkRule { stampers, disorder: Duration::ZERO, advance_when_idle: None };
        EventResults {
            events: EventStream { timed: timed.outside_stage(), rule },
            late: self.records.tap(Tap::Side).outside_stage(),
            early: results.tap(Tap::Early).outside_stage(),
            results: results.outside_stage(),
            gate: self.gate.node,
        }
    }
}

/// The spec of the node behind a gate, with state of this `signature`.
pub(super) fn timed_state(spec: NodeSpec, signature: impl Into<String>) -> NodeSpec {
    spec.with_state(signature).with_event_time(EventTimeRole::Operator)
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Begins a stage with a gate. `limits_under` tells which records are late under a watermark.
    #[track_caller]
    pub(super) fn gate(
        &self,
        kind: &'static str,
        limits_under: impl Fn(Time) -> Limits + Clone + Send + 'static,
    ) -> Gated<K, V> {
        let spec = NodeSpec::passing()
            .with_state("watermark")
            .with_event_time(EventTimeRole::Gate { drops_late: false });
        let rule = self.rule.clone();
        let records = self.timed.begin_stage(kind).operator(spec, move |assembly| {
            Gate::new(assembly, rule.clone(), limits_under.clone())
        });
        let gate = GateLink { node: records.node(), stampers: self.rule.stampers.clone() };
        Gated { records, gate }
    }

    /// Begins the stage of a join, with one gate for both streams.
    #[track_caller]
    pub(super) fn gate_beside<W: Storable>(
        &self,
        kind: &'static str,
        right: &EventStream<(K, W)>,
    ) -> Gated<K, Side<V, W>> {
        let left = self.with(self.timed.begin_stage(kind));
        let right = right.with(left.timed.bring_in(&right.timed));
        left.map_values(Side::Left).union(&right.map_values(Side::Right)).gate(kind, Limits::strict)
    }
}

impl<K: Key, V: Storable, W: Storable> Gated<K, Side<V, W>> {
    /// Like [`timed_results`](Self::timed_results), for a join.
    pub(super) fn joined<P: Data>(
        &self,
        operator: DStream<(Time, (K, P))>,
    ) -> EventResults<(K, P), LateSide<K, V, W>> {
        let EventResults { results, events, early, gate, .. } = self.timed_results(operator);
        let late = self.records.tap(Tap::Side).map(|(time, (key, side))| match side {
            Side::Left(left) => (time, (key, (Some(left), None))),
            Side::Right(right) => (time, (key, (None, Some(right)))),
        });
        EventResults {
            results: results.partitioned(true),
            events,
            late: late.outside_stage(),
            early,
            gate,
        }
    }
}
