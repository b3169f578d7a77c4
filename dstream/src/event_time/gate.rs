//! Keeps an operator's watermark, and turns aside the records that are late for it.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::results::EventResults;
use super::stamp::LatestTimes;
use super::stream::EventStream;
use crate::batch::Origin;
use crate::data::{Data, Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeId, NodeSpec, Tap};
use crate::notice::Throttle;
use crate::state::Replicated;
use crate::stream::DStream;
use crate::worker::{Assembly, Closing, Operator, Partition, Port, Services, Signal};

/// What a gate tells the operator behind it.
#[derive(Clone, Copy, Default)]
pub(super) struct Watermark {
    /// Before the batch that is closing.
    pub(super) previous: Time,
    /// After it.
    pub(super) current: Time,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Marks {
    watermark: Time,
    latest: Time,
    /// The latest time in each partition that still has input, by source name and partition.
    lanes: BTreeMap<(String, u64), Time>,
    /// For how long no record has come. Kept only under `advance_when_idle`.
    quiet: Duration,
}

struct Gate<T, F> {
    node: NodeId,
    services: Services,
    sources: Vec<NodeId>,
    from_stampers: Vec<Signal<LatestTimes>>,
    to_operator: Signal<Watermark>,
    disorder: Duration,
    idle: Option<Duration>,
    /// Gives the earliest time that is not late under a watermark.
    earliest: F,
    marks: Replicated<Marks>,
    late: Port<(Time, T)>,
    warnings: Throttle,
}

impl<T, F> Gate<T, F> {
    fn next_marks(&self, closing: &Closing<'_>) -> Marks {
        let plan = &self.services.plan;
        let named = |partition: Partition| {
            (plan.stage_of(partition.source).name().to_owned(), partition.id)
        };
        let before = self.marks.get();
        let mut marks = Marks { lanes: BTreeMap::new(), ..*before };
        for &partition in &closing.seal.waiting {
            if self.sources.contains(&partition.source) {
                // A partition that has input but has shown no time yet could hold any time at all.
                let lane = named(partition);
                let so_far = before.lanes.get(&lane).copied().unwrap_or(Time::MIN);
                marks.lanes.insert(lane, so_far);
            }
        }
        let seen: LatestTimes =
            self.from_stampers.iter().flat_map(|stamper| stamper.get().clone()).collect();
        let is_quiet = seen.is_empty() && marks.lanes.is_empty();
        for (partition, time) in seen {
            marks.latest = marks.latest.max(time);
            // Times that were given after a shuffle have no partition, and can only speak for all.
            let own_lane = partition.map(named);
            for (lane, so_far) in &mut marks.lanes {
                if own_lane.as_ref().is_none_or(|own_lane| own_lane == lane) {
                    *so_far = time.max(*so_far);
                }
            }
        }
        let slowest = marks.lanes.values().min().copied().unwrap_or(marks.latest);
        marks.watermark = marks.watermark.max(slowest - self.disorder);

        if let Some(idle) = self.idle
            && marks.latest > Time::MIN
            && closing.seal.was_read
        {
            marks.quiet =
                if is_quiet { marks.quiet + plan.node(self.node).slide } else { Duration::ZERO };
            if is_quiet && marks.quiet >= idle {
                marks.watermark = marks.watermark.max(marks.latest + marks.quiet - self.disorder);
            }
        }
        marks
    }
}

impl<T: Data, F: Fn(Time) -> Time + 'static> Operator<(Time, T)> for Gate<T, F> {
    type Out = (Time, T);

    fn push(
        &mut self,
        origin: &Origin,
        chunk: &mut Vec<(Time, T)>,
        out: &mut Port<(Time, T)>,
    ) -> Flow {
        let watermark = self.marks.get().watermark;
        let earliest = (self.earliest)(watermark);
        if let Some((time, _)) = chunk.iter().find(|(time, _)| *time < earliest) {
            if self.warnings.allows() {
                let operator = self.services.plan.stage_of(self.node).label();
                log::warn!(
                    "{operator}: records are late, such as one at {time} under a watermark of {watermark}"
                );
            }
            let mut late: Vec<_> = chunk.extract_if(.., |(time, _)| *time < earliest).collect();
            self.services.meter.report(self.node).late_records += late.len() as u64;
            self.late.forward(origin, &mut late)?;
        }
        out.forward(origin, chunk)
    }

    fn close(&mut self, closing: &Closing<'_>, _: &mut Port<(Time, T)>) -> Flow {
        let previous = self.marks.get().watermark;
        let mut marks = self.next_marks(closing);
        if marks.watermark != Time::MIN && marks.watermark != Time::MAX {
            self.services.meter.report(self.node).watermark = Some(marks.watermark);
        }
        if closing.seal.batch.last {
            marks.watermark = Time::MAX;
        }
        self.to_operator.set(Watermark { previous, current: marks.watermark });
        self.marks.set(marks);
        Ok(())
    }
}

/// What has passed a gate.
pub(super) struct Timely<T> {
    pub(super) records: DStream<(Time, T)>,
    pub(super) gate: GateId,
}

#[derive(Clone, Copy)]
pub(super) struct GateId(NodeId);

impl GateId {
    pub(super) fn watermark(self, assembly: &mut Assembly<'_>) -> Signal<Watermark> {
        assembly.signal(self.0)
    }
}

impl<K: Key, V: Storable> Timely<(K, V)> {
    /// The records, each on the worker that owns its key.
    pub(super) fn by_key(&self) -> DStream<(K, (Time, V))> {
        self.records.map(|(time, (key, value))| (key, (time, value))).by_key()
    }
}

impl<T: Data> EventStream<T> {
    /// Makes a stage of a gate and what `build` adds behind it. `earliest` gives the earliest time
    /// that is not late under a watermark.
    #[track_caller]
    pub(super) fn gated_stage<R>(
        &self,
        kind: &'static str,
        earliest: impl Fn(Time) -> Time + Copy + Send + 'static,
        build: impl FnOnce(Timely<T>) -> DStream<R>,
    ) -> EventResults<R, (Time, T)> {
        let mut late = None;
        let results = self.timed.stage(kind, |timed| {
            let records = self.with(timed.clone()).gate(earliest);
            late = Some(records.tap(Tap::Side).outside_stage());
            build(Timely { gate: GateId(records.node()), records })
        });
        EventResults { results, late: late.expect("the stage was built") }
    }

    fn gate(&self, earliest: impl Fn(Time) -> Time + Copy + Send + 'static) -> DStream<(Time, T)> {
        let Self { disorder, idle, .. } = *self;
        let stampers = self.stampers.clone();
        self.timed.operator(NodeSpec::passing().with_state("watermark"), move |assembly| {
            let unset = Marks {
                watermark: Time::MIN,
                latest: Time::MIN,
                lanes: BTreeMap::new(),
                quiet: Duration::ZERO,
            };
            Gate {
                node: assembly.node,
                services: assembly.services.clone(),
                sources: assembly.services.plan.sources_of(assembly.node),
                from_stampers: stampers.iter().map(|&stamper| assembly.signal(stamper)).collect(),
                to_operator: assembly.signal(assembly.node),
                disorder,
                idle,
                earliest,
                marks: assembly.state.replicated("watermark", unset),
                late: assembly.port(Tap::Side),
                warnings: Throttle::default(),
            }
        })
    }
}
