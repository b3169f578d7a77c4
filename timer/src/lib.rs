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

mod error;
mod schedule;
mod timer;

pub use error::TimerError;
pub use microbeat_clock::{Clock, Interrupt, ManualClock, SystemClock, Time, Wake};
pub use schedule::MissedTicks;
pub use timer::{RecurringTimer, Stop};
