//! What the nodes of event time tell each other as a batch closes.

use std::time::Duration;

use foldhash::HashMap;
use microbeat_clock::Time;

use crate::graph::NodeId;
use crate::worker::{Assembly, Frontier, Partition, Signal};

/// How far the output of an `event_time` node or of an operator has come.
pub(super) struct Published {
    pub(super) frontier: Frontier,
    /// How much earlier than its own time the records in a result may be. A second `event_time` may
    /// give a result the time of any of them.
    pub(super) reach_back: Duration,
}

impl Default for Published {
    fn default() -> Self {
        Self { frontier: Frontier::NONE, reach_back: Duration::ZERO }
    }
}

/// What a gate tells the operator behind it.
pub(super) struct Watermark {
    /// Before the batch that is closing.
    pub(super) previous: Time,
    /// After it. It is [`Time::MAX`] once input has ended for good.
    pub(super) current: Time,
    /// What it was worked out from.
    pub(super) input: Frontier,
    /// Where records before the watermark came from, if the operator judges them. They are
    /// known by their time and the stable hash of their key.
    pub(super) suspects: HashMap<(Time, u64), Option<Partition>>,
}

impl Default for Watermark {
    fn default() -> Self {
        Self {
            previous: Time::MIN,
            current: Time::MIN,
            input: Frontier::NONE,
            suspects: HashMap::default(),
        }
    }
}

/// An operator's hold on the watermark: it reads its gate's, and publishes its own.
pub(super) struct Watermarks {
    pub(super) from_gate: Signal<Watermark>,
    to_later_nodes: Signal<Published>,
}

/// What an operator may still emit once it has dealt with the current watermark.
#[derive(Default)]
pub(super) struct HoldBack {
    /// How far before the watermark the time of such a result may be.
    pub(super) results: Duration,
    /// How far before it the time of a record in such a result may be.
    pub(super) records: Duration,
    /// Whether it emits only as records arrive, so that it can be idle when its input is.
    pub(super) needs_input: bool,
}

impl Watermarks {
    pub(super) fn new(assembly: &mut Assembly<'_>, gate: NodeId) -> Self {
        Self { from_gate: assembly.signal(gate), to_later_nodes: assembly.signal(assembly.node) }
    }

    pub(super) fn previous(&self) -> Time {
        self.from_gate.get().previous
    }

    pub(super) fn current(&self) -> Time {
        self.from_gate.get().current
    }

    /// Call it at the end of each close.
    pub(super) fn publish(&self, hold_back: HoldBack) {
        let Watermark { current, input, .. } = &*self.from_gate.get();
        let reached = *current - hold_back.results;
        // Results that wait for an idle input must not be overtaken, since they would then be late.
        let has_nothing_to_emit = hold_back.needs_input || input.latest == Time::MIN;
        let is_idle = input.hold() == Time::MAX && has_nothing_to_emit;
        let frontier = Frontier {
            latest: if *current == Time::MAX { input.latest } else { reached },
            slowest: Time::MAX,
            limit: if is_idle { Time::MAX } else { reached },
            quiet_for: input.quiet_for,
            held_by: input.held_by.clone(),
        };
        let reach_back = hold_back.records.saturating_sub(hold_back.results);
        self.to_later_nodes.set(Published { frontier, reach_back });
    }
}
