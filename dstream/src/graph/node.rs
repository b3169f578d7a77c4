//! What is known of a node without its types.

use std::time::Duration;

use super::stage::StageId;
use crate::bad_record::OnBadRecord;

/// An index into the graph's nodes. Parents come before their children.
pub(crate) type NodeId = usize;

/// One of a node's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Edge {
    pub(crate) node: NodeId,
    pub(crate) tap: Tap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tap {
    Main,
    /// State snapshots, or late records.
    Side,
    /// Results of windows that are still open.
    Early,
    BadRecords,
}

/// How much of the order of a batch's records can change a result, and so must be the same in a
/// replay and on any number of workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Order {
    Any,
    /// The order of each key's records.
    PerKey,
    /// The order of all records.
    Total,
}

/// How a source's input comes back after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Splits describe input that can be read again.
    Reread,
    /// Splits carry their input, and are written ahead to the checkpoint if there is one.
    Log,
    /// Splits carry their input, and a crash loses those that were not committed.
    Lose,
}

/// What an operator declares about its node.
#[derive(Clone, Debug)]
pub(crate) struct NodeSpec {
    /// The order that the node's own logic depends on.
    pub(crate) needs: Order,
    /// Whether the order of its output follows from that of its input.
    pub(crate) keeps_order: bool,
    /// Whether it brings each key's records together, from anywhere in its input.
    pub(crate) routes_by_key: bool,
    /// Whether it holds all its input back until the batch closes.
    pub(crate) is_barrier: bool,
    pub(crate) window: Option<Window>,
    pub(crate) event_time: Option<EventTimeRole>,
    /// What its state means. A checkpoint that stored it under another signature is refused.
    pub(crate) signature: Option<String>,
    pub(crate) source: Option<SourceOptions>,
    /// Present if the node can meet bad records.
    pub(crate) bad_records: Option<BadRecordOptions>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub(crate) length: Duration,
    pub(crate) slide: Duration,
}

/// What a node has to do with event time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum EventTimeRole {
    /// It gives records their times, and tells later nodes how far those have come.
    Stamper(StamperOptions),
    /// It keeps the watermark of the operator behind it.
    Gate { drops_late: bool },
    /// It goes by a gate's watermark, and tells later nodes how far its results have come.
    Operator,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct StamperOptions {
    pub(crate) disorder: Duration,
    /// Absent unless the program has set it, and likewise below.
    pub(crate) idle_after: Option<Duration>,
    pub(crate) max_ahead: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SourceOptions {
    pub(crate) recovery: Recovery,
    /// In records a second.
    pub(crate) max_rate: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BadRecordOptions {
    pub(crate) policy: Option<OnBadRecord>,
    /// Whether the user asked for them as a stream.
    pub(crate) are_wanted: bool,
}

impl NodeSpec {
    /// A node that passes records on in their order, and whose results do not depend on it.
    pub(crate) fn passing() -> Self {
        Self {
            needs: Order::Any,
            keeps_order: true,
            routes_by_key: false,
            is_barrier: false,
            window: None,
            event_time: None,
            signature: None,
            source: None,
            bad_records: None,
        }
    }

    /// A node that passes records on in their order, but only at the close.
    pub(crate) fn shuffling() -> Self {
        Self { is_barrier: true, ..Self::passing() }
    }

    /// A node that emits as it takes each key's records in order, and perhaps more at the close.
    pub(crate) fn keyed() -> Self {
        Self { needs: Order::PerKey, ..Self::passing() }
    }

    /// A node that takes all its input, in the order that it `needs`, and emits only at the close.
    pub(crate) fn gathering(needs: Order) -> Self {
        Self { needs, keeps_order: false, is_barrier: true, ..Self::passing() }
    }

    pub(crate) fn source(recovery: Recovery) -> Self {
        let source = Some(SourceOptions { recovery, max_rate: None });
        Self { source, ..Self::passing().with_bad_records() }
    }

    /// Makes the node stateful. Put into `signature` every setting that changes what state means.
    pub(crate) fn with_state(self, signature: impl Into<String>) -> Self {
        Self { signature: Some(signature.into()), ..self }
    }

    /// Makes the node a stateful window of the kind `name`.
    pub(crate) fn with_window(self, name: &str, length: Duration, slide: Duration) -> Self {
        let signature =
            format!("{name} of {} ms every {} ms", length.as_millis(), slide.as_millis());
        Self {
            window: Some(Window { length, slide }),
            is_barrier: true,
            ..self.with_state(signature)
        }
    }

    pub(crate) fn with_event_time(self, role: EventTimeRole) -> Self {
        Self { event_time: Some(role), ..self }
    }

    pub(crate) fn with_bad_records(self) -> Self {
        Self { bad_records: Some(BadRecordOptions::default()), ..self }
    }
}

/// A node in its place in the graph.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) stage: StageId,
    pub(crate) parents: Vec<Edge>,
    pub(crate) spec: NodeSpec,
    /// The time between its batches.
    pub(crate) slide: Duration,
    /// Whether its records are those of the stream that its stage returned.
    pub(crate) is_stage_result: bool,
}
