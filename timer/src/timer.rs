use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use microbeat_clock::{Clock, Interrupt, Time, Wake};
use panic_message::panic_message;
use parking_lot::Mutex;

use crate::{MissedTicks, TimerError};

type Callback = Box<dyn FnMut(Time) + Send>;

/// Calls back once a period, on a thread of its own, with the scheduled time.
///
/// Dropping it is [`Stop::Now`].
pub struct RecurringTimer {
    name: String,
    missed: MissedTicks,
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// When a timer stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// No further tick fires. A callback that is running finishes.
    Now,
    /// After the pending tick and one more, as Spark's timer does. This waits for the clock.
    AfterNextTick,
}

struct Shared {
    clock: Box<dyn Clock>,
    period: Duration,
    interrupt: Interrupt,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first start or stop takes this.
    callback: Option<Callback>,
    thread_id: Option<ThreadId>,
    last_fired: Option<Time>,
    /// How many more ticks fire, once [`Stop::AfterNextTick`] has been asked for.
    ticks_left: Option<u8>,
    panic: Option<Panic>,
}

#[derive(Clone)]
struct Panic {
    /// The tick that was being waited for or fired.
    time: Time,
    message: String,
}

impl RecurringTimer {
    /// A timer that has not started. Its thread will be called `name`.
    ///
    /// # Errors
    /// [`TimerError::InvalidPeriod`] unless `period` is a whole, positive number of microseconds.
    pub fn new(
        clock: impl Clock,
        period: Duration,
        name: impl Into<String>,
        callback: impl FnMut(Time) + Send + 'static,
    ) -> Result<Self, TimerError> {
        if period.is_zero() || !period.subsec_nanos().is_multiple_of(1000) {
            return Err(TimerError::InvalidPeriod(period));
        }
        let state = Mutex::new(State { callback: Some(Box::new(callback)), ..State::default() });
        let shared = Shared { clock: Box::new(clock), period, interrupt: Interrupt::new(), state };
        Ok(Self {
            // A thread's name cannot hold a NUL.
            name: name.into().replace('\0', " "),
            missed: MissedTicks::default(),
            shared: Arc::new(shared),
            thread: Mutex::default(),
        })
    }

    /// Chooses what happens to missed ticks. By default they all fire.
    #[must_use]
    pub fn missed_ticks(mut self, policy: MissedTicks) -> Self {
        self.missed = policy;
        self
    }

    /// The next multiple of the period strictly after now.
    pub fn start_time(&self) -> Time {
        self.restart_time(Time::EPOCH)
    }

    /// The next time strictly after now that has the phase of `original_start`.
    pub fn restart_time(&self, original_start: Time) -> Time {
        self.shared.clock.now().floor(self.shared.period, original_start) + self.shared.period
    }

    /// Starts at [`start_time`](Self::start_time), and returns that.
    pub fn start(&self) -> Result<Time, TimerError> {
        self.start_at(self.start_time())
    }

    /// Starts with a first tick at `first`, which may be in the past, and returns that.
    ///
    /// # Errors
    /// [`TimerError::AlreadyStarted`] on a second start or after a stop.
    pub fn start_at(&self, first: Time) -> Result<Time, TimerError> {
        let mut state = self.shared.state.lock();
        let mut callback = state.callback.take().ok_or(TimerError::AlreadyStarted)?;
        let shared = self.shared.clone();
        let missed = self.missed;
        let began = shared.clock.now();
        let thread = thread::Builder::new().name(self.name.clone()).spawn(move || {
            let mut next = first;
            let run = AssertUnwindSafe(|| shared.run(&mut next, began, missed, &mut callback));
            if let Err(panic) = catch_unwind(run) {
                let message = panic_message(&panic).to_owned();
                shared.state.lock().panic = Some(Panic { time: next, message });
            }
        })?;
        state.thread_id = Some(thread.thread().id());
        *self.thread.lock() = Some(thread);
        Ok(first)
    }

    /// Stops the timer, waits for its thread, and returns the last time fired, if any.
    ///
    /// It can be called again and from several threads; [`Stop::Now`] cuts a slower stop short.
    /// From inside the callback it does not wait, and returns the tick being fired.
    ///
    /// # Errors
    /// [`TimerError::Panicked`] if a panic ended the timer.
    pub fn stop(&self, when: Stop) -> Result<Option<Time>, TimerError> {
        let mut state = self.shared.state.lock();
        match when {
            Stop::Now => self.shared.interrupt.raise(),
            Stop::AfterNextTick => {
                state.ticks_left.get_or_insert(2);
            }
        }
        let unused_callback = state.callback.take();
        let is_in_callback = state.thread_id == Some(thread::current().id());
        // Dropping the callback runs the caller's code, which must not find the lock held.
        drop(state);
        drop(unused_callback);

        if !is_in_callback {
            // The lock is held across the join so that a second caller waits too.
            let mut thread = self.thread.lock();
            if let Some(thread) = thread.take() {
                let _ = thread.join();
            }
        }
        let state = self.shared.state.lock();
        match state.panic.clone() {
            Some(Panic { time, message }) => Err(TimerError::Panicked { time, message }),
            None => Ok(state.last_fired),
        }
    }
}

impl Shared {
    fn run(&self, next: &mut Time, began: Time, missed: MissedTicks, callback: &mut Callback) {
        let mut has_fired = false;
        loop {
            let now = self.clock.now();
            // A first tick far ahead is the caller's choice, not a sign that the clock stepped back.
            if has_fired || now < began {
                *next = missed.adjust(*next, now, self.period);
            }
            let wake = self.clock.wait_until(*next, &self.interrupt);
            if self.interrupt.is_raised() {
                return;
            }
            match wake {
                Wake::Reached(now) if now >= *next => {
                    *next = missed.adjust(*next, now, self.period)
                }
                _ => continue,
            }

            has_fired = true;
            self.state.lock().last_fired = Some(*next);
            callback(*next);
            *next += self.period;
            if let Some(left) = &mut self.state.lock().ticks_left {
                *left -= 1;
                if *left == 0 {
                    return;
                }
            }
        }
    }
}

impl Drop for RecurringTimer {
    fn drop(&mut self) {
        // The panic hook has already reported a panicking callback.
        let _ = self.stop(Stop::Now);
    }
}

impl std::fmt::Debug for RecurringTimer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "RecurringTimer({:?}, every {:?})", self.name, self.shared.period)
    }
}
