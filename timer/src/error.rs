use std::time::Duration;

use microbeat_clock::Time;

/// What can go wrong with a [`RecurringTimer`](crate::RecurringTimer).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TimerError {
    /// The period is zero, or finer than [`Time`] can count.
    #[error("a timer's period must be a whole, positive number of microseconds, not {0:?}")]
    InvalidPeriod(Duration),
    /// A timer runs once: it was started or stopped before.
    #[error("the timer was already started or stopped")]
    AlreadyStarted,
    /// The system refused a thread.
    #[error("cannot start the timer's thread: {0}")]
    Spawn(#[from] std::io::Error),
    /// The callback or the clock panicked, and no tick fired after that.
    #[error("the timer panicked at tick {time}: {message}")]
    Panicked {
        /// The tick that was being waited for or fired.
        time: Time,
        /// The panic's message.
        message: String,
    },
}
