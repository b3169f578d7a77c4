//! A [`RecurringTimer`] that never drifts, on any [`Clock`]. It has never heard of a batch.
//!
//! Tick `k` is exactly `start + k * period`, however slow the callback or late the wake-up. To hold
//! a clock of your own to that, copy this crate's `tests/drift.rs`.
//!
//! ```
//! use microbeat_timer::{ManualClock, RecurringTimer, Stop, Time};
//! use std::{sync::mpsc, time::Duration};
//!
//! let clock = ManualClock::new(Time::from_millis(1250));
//! let (send, ticks) = mpsc::channel();
//! let timer = RecurringTimer::new(clock.clone(), Duration::from_secs(1), "beat", move |time| {
//!     send.send(time.as_millis()).unwrap();
//! })?;
//! timer.start()?;
//! clock.advance(Duration::from_secs(3));
//! assert_eq!(ticks.iter().take(3).collect::<Vec<_>>(), [2000, 3000, 4000]);
//! assert_eq!(timer.stop(Stop::Now)?, Some(Time::from_millis(4000)));
//! # Ok::<(), microbeat_timer::TimerError>(())
//! ```

mod schedule;
mod timer;

pub use microbeat_clock::{Clock, Interrupt, ManualClock, SystemClock, Time, Wake};
pub use schedule::MissedTicks;
pub use timer::{RecurringTimer, Stop};

/// What can go wrong with a [`RecurringTimer`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TimerError {
    /// The period is zero, or finer than [`Time`] can count.
    #[error("a timer's period must be a whole, positive number of microseconds, not {0:?}")]
    InvalidPeriod(std::time::Duration),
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
