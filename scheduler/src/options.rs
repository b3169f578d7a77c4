use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::{Clock, SystemClock};

/// How a [`JobScheduler`](crate::JobScheduler) runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The batch interval.
    pub interval: Duration,
    /// What ticks and delays follow. The system's by default.
    pub clock: Arc<dyn Clock>,
    /// The most missed ticks that are all run; a longer gap is jumped. 100 by default.
    pub max_missed_ticks: u32,
    /// Whether to stop once the input is used up, and to close a full batch without a tick.
    pub drain: bool,
}

impl Options {
    /// The defaults.
    pub fn new(interval: Duration) -> Self {
        Self { interval, clock: Arc::new(SystemClock), max_missed_ticks: 100, drain: false }
    }
}
