//! What worker 0 and the other workers say to each other.

use std::sync::Arc;

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use super::StageReport;
use super::mesh::Packed;
use crate::plan::NodeId;
use crate::{BadRecord, Batch, Changes, Notice, RunError};

#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    /// Answered by `Reply::Done`.
    Restore { zero: Time, previous: Time, state: Arc<Vec<(NodeId, Changes)>> },
    /// Answered by `Reply::Read`.
    Read(Task),
    /// Answered by `Reply::Done`.
    Close { batch: Batch, was_read: bool, waiting: Vec<(NodeId, Vec<u64>)> },
    /// Answered by `Reply::Prepared`.
    Prepare(NodeId),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) node: NodeId,
    /// Orders the splits of all sources.
    pub(super) sequence: u64,
    pub(super) partition: u64,
    pub(super) split: Packed,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Read {
        task: Task,
        records: u64,
        held: usize,
    },
    Done {
        reports: Vec<StageReport>,
        changes: Vec<(NodeId, Changes)>,
    },
    Prepared(Result<Packed, Failure>),
    /// A node whose policy is to stop has met a bad record, from this source if that is known.
    Halt(NodeId, Box<BadRecord>),
    Notice(Notice),
    StopRequested,
}

/// On `Channel::Alarm`: a worker's failure, to worker 0, or how the run ended, from it.
#[derive(Serialize, Deserialize)]
pub(super) struct Alarm(pub(super) Option<Failure>);

/// An error that stays whole within a process, and crosses to another as text.
pub(super) enum Failure {
    Here(RunError),
    Told(Told),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Told {
    Error(String),
    /// Kept apart, because the other processes may wait for the peer to return.
    PeerLost {
        peer: String,
        cause: String,
    },
}

impl Told {
    pub(super) fn new(message: String, error: Option<&RunError>) -> Self {
        match error {
            Some(RunError::PeerLost { peer, cause }) => {
                Self::PeerLost { peer: peer.clone(), cause: cause.clone() }
            }
            // It ends up on the other process's dashboard.
            Some(RunError::BadRecord(bad)) => Self::Error(bad.without_content()),
            _ => Self::Error(message),
        }
    }
}

impl Failure {
    pub(super) fn into_error(self, process: usize) -> RunError {
        match self {
            Self::Here(error) => error,
            Self::Told(Told::Error(message)) => RunError::Remote { process, message },
            Self::Told(Told::PeerLost { peer, cause }) => RunError::PeerLost { peer, cause },
        }
    }
}

impl Serialize for Failure {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Here(error) => Told::new(error.to_string(), Some(error)).serialize(serializer),
            Self::Told(told) => told.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Failure {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Told::deserialize(deserializer).map(Self::Told)
    }
}
