use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use microbeat_dstream::{GraphError, RunError};
use microbeat_scheduler::{CheckpointError, SchedulerError};

/// Why a job could not start, or did not end well.
///
/// `Debug` gives the message too, so that it reads well when `main` returns it.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A setting makes no sense.
    #[error("{0}")]
    Conf(String),
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error("the context was already started")]
    AlreadyStarted,
    #[error("the context was stopped, and cannot be started again: make a new one")]
    Stopped,
    #[error("the context was never started")]
    NotStarted,
    #[error("a job cannot wait for its own termination from a listener, an output or an operator")]
    WaitsForItself,
    /// A source, an operator, an output, a listener or the checkpoint failed.
    #[error(transparent)]
    Job(Arc<SchedulerError>),
    #[error("the job did not stop within {0:?}, and its open batch was abandoned")]
    StopTimedOut(Duration),
    #[error("the job's thread panicked: {0}")]
    Panicked(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: Arc<io::Error> },
    /// The processes of a cluster could not be joined.
    #[error("{0}")]
    Cluster(String),
}

impl Error {
    /// The failure of a source, an operator or an output, if that is the cause.
    pub fn run_error(&self) -> Option<&RunError> {
        let Self::Job(error) = self else { return None };
        error.run_error()
    }

    /// The problem with the checkpoint, if that is the cause.
    pub fn checkpoint_error(&self) -> Option<&CheckpointError> {
        let Self::Job(error) = self else { return None };
        match &**error {
            SchedulerError::Checkpoint(error) => Some(error),
            _ => None,
        }
    }

    /// For `map_err`. The `action` completes the message "cannot ...".
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.into(), cause: Arc::new(cause) }
    }
}

impl From<SchedulerError> for Error {
    fn from(error: SchedulerError) -> Self {
        match error {
            SchedulerError::Start(RunError::Graph(error)) => Self::Graph(error),
            error => Self::Job(Arc::new(error)),
        }
    }
}

impl From<CheckpointError> for Error {
    fn from(error: CheckpointError) -> Self {
        SchedulerError::from(error).into()
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
