use std::io;
use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::RunError;

/// Why a job could not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum SchedulerError {
    #[error(transparent)]
    Start(RunError),
    #[error("in the batch at {}, {error}", time.rfc3339())]
    Batch { time: Time, error: RunError },
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error(transparent)]
    Timer(#[from] microbeat_timer::TimerError),
    #[error("a listener panicked: {0}")]
    Listener(String),
}

impl SchedulerError {
    pub(crate) fn in_batch(time: Time) -> impl FnOnce(RunError) -> Self {
        move |error| Self::Batch { time, error }
    }

    /// The message, but without the cause of a bad record, which may quote it.
    pub(crate) fn without_content(&self) -> String {
        match self.run_error() {
            Some(RunError::BadRecord(bad)) => bad.without_content(),
            _ => self.to_string(),
        }
    }

    /// The graph's error, if that is the cause.
    pub fn run_error(&self) -> Option<&RunError> {
        match self {
            Self::Start(error) | Self::Batch { error, .. } => Some(error),
            _ => None,
        }
    }
}

/// A checkpoint cannot be read, written or used. Unless a write failed, it was left as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum CheckpointError {
    #[error("cannot {action} {place}: {cause}")]
    Io { action: &'static str, place: String, cause: io::Error },
    #[error("the checkpoint {place} is in use by another job")]
    InUse { place: String },
    #[error("another job has taken over the checkpoint, and has written {file}")]
    Deposed { file: String },
    #[error("there is no checkpoint in {place}")]
    Missing { place: String },
    #[error(
        "the checkpoint file {file} {problem}. Restore it from a copy, or start afresh with `create_on_error`"
    )]
    Damaged { file: String, problem: String },
    #[error(
        "the checkpoint {place} ends with the batch at {}, but its job has saved the batch at {}, so it \
         has lost its last files or is an old copy. Restore the files. Or remove {marker} to go on from \
         here, which outputs the input since then again",
        known.rfc3339(),
        saved.rfc3339()
    )]
    Behind { place: String, known: Time, saved: Time, marker: String },
    #[error("the checkpoint file {file} has format version {version}, which needs a later release")]
    Version { file: String, version: u32 },
    #[error(
        "the checkpoint {place} was made with a batch interval of {stored:?}, not {wanted:?}. \
         Keep that interval, or use a new directory"
    )]
    Interval { place: String, stored: Duration, wanted: Duration },
    #[error(
        "the checkpoint holds the state {name:?} ({stored}), but nothing in the graph has that name. \
         Call `.named({name:?})` on the stream that should have it, or give it up with `discard_state({name:?})`"
    )]
    NoOwner { name: String, stored: String },
    #[error(
        "the state {name:?} was stored by a {stored}, but now belongs to a {wanted}. \
         Change that back, or give it up with `discard_state({name:?})` for one run"
    )]
    Changed { name: String, stored: String, wanted: String },
}
