//! What every clock promises about waits.

use microbeat_clock::{Clock, Interrupt, ManualClock, SystemClock, Time, Wake};
use std::{thread, time::Duration};

#[test]
fn the_system_clock_is_never_early() {
    for micros in [0, 1, 50, 150, 999, 3000] {
        let target = SystemClock.now() + Duration::from_micros(micros);
        let wake = SystemClock.wait_until(target, &Interrupt::new());
        assert!(matches!(wake, Wake::Reached(now) if now >= target), "{wake:?}");
    }
}

#[test]
fn an_interrupt_ends_an_endless_wait() {
    let clocks: [&dyn Clock; 2] = [&SystemClock, &ManualClock::default()];
    for clock in clocks {
        let interrupt = Interrupt::new();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| clock.wait_until(Time::MAX, &interrupt));
            interrupt.raise();
            assert_eq!(waiter.join().unwrap(), Wake::Interrupted);
        });
    }
}

#[test]
fn a_manual_waiter_stays_parked_until_its_target_and_hears_of_a_step_back() {
    let clock = ManualClock::new(Time::from_millis(100));
    let target = Time::from_millis(200);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| clock.wait_until(target, &Interrupt::new()));
        clock.wait_for_waiter();
        clock.advance(Duration::from_millis(99));
        assert_eq!((clock.wait_for_waiter(), clock.waiters()), (target, 1));
        clock.set(Time::from_millis(150));
        assert_eq!(waiter.join().unwrap(), Wake::SteppedBack(Time::from_millis(150)));
    });
    assert_eq!(clock.waiters(), 0);
}

#[test]
fn arithmetic_saturates() {
    assert_eq!(Time::MAX + Duration::MAX, Time::MAX);
    assert_eq!(Time::EPOCH.since(Time::MAX), Duration::ZERO);
    for time in [-1500, 1500].map(Time::from_micros) {
        assert_eq!(Time::from(std::time::SystemTime::from(time)), time);
    }
    assert_eq!(Time::from_micros(-1).as_millis(), -1);
}
