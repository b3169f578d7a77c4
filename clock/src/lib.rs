//! Time as an input: a [`Clock`] tells the [`Time`] and waits for one.
//!
//! [`SystemClock`] follows the wall clock, and [`ManualClock`] moves only when a test says so.
//! Any wait can be cut short through an [`Interrupt`]. This crate knows nothing of timers.
//!
//! ```
//! use microbeat_clock::{Clock, Interrupt, ManualClock, Time, Wake};
//! use std::{thread, time::Duration};
//!
//! let clock = ManualClock::new(Time::EPOCH);
//! let alarm = Time::from_millis(500);
//! thread::scope(|scope| {
//!     let sleeper = scope.spawn(|| clock.wait_until(alarm, &Interrupt::new()));
//!     assert_eq!(clock.wait_for_waiter(), alarm);
//!     clock.advance(Duration::from_millis(500));
//!     assert_eq!(sleeper.join().unwrap(), Wake::Reached(alarm));
//! });
//! ```

mod background;
mod interrupt;
mod manual;
pub mod rfc3339;
#[cfg(feature = "serde")]
mod serde_form;
mod system;
mod time;

use std::sync::Arc;

pub use background::Background;
pub use interrupt::Interrupt;
pub use manual::ManualClock;
pub use system::SystemClock;
pub use time::Time;

/// A source of time that can be waited on.
pub trait Clock: Send + Sync + 'static {
    /// The current time. It may be earlier than the last reading.
    fn now(&self) -> Time;

    /// Blocks until `target` is reached, the clock steps back, or `interrupt` is raised.
    ///
    /// An implementation must never return [`Wake::Reached`] before `target`, and should block
    /// through [`Interrupt::park`], so that a raised interrupt is noticed at once.
    fn wait_until(&self, target: Time, interrupt: &Interrupt) -> Wake;

    /// Whether time passes while work is done. If not, work is never late, so callers finish
    /// whatever was available at a given time instead of cutting it short.
    fn is_realtime(&self) -> bool {
        true
    }
}

/// Why [`Clock::wait_until`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// The clock read this time, which is at or after the target.
    Reached(Time),
    /// The clock was set back and now reads this time. The target has not been reached.
    SteppedBack(Time),
    /// The interrupt was raised.
    Interrupted,
}

impl<C: Clock + ?Sized> Clock for Arc<C> {
    fn now(&self) -> Time {
        (**self).now()
    }

    fn wait_until(&self, target: Time, interrupt: &Interrupt) -> Wake {
        (**self).wait_until(target, interrupt)
    }

    fn is_realtime(&self) -> bool {
        (**self).is_realtime()
    }
}
