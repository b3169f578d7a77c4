//! What an engine and its caller hand each other.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::mailbox::Notices;
use super::sink::SavedBatch;
use crate::error::RunError;
use crate::graph::StageInfo;
use crate::state::{NamedChanges, StateChanges, StoredState};
use crate::worker::{StageReport, StamperCutoff};

/// What a caller must know of a graph before it resumes it.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// Its stages, parents first.
    pub stages: Vec<StageInfo>,
    /// What each source and stateful operator is, by the name that its state is stored under. It is
    /// filled only under [`Settings::durable`](crate::Settings::durable).
    pub signatures: BTreeMap<String, String>,
    /// The latest batch time that any of its sinks holds.
    pub latest_output: Option<Time>,
    /// The latest batch that any of its sinks holds from a run with the same checkpoint.
    pub last_saved: Option<SavedBatch>,
    /// What its sources and operators have to tell.
    pub notices: Notices,
}

/// Where a run takes up.
#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// The time that slides are counted from.
    pub zero: Time,
    /// The time of the last batch that is part of `state`, or else `zero`.
    pub previous: Time,
    /// The state of operators, and the positions of sources.
    pub state: StoredState,
    /// Input that was logged but never sealed. It goes into the first batch that is read.
    pub logged: NamedChanges,
    /// Whether the first batch will be one that was sealed before a crash.
    pub begins_with_replay: bool,
}

/// How hard sources look for input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// At what is cheap to see.
    Quick,
    /// At everything that exists now.
    Thorough,
    /// They accept no more from now on, and give all that they have accepted.
    Final,
}

/// How far reading has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There is more to do at once.
    Working,
    /// All that the open batch can have now was read.
    Idle,
    /// The open batch holds its budget.
    Full,
    /// Every source has ended, and all was read.
    Ended,
}

/// Where the open batch stands after some reading.
#[derive(Debug)]
pub struct Reading {
    /// Whether there is more to read.
    pub progress: Progress,
    /// The records that the batch has so far.
    pub records: u64,
    /// The longest that the caller may park before it reads again. New input unparks it sooner.
    pub poll_within: Duration,
    /// Input from receivers that is due to be written ahead.
    pub log: NamedChanges,
    /// Whether the job should stop gracefully: it was asked to, or has met an error that
    /// [`Engine::end`](crate::Engine::end) gives once the input that was accepted is output.
    pub wants_to_stop: bool,
}

impl From<Progress> for Reading {
    fn from(progress: Progress) -> Self {
        let log = NamedChanges::new();
        Self { progress, records: 0, poll_within: Duration::MAX, log, wants_to_stop: false }
    }
}

/// What it takes to run a sealed batch again, besides the input that was logged for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SealedInput {
    /// The splits of each source.
    pub splits: NamedChanges,
    /// How far time had come. Checkpoint format 1 does not have it.
    #[serde(default)]
    pub progress: Option<TimeProgress>,
    /// What that format has instead: the partitions of each source that still had input.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub waiting: BTreeMap<String, Vec<u64>>,
    /// Whether sources were asked for input, as they are not for a batch that only catches up. If
    /// so, the batch has all input that was written ahead.
    pub was_read: bool,
}

/// The watermarks and the timeouts that a batch was closed under, which depend on the clock and on
/// what was waiting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeProgress {
    pub(super) now: Time,
    pub(super) stampers: BTreeMap<String, StamperCutoff>,
    pub(super) caught_up: BTreeMap<String, Time>,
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
    /// Its input. Splits are kept, here and below, only under [`Settings::durable`](crate::Settings::durable).
    pub input: SealedInput,
    /// Its input from receivers that has not been written ahead yet.
    pub log: NamedChanges,
    /// How the sources' positions have moved.
    pub positions: StateChanges,
    /// How the operators' state has changed.
    pub changes: StateChanges,
}

/// How a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The job is over, and its sources stop.
    ForGood,
    /// A cluster rolls back, so the sources go on, for the next engine.
    ForRollback,
}

/// What is left when a run ends.
#[derive(Debug, Default)]
pub struct Remains {
    /// Input that receivers accepted and no batch has taken, to be written ahead.
    pub log: NamedChanges,
    /// What made the graph want to stop, or went wrong as it did. It ends the job for good.
    pub error: Option<RunError>,
}
