use std::time::Duration;

use crate::bad_record::BadRecord;

/// The error of every fallible closure, source and sink.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a step of an operator, a source or a sink returns.
pub(crate) type Flow = Result<(), BoxError>;

/// A fault in how a graph was put together. Operators are named with the user's file and line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum GraphError {
    #[error("the graph has no output, so nothing would be computed: add one, such as `print()`")]
    NoOutput,
    #[error("the graph was already started")]
    AlreadyStarted,
    #[error("the batch interval must be a whole, positive number of milliseconds, not {0:?}")]
    InvalidInterval(Duration),
    #[error("{operator} came after `start`: the graph must be complete before it starts")]
    ChangedAfterStart { operator: String },
    #[error(
        "{operator}: the window of {window:?} must be a positive multiple of its parent's slide of {parent:?}"
    )]
    WindowNotMultiple { operator: String, window: Duration, parent: Duration },
    #[error(
        "{operator}: the slide of {slide:?} must be a positive multiple of its parent's slide of {parent:?}"
    )]
    SlideNotMultiple { operator: String, slide: Duration, parent: Duration },
    #[error("{operator}: its parents must have the same slide, but have {left:?} and {right:?}")]
    SlideMismatch { operator: String, left: Duration, right: Duration },
    #[error(
        "{first} and {second} could be confused in a checkpoint: give each its own `.named(\"..\")`. \
         One that has run unnamed keeps its state under `.named({default:?})`"
    )]
    NeedsNames { first: String, second: String, default: String },
    #[error(
        "{first} and {second} would both keep their state under the name {name:?}: give each its own"
    )]
    DuplicateName { first: String, second: String, name: String },
    #[error("{operator}: {problem}")]
    Invalid { operator: String, problem: String },
}

/// Why a running graph cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum RunError {
    #[error("{operator} failed: {cause}")]
    Failed { operator: String, cause: BoxError },
    #[error("{operator} panicked: {message}")]
    Panicked { operator: String, message: String },
    #[error("{}. {}", .0, .0.advice())]
    BadRecord(Box<BadRecord>),
    #[error(
        "the stored state {name:?} does not fit {operator}: {cause}. Make the type read what was \
         stored (`#[serde(default)]` for a new field, `#[serde(alias)]` for a renamed one), or give \
         the state up with `discard_state({name:?})`"
    )]
    State { name: String, operator: String, cause: BoxError },
    #[error("the state {name:?} of {operator} cannot be saved: {cause}")]
    Unsavable { name: String, operator: String, cause: BoxError },
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// An error in another process, which arrives as text.
    #[error("in process {process}: {message}")]
    Remote { process: usize, message: String },
    #[error("lost {peer}: {cause}")]
    PeerLost { peer: String, cause: String },
    /// [`Control::abort`](crate::Control::abort) was called.
    #[error("the batch was abandoned")]
    Aborted,
}

impl RunError {
    /// Whether an output returned this error, as opposed to panicking or losing its workers.
    pub fn can_be_retried(&self) -> bool {
        matches!(self, Self::Failed { .. } | Self::Remote { .. })
    }

    /// A failure that no operator is to blame for.
    pub(crate) fn engine(cause: impl Into<BoxError>) -> Self {
        Self::Failed { operator: "the engine".into(), cause: cause.into() }
    }
}
