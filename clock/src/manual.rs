use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::{Clock, Interrupt, Time, Wake};

/// A clock that moves only when told to. Clones share their time.
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    parked: Condvar,
}

#[derive(Debug, Default)]
struct State {
    now: Time,
    /// Waiters that have seen `now` and parked. Moving the clock empties this.
    waiters: Vec<Waiter>,
}

#[derive(Debug)]
struct Waiter {
    thread: std::thread::ThreadId,
    target: Time,
    interrupt: Interrupt,
}

impl ManualClock {
    /// A clock that reads `now`.
    pub fn new(now: Time) -> Self {
        let clock = Self::default();
        clock.set(now);
        clock
    }

    /// Moves the clock, forwards or back.
    pub fn set(&self, now: Time) {
        self.change(|_| now);
    }

    /// Moves the clock forwards.
    pub fn advance(&self, by: Duration) {
        self.change(|now| now + by);
    }

    /// How many threads have seen the current time and are parked until a later one.
    pub fn waiters(&self) -> usize {
        self.0.state.lock().waiters.len()
    }

    /// Blocks until a thread has seen the current time and parked, and returns the earliest target.
    /// After a move of the clock, this is how a test knows that a timer has done all that was due.
    pub fn wait_for_waiter(&self) -> Time {
        let mut state = self.0.state.lock();
        loop {
            match state.waiters.iter().map(|waiter| waiter.target).min() {
                Some(target) => return target,
                None => self.0.parked.wait(&mut state),
            }
        }
    }

    fn change(&self, to: impl FnOnce(Time) -> Time) {
        let mut state = self.0.state.lock();
        state.now = to(state.now);
        for waiter in state.waiters.drain(..) {
            waiter.interrupt.nudge();
        }
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Time {
        self.0.state.lock().now
    }

    fn wait_until(&self, target: Time, interrupt: &Interrupt) -> Wake {
        let thread = std::thread::current().id();
        let mut last_seen = Time::MIN;
        loop {
            let mut state = self.0.state.lock();
            state.waiters.retain(|waiter| waiter.thread != thread);
            if interrupt.is_raised() {
                return Wake::Interrupted;
            }
            if state.now >= target {
                return Wake::Reached(state.now);
            }
            if state.now < last_seen {
                return Wake::SteppedBack(state.now);
            }
            last_seen = state.now;
            state.waiters.push(Waiter { thread, target, interrupt: interrupt.clone() });
            self.0.parked.notify_all();
            drop(state);
            interrupt.park(Duration::MAX);
        }
    }

    fn is_realtime(&self) -> bool {
        false
    }
}
