use std::time::{Duration, Instant, SystemTime};

use crate::{Clock, Interrupt, Time, Wake};

const MIN_SLICE: Duration = Duration::from_millis(25);
/// The system wakes a thread tens of microseconds late, so the end of a wait is spun instead.
const SPIN: Duration = Duration::from_micros(100);
/// The wall clock may lose this much in a slice without a step: the two readings are not atomic.
const STEP_TOLERANCE: Duration = Duration::from_millis(250);

/// The wall clock.
///
/// It waits in slices of a tenth of the wait, but at least 25 ms or what is left, and reads the
/// wall clock after each, so a step in either direction is noticed within one slice. It spins for
/// the last 100 µs, or the last tenth of a shorter wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        SystemTime::now().into()
    }

    fn wait_until(&self, target: Time, interrupt: &Interrupt) -> Wake {
        #[cfg(target_os = "linux")]
        let _slack = slack::Lowered::new();
        let sleep = |slice| {
            let began = Instant::now();
            interrupt.park(slice);
            began.elapsed()
        };
        wait_in_slices(target, interrupt, || self.now(), sleep)
    }
}

/// `sleep` returns the time that really passed.
fn wait_in_slices(
    target: Time,
    interrupt: &Interrupt,
    wall: impl Fn() -> Time,
    mut sleep: impl FnMut(Duration) -> Duration,
) -> Wake {
    let mut now = wall();
    let tenth = target.since(now) / 10;
    let slice = tenth.max(MIN_SLICE);
    let spin = tenth.min(SPIN);
    loop {
        if interrupt.is_raised() {
            return Wake::Interrupted;
        }
        if now >= target {
            return Wake::Reached(now);
        }
        let left = target.since(now).saturating_sub(spin);
        let slept = if left.is_zero() { Duration::ZERO } else { sleep(left.min(slice)) };
        let earliest = now + slept.saturating_sub(STEP_TOLERANCE);
        now = wall();
        if now < earliest.min(target) {
            return Wake::SteppedBack(now);
        }
    }
}

#[cfg(target_os = "linux")]
mod slack {
    use rustix::thread::set_current_timer_slack;
    use std::num::NonZeroU64;

    /// Stops Linux from delaying this thread's wake-ups by 50 µs. A refusal only costs precision.
    pub(super) struct Lowered(Option<NonZeroU64>);

    impl Lowered {
        pub(super) fn new() -> Self {
            let before = rustix::thread::current_timer_slack().ok().and_then(NonZeroU64::new);
            let _ = set_current_timer_slack(Some(NonZeroU64::MIN));
            Self(before)
        }
    }

    impl Drop for Lowered {
        fn drop(&mut self) {
            let _ = set_current_timer_slack(self.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    /// Waits from the epoch on a wall clock that steps by `step_ms` during the second slice.
    fn wait(target_ms: i64, step_ms: i64) -> (Wake, Vec<u128>) {
        let wall = Cell::new(0);
        let mut slices = Vec::new();
        let read = || Time::from_micros(wall.replace(wall.get() + 1));
        let sleep = |slice: Duration| {
            slices.push(slice.as_millis());
            let step = if slices.len() == 2 { step_ms * 1000 } else { 0 };
            wall.set(wall.get() + slice.as_micros() as i64 + step);
            slice
        };
        (wait_in_slices(Time::from_millis(target_ms), &Interrupt::new(), read, sleep), slices)
    }

    #[test]
    fn slices_are_a_tenth_but_at_least_25_ms_or_what_is_left() {
        let reached = |ms| Wake::Reached(Time::from_millis(ms));
        assert_eq!(wait(1000, 0), (reached(1000), [vec![100; 9], vec![99]].concat()));
        assert_eq!(wait(60, 0), (reached(60), vec![25, 25, 9]));
    }

    #[test]
    fn a_step_forwards_ends_the_wait_within_a_slice() {
        assert!(matches!(wait(1000, 5000), (Wake::Reached(_), slices) if slices.len() == 2));
    }

    #[test]
    fn a_step_back_is_reported_even_if_shorter_than_the_slice() {
        for (target, step) in [(1000, -3_600_000), (3_600_000, -1000)] {
            assert!(matches!(wait(target, step), (Wake::SteppedBack(_), s) if s.len() == 2));
        }
    }
}
