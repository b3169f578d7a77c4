//! Keeps an operator's watermark, and turns aside the records that are late for it.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::EventStream;
use crate::changes::WATERMARK_SUFFIX;
use crate::notice::Throttle;
use crate::plan::{NodeId, Spec, Stored, Tap};
use crate::runtime::{Context, Flow, Lane, Operator, Port, Restore};
use crate::{Changes, DStream, Data, Origin};

/// The same on every worker.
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
    stampers: Vec<NodeId>,
    disorder: Duration,
    idle: Option<Duration>,
    /// The earliest time that is not late under a watermark.
    earliest: F,
    marks: Marks,
    is_unsaved: bool,
    late: Port<(Time, T)>,
    warnings: Throttle,
}

impl<T: Data, F: Fn(Time) -> Time + 'static> Operator<(Time, T)> for Gate<T, F> {
    type Out = (Time, T);

    fn push(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<(Time, T)>,
        out: &mut Port<(Time, T)>,
    ) -> Flow {
        let earliest = (self.earliest)(self.marks.watermark);
        if let Some((time, _)) = chunk.iter().find(|(time, _)| *time < earliest) {
            if self.warnings.allows() {
                let (operator, watermark) =
                    (cx.plan.specs[self.node].label(), self.marks.watermark);
                log::warn!(
                    "{operator}: records are late, such as one at {time} under a watermark of {watermark}"
                );
            }
            let mut late: Vec<_> = chunk.extract_if(.., |(time, _)| *time < earliest).collect();
            cx.report(self.node).late_records += late.len() as u64;
            self.late.forward(origin, &mut late)?;
        }
        out.forward(origin, chunk)
    }

    fn close(&mut self, cx: &Context, _: &mut Port<(Time, T)>) -> Flow {
        let seen: Vec<(Option<Lane>, Time)> = (cx.event_times.borrow().iter())
            .filter(|((stamper, _), _)| self.stampers.contains(stamper))
            .map(|(&(_, lane), &time)| (lane, time))
            .collect();
        (0..cx.workers())
            .filter(|_| !seen.is_empty())
            .try_for_each(|to| cx.send(self.node, to, seen.clone()))?;
        let named = |(source, partition): Lane| (cx.plan.specs[source].state_name(), partition);

        // A lane that has input but has shown no time yet could hold any time at all.
        let mut marks = Marks { lanes: BTreeMap::new(), ..self.marks };
        for (source, partitions) in
            cx.waiting.borrow().iter().filter(|(source, _)| cx.plan.feeds(*source, self.node))
        {
            for lane in partitions.iter().map(|&partition| named((*source, partition))) {
                let so_far = self.marks.lanes.get(&lane).copied().unwrap_or(Time::MIN);
                marks.lanes.insert(lane, so_far);
            }
        }
        let seen = cx.receive::<Vec<(Option<Lane>, Time)>>(self.node)?.concat();
        let is_quiet = seen.is_empty() && marks.lanes.is_empty();
        for (lane, time) in seen {
            marks.latest = marks.latest.max(time);
            // Times that were given after a shuffle have no lane, and can only speak for all.
            let lane = lane.map(named);
            let lanes = marks
                .lanes
                .iter_mut()
                .filter(|(other, _)| lane.as_ref().is_none_or(|lane| lane == *other));
            lanes.for_each(|(_, so_far)| *so_far = time.max(*so_far));
        }
        let slowest = marks.lanes.values().min().copied().unwrap_or(marks.latest);
        marks.watermark = marks.watermark.max(slowest - self.disorder);

        if let Some(idle) = self.idle.filter(|_| marks.latest > Time::MIN && cx.was_read.get()) {
            marks.quiet = if is_quiet {
                marks.quiet + cx.plan.specs[self.node].slide
            } else {
                Duration::ZERO
            };
            if is_quiet && marks.quiet >= idle {
                marks.watermark = marks.watermark.max(marks.latest + marks.quiet - self.disorder);
            }
        }

        self.is_unsaved |= marks != self.marks;
        cx.report(self.node).watermark =
            Some(marks.watermark).filter(|mark| ![Time::MIN, Time::MAX].contains(mark));
        if cx.batch.get().last {
            marks.watermark = Time::MAX;
        }
        cx.watermarks.borrow_mut().insert(self.node, marks.watermark);
        self.marks = marks;
        Ok(())
    }

    fn restore(&mut self, cx: &Context, mut from: Restore<'_>) -> Flow {
        from.load(|()| true, |(), marks| self.marks = marks)?;
        cx.watermarks.borrow_mut().insert(self.node, self.marks.watermark);
        Ok(())
    }

    fn save(&mut self, cx: &Context, changes: &mut Changes) -> Flow {
        if std::mem::take(&mut self.is_unsaved) && cx.index() == 0 {
            changes.put(&(), &self.marks)?;
        }
        Ok(())
    }
}

/// What passes a gate, and what does not.
pub(super) struct Gated<T> {
    pub(super) timely: DStream<(Time, T)>,
    pub(super) late: DStream<(Time, T)>,
    pub(super) watermark: Watermark,
}

/// Lets an operator behind a gate read its watermark.
#[derive(Clone, Copy)]
pub(super) struct Watermark(NodeId);

impl Watermark {
    /// As of the end of the batch that is being closed.
    pub(super) fn get(self, cx: &Context) -> Time {
        cx.watermarks.borrow()[&self.0]
    }
}

impl<T: Data> EventStream<T> {
    #[track_caller]
    pub(super) fn gate(&self, earliest: impl Fn(Time) -> Time + Copy + Send + 'static) -> Gated<T> {
        let stored = Some(Stored { suffix: WATERMARK_SUFFIX, signature: "watermark".into() });
        let (stampers, disorder, idle) = (self.stampers.clone(), self.disorder, self.idle);
        let timely = self.timed.unary(Spec { stored, ..Spec::new("gate") }, move |assembly| Gate {
            node: assembly.node,
            stampers: stampers.clone(),
            disorder,
            idle,
            earliest,
            marks: Marks {
                watermark: Time::MIN,
                latest: Time::MIN,
                lanes: BTreeMap::new(),
                quiet: Duration::ZERO,
            },
            is_unsaved: false,
            late: assembly.port(Tap::Side),
            warnings: Throttle::default(),
        });
        Gated { late: timely.tap(Tap::Side), watermark: Watermark(timely.edge.node), timely }
    }
}

impl<K: crate::Key, V: crate::Storable> Gated<(K, V)> {
    /// What passes, on the worker that owns its key.
    #[track_caller]
    pub(super) fn by_key(&self) -> DStream<(K, (Time, V))> {
        self.timely.map(|(time, (key, value))| (key, (time, value))).by_key()
    }
}
