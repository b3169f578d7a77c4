//! Keeps an operator's watermark, and turns aside the records that are late for it.

use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::format_1::{self, StoredLanes};
use super::lateness::Lateness;
use super::watermark::{Published, Watermark};
use crate::batch::Origin;
use crate::data::{Data, Key, stable_hash};
use crate::error::Flow;
use crate::graph::NodeId;
use crate::state::Replicated;
use crate::worker::{
    Assembly, Channel, Closing, Frontier, Operator, Partition, Port, Services, Signal,
};

/// A worker notes the partitions of at most so many suspects in a batch.
const MAX_SUSPECTS: usize = 4096;

/// How a stream's watermark follows from the frontiers before it.
#[derive(Clone)]
pub(super) struct WatermarkRule {
    /// The `event_time` nodes that the records first got their times from.
    pub(super) stampers: Vec<NodeId>,
    pub(super) disorder: Duration,
    pub(super) advance_when_idle: Option<Duration>,
}

/// What a gate does with the records before its watermark.
#[derive(Clone, Copy)]
pub(super) enum Limits {
    /// Those before `late_before` are late, and of those, the ones before `drop_before` do not pass.
    Fixed { late_before: Time, drop_before: Time },
    /// All pass, as suspects, because only the operator's state tells whether they are late.
    LeftToOperator,
}

impl Limits {
    /// For an operator that can use no record before the watermark.
    pub(super) fn strict(watermark: Time) -> Self {
        Self::Fixed { late_before: watermark, drop_before: watermark }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Marks {
    watermark: Time,
    /// The latest time that the input has reached.
    latest: Time,
    /// These two come from checkpoint format 1, and last until the next batch.
    #[serde(default, skip_serializing_if = "StoredLanes::is_empty")]
    lanes: StoredLanes,
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    quiet: Duration,
}

impl Marks {
    fn new(watermark: Time, latest: Time) -> Self {
        Self { watermark, latest, lanes: StoredLanes::new(), quiet: Duration::ZERO }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Suspect {
    time: Time,
    key_hash: u64,
    partition: Option<Partition>,
}

pub(super) struct Gate<K, V, F> {
    node: NodeId,
    services: Services,
    rule: WatermarkRule,
    from_earlier_nodes: Vec<Signal<Published>>,
    to_operator: Signal<Watermark>,
    marks: Replicated<Marks>,
    limits_under: F,
    /// Under the watermark of the last batch.
    limits: Limits,
    lateness: Lateness<(K, V)>,
    suspects: Vec<Suspect>,
    to_all_workers: Channel<Vec<Suspect>>,
}

impl<K: Key, V: Data, F: Fn(Time) -> Limits> Gate<K, V, F> {
    pub(super) fn new(assembly: &mut Assembly<'_>, rule: WatermarkRule, limits_under: F) -> Self {
        let node = assembly.node;
        let marks = assembly.state.replicated("watermark", Marks::new(Time::MIN, Time::MIN));
        let limits = limits_under(marks.get().watermark);
        let earlier_nodes = assembly.services.plan.frontiers_of(node);
        Self {
            node,
            services: assembly.services.clone(),
            from_earlier_nodes: earlier_nodes
                .into_iter()
                .map(|node| assembly.signal(node))
                .collect(),
            to_operator: assembly.signal(node),
            marks,
            limits_under,
            limits,
            lateness: Lateness::new(assembly, node, &rule.stampers),
            suspects: Vec::new(),
            to_all_workers: assembly.channel(),
            rule,
        }
    }

    fn input_frontier(&self, closing: &Closing<'_>) -> Frontier {
        let marks = self.marks.get();
        let mut input = Frontier { latest: marks.latest, ..Frontier::NONE };
        for earlier in &self.from_earlier_nodes {
            input.merge(&earlier.get().frontier);
        }
        if let Some(waiting) = &closing.cutoff.format_1 {
            let plan = &self.services.plan;
            input.limit = Time::MAX;
            input.slowest = format_1::slowest(plan, self.node, &marks.lanes, waiting, input.latest);
            let is_quiet =
                closing.cutoff.was_read && !input.quiet_for.is_zero() && input.slowest == Time::MAX;
            input.quiet_for =
                format_1::quiet_for(marks.quiet, plan.node(self.node).slide, is_quiet);
        }
        input
    }

    fn watermark_for(&self, input: &Frontier) -> Time {
        let is_advancing = self.rule.advance_when_idle.is_some_and(|idle| input.quiet_for >= idle);
        let reached = if is_advancing && !input.quiet_for.is_zero() && input.latest > Time::MIN {
            input.limit.min(input.latest + input.quiet_for)
        } else {
            input.latest.min(input.hold())
        };
        reached - self.rule.disorder
    }

    fn note_suspects(&mut self, chunk: &[(Time, (K, V))], watermark: Time) {
        let partition = self.services.position.partition();
        let room = MAX_SUSPECTS - self.suspects.len();
        for (time, (key, _)) in chunk.iter().filter(|(time, _)| *time < watermark).take(room) {
            self.suspects.push(Suspect { time: *time, key_hash: stable_hash(key), partition });
        }
    }
}

impl<K: Key, V: Data, F: Fn(Time) -> Limits + 'static> Operator<(Time, (K, V))> for Gate<K, V, F> {
    type Out = (Time, (K, V));

    fn push(
        &mut self,
        origin: &Origin,
        chunk: &mut Vec<Self::Out>,
        out: &mut Port<Self::Out>,
    ) -> Flow {
        let watermark = self.marks.get().watermark;
        match self.limits {
            Limits::LeftToOperator => self.note_suspects(chunk, watermark),
            Limits::Fixed { late_before, drop_before } => {
                if chunk.iter().any(|(time, _)| *time < late_before) {
                    let mut late: Vec<_> =
                        chunk.iter().filter(|(time, _)| *time < late_before).cloned().collect();
                    chunk.retain(|(time, _)| *time >= drop_before);
                    self.lateness.take(
                        origin,
                        &mut late,
                        watermark,
                        self.services.position.partition(),
                    )?;
                }
            }
        }
        out.forward(origin, chunk)
    }

    fn close(&mut self, closing: &Closing<'_>, _: &mut Port<Self::Out>) -> Flow {
        let previous = self.marks.get().watermark;
        let input = self.input_frontier(closing);
        let mut current = previous.max(self.watermark_for(&input));
        if current != Time::MAX {
            let mut report = self.services.meter.report(self.node);
            report.watermark = (current != Time::MIN).then_some(current);
            report.watermark_held_by.clone_from(&input.held_by);
        }
        if closing.cutoff.batch.last {
            current = Time::MAX;
        }
        self.marks.set(Marks::new(current, input.latest));
        self.limits = (self.limits_under)(current);

        let mut watermark = Watermark { previous, current, input, ..Watermark::default() };
        if let Limits::LeftToOperator = self.limits {
            if !self.suspects.is_empty() {
                self.to_all_workers.send_to_all(&std::mem::take(&mut self.suspects))?;
            }
            for Suspect { time, key_hash, partition } in self.to_all_workers.receive()?.concat() {
                watermark.suspects.insert((time, key_hash), partition);
            }
        }
        self.to_operator.set(watermark);
        Ok(())
    }
}
