//! What the leader and the workers say to each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::budget::Load;
use super::frontier::{Sighting, StamperCutoff};
use super::position::Partition;
use super::report::StageReport;
use crate::bad_record::BadRecord;
use crate::batch::Batch;
use crate::error::RunError;
use crate::exchange::Packed;
use crate::graph::NodeId;
use crate::notice::Notice;
use crate::state::{Changes, StateChanges, StoredState};

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    /// Builds the nodes with their state. Answered by `Reply::Done`.
    Build { zero: Time, previous: Time, checkpoint_id: Option<u64>, state: Arc<StoredState> },
    /// Replaces the content of a side input in the worker's process. Answered by `Reply::Installed`.
    Install { side_input: usize, content: Arc<Changes> },
    /// Answered by `Reply::Read`.
    Read(Task),
    /// Answered by `Reply::Done`.
    Close(Cutoff),
    /// Prepares the closed batch at an output. Answered by `Reply::Prepared`.
    Prepare(NodeId),
}

/// A split, and where it stands in the input.
#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) partition: Partition,
    /// Orders the splits of all sources.
    pub(crate) sequence: u64,
    pub(crate) split: Packed,
}

/// What is settled about a batch once it takes no more input.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cutoff {
    pub(crate) batch: Batch,
    /// Whether sources were asked for input, as they are not for a batch that only catches up.
    pub(crate) was_read: bool,
    /// What the job's clock read.
    pub(crate) now: Time,
    /// By `event_time` node.
    pub(crate) stampers: BTreeMap<NodeId, StamperCutoff>,
    /// By source, the latest batch time at which all that was waiting has since been read.
    pub(crate) caught_up: BTreeMap<NodeId, Time>,
    /// Present in the replay of a batch that checkpoint format 1 holds.
    pub(crate) format_1: Option<Vec<Format1Lane>>,
}

/// A partition that had input waiting, and its latest time in the batch.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Format1Lane {
    pub(crate) partition: Partition,
    pub(crate) latest: Time,
}

/// A record that is late and stops the job. The leader adds what it knows of the partition.
#[derive(Serialize, Deserialize)]
pub(crate) struct LateRecord {
    pub(crate) node: NodeId,
    pub(crate) partition: Option<Partition>,
    pub(crate) time: Time,
    pub(crate) watermark: Time,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Installed,
    Read(SplitRead),
    Done {
        reports: Vec<StageReport>,
        changes: StateChanges,
        sightings: Vec<Sighting>,
    },
    Prepared(Result<Packed, Failure>),
    /// A node whose policy is to stop has met a bad record. It came through the node `via`, which
    /// is its source if that is known.
    Halt {
        via: NodeId,
        record: Box<BadRecord>,
    },
    Late(LateRecord),
    Notice(Notice),
    /// The worker's process was asked to stop.
    StopRequested,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SplitRead {
    /// With the split as its reader left it.
    pub(crate) task: Task,
    pub(crate) load: Load,
    pub(crate) sightings: Vec<Sighting>,
}

/// Tells the leader of a worker's failure, or the workers of how the run ended.
#[derive(Serialize, Deserialize)]
pub(crate) struct Alarm(pub(crate) Option<Failure>);

/// An error that stays whole within a process, and crosses to another as a [`RemoteError`].
pub(crate) enum Failure {
    Local(RunError),
    Remote(RemoteError),
}

/// The kinds of error that the receiver acts on are kept apart, and the rest are text.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RemoteError {
    Panicked { operator: String, message: String },
    PeerLost { peer: String, cause: String },
    Other(String),
}

impl RemoteError {
    /// `message` tells of the error, which may be that of a graph, `cause`.
    pub(crate) fn new(message: String, cause: Option<&RunError>) -> Self {
        match cause {
            Some(RunError::PeerLost { peer, cause }) => {
                Self::PeerLost { peer: peer.clone(), cause: cause.clone() }
            }
            // It ends up on the other process's dashboard, which must show no record.
            Some(RunError::BadRecord(bad)) => Self::Other(bad.without_content()),
            _ => Self::Other(message),
        }
    }
}

impl Failure {
    /// The error, which happened in `process`.
    pub(crate) fn into_error(self, process: usize) -> RunError {
        match self {
            Self::Local(error) => error,
            Self::Remote(RemoteError::Panicked { operator, message }) => RunError::Panicked {
                operator: format!("in process {process}: {operator}"),
                message,
            },
            Self::Remote(RemoteError::PeerLost { peer, cause }) => {
                RunError::PeerLost { peer, cause }
            }
            Self::Remote(RemoteError::Other(message)) => RunError::Remote { process, message },
        }
    }
}

impl Serialize for Failure {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let remote = match self {
            Self::Local(RunError::Panicked { operator, message }) => {
                RemoteError::Panicked { operator: operator.clone(), message: message.clone() }
            }
            Self::Local(error) => RemoteError::new(error.to_string(), Some(error)),
            Self::Remote(remote) => remote.clone(),
        };
        remote.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Failure {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RemoteError::deserialize(deserializer).map(Self::Remote)
    }
}
