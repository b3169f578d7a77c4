use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

/// The bounds of an event-time window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    /// Its first instant.
    pub start: Time,
    /// The first instant after it.
    pub end: Time,
}
