//! Starting, stopping, and misuse.

use microbeat_timer::{ManualClock, MissedTicks, RecurringTimer, Stop, Time, TimerError};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::{thread, time::Duration};

const SECOND: Duration = Duration::from_secs(1);

fn recording(now_ms: i64) -> (ManualClock, RecurringTimer, mpsc::Receiver<i64>) {
    let clock = ManualClock::new(Time::from_millis(now_ms));
    let (send, ticks) = mpsc::channel();
    let timer = RecurringTimer::new(clock.clone(), SECOND, "beat", move |time| {
        assert_eq!(thread::current().name(), Some("beat"));
        send.send(time.as_millis()).unwrap();
    });
    (clock, timer.unwrap(), ticks)
}

/// A started timer whose callback stops it, and the results of those stops.
fn self_stopping(when: Stop) -> (Arc<RecurringTimer>, mpsc::Receiver<Option<Time>>) {
    let clock = ManualClock::default();
    let (send, results) = mpsc::channel();
    let own = Arc::new(OnceLock::<Weak<RecurringTimer>>::new());
    let handle = own.clone();
    let callback = move |_| {
        send.send(handle.wait().upgrade().unwrap().stop(when).unwrap()).unwrap();
    };
    let timer = Arc::new(RecurringTimer::new(clock.clone(), SECOND, "beat", callback).unwrap());
    own.set(Arc::downgrade(&timer)).unwrap();
    timer.start().unwrap();
    clock.advance(10 * SECOND);
    (timer, results)
}

#[test]
fn start_times_are_strictly_after_now() {
    let (_, timer, _) = recording(2000);
    assert_eq!(timer.start_time(), Time::from_millis(3000));
    assert_eq!(timer.restart_time(Time::from_millis(-750)), Time::from_millis(2250));
}

#[test]
fn a_zero_period_is_refused() {
    let timer = RecurringTimer::new(ManualClock::default(), Duration::ZERO, "beat", |_| ());
    assert!(matches!(timer, Err(TimerError::InvalidPeriod(_))));
}

#[test]
fn a_timer_starts_once() {
    let (_, timer, _ticks) = recording(0);
    timer.start().unwrap();
    assert!(matches!(timer.start(), Err(TimerError::AlreadyStarted)));
    let (_, unstarted, _) = recording(0);
    assert_eq!(unstarted.stop(Stop::AfterNextTick).unwrap(), None);
    assert!(matches!(unstarted.start(), Err(TimerError::AlreadyStarted)));
}

#[test]
fn a_stop_from_the_callback_does_not_hang() {
    for (when, fired) in [(Stop::Now, &[1000][..]), (Stop::AfterNextTick, &[1000, 2000])] {
        let (timer, results) = self_stopping(when);
        let seen: Vec<_> = results.iter().map(|time| time.unwrap().as_millis()).collect();
        assert_eq!(seen, fired);
        assert_eq!(timer.stop(when).unwrap().map(Time::as_millis), fired.last().copied());
    }
}

#[test]
fn a_slow_stop_fires_the_pending_tick_and_one_more() {
    let (clock, timer, ticks) = recording(0);
    timer.start().unwrap();
    thread::scope(|scope| {
        let stopper = scope.spawn(|| timer.stop(Stop::AfterNextTick).unwrap());
        while !stopper.is_finished() {
            clock.advance(SECOND);
            thread::yield_now();
        }
        let fired: Vec<_> = ticks.try_iter().collect();
        assert!(fired.len() >= 2);
        assert_eq!(stopper.join().unwrap().map(Time::as_millis), fired.last().copied());
    });
}

#[test]
fn a_drop_ends_the_thread() {
    let (clock, timer, ticks) = recording(0);
    timer.start().unwrap();
    clock.wait_for_waiter();
    drop(timer);
    assert_eq!(ticks.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn a_panic_ends_the_timer_and_stop_reports_it() {
    let clock = ManualClock::default();
    let timer = RecurringTimer::new(clock.clone(), SECOND, "beat", |_| panic!("boom")).unwrap();
    timer.start().unwrap();
    clock.advance(5 * SECOND);
    let error = timer.stop(Stop::AfterNextTick).unwrap_err();
    assert_eq!(error.to_string(), "the timer panicked at tick 1000 ms: boom");
}

#[test]
fn realigning_runs_short_gaps_and_jumps_long_ones_both_ways() {
    let (clock, timer, ticks) = recording(0);
    let timer = timer.missed_ticks(MissedTicks::Realign { limit: 2 });
    timer.start().unwrap();
    for now in [3000, 60_500, 10_200, 11_000] {
        clock.set(Time::from_millis(now));
        clock.wait_for_waiter();
    }
    assert_eq!(ticks.try_iter().collect::<Vec<_>>(), [1000, 2000, 3000, 60_000, 11_000]);
}
