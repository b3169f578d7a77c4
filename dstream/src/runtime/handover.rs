//! What an engine is given when it starts, and gives when a batch closes.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::StageReport;
use crate::NamedChanges;

/// Where a run takes up.
#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// The time that slides are counted from.
    pub zero: Time,
    /// The time of the last batch that is part of `state`, or else `zero`.
    pub previous: Time,
    /// The [merged](crate::Changes::merge) state of every source and operator that has run before.
    pub state: NamedChanges,
    /// Input that was logged but never sealed. It goes into the first batch that is read.
    pub logged: NamedChanges,
}

/// What it takes to run a sealed batch again, besides the input that was logged for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SealedInput {
    /// The splits of each source.
    pub splits: NamedChanges,
    /// The partitions of each source that still had input.
    pub waiting: BTreeMap<String, Vec<u64>>,
    /// Whether sources were asked for input, as they are not for a batch that only catches up.
    pub was_read: bool,
}

/// A batch that has been computed, but not output.
#[derive(Debug, Default)]
pub struct Closed {
    /// What each stage did.
    pub stages: Vec<StageReport>,
    /// For each process, the records that it read and the time that its workers were busy.
    pub processes: Vec<(u64, Duration)>,
    /// The stage ids of the outputs that are due, in order.
    pub outputs: Vec<usize>,
    /// Whether it had no input and has no records to output.
    pub is_quiet: bool,
    /// The rest is filled only under [`Settings::durable`](crate::Settings::durable).
    pub input: SealedInput,
    /// How the sources' positions have moved.
    pub positions: NamedChanges,
    /// How the operators' state has changed.
    pub changes: NamedChanges,
}
