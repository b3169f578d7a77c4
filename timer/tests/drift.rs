//! The timer never drifts. To test a clock of your own, copy this file and implement `Rig` for it.

use microbeat_timer::{Clock, ManualClock, MissedTicks, RecurringTimer, Stop, Time};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use std::{sync::mpsc, time::Duration};

/// A clock that a test can move.
trait Rig: Clock + Clone {
    fn reading(now: Time) -> Self;
    fn step_to(&self, now: Time);
    /// Blocks until the timer has fired all that is due and waits again.
    fn settle(&self);
}

impl Rig for ManualClock {
    fn reading(now: Time) -> Self {
        Self::new(now)
    }
    fn step_to(&self, now: Time) {
        self.set(now);
    }
    fn settle(&self) {
        self.wait_for_waiter();
    }
}

/// All its times and spans are in microseconds.
#[derive(Clone, Debug)]
struct Scenario {
    period: i64,
    now: i64,
    start: i64,
    /// How far each of the first callbacks moves the clock.
    callback_delays: Vec<i64>,
    /// Steps of the clock: late wake-ups, and jumps both ways.
    steps: Vec<i64>,
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    (1..5_000_000_i64, -(1_i64 << 50)..1 << 50).prop_flat_map(|(period, now)| {
        let step = prop_oneof![3 => 0..2 * period, 1 => -30 * period..30 * period];
        (now - 3 * period..now + 3 * period, vec(0..3 * period, 0..8), vec(step, 1..20)).prop_map(
            move |(start, callback_delays, steps)| Scenario {
                period,
                now,
                start,
                callback_delays,
                steps,
            },
        )
    })
}

#[derive(Clone, Copy)]
struct Firing {
    tick: i64,
    /// What the clock read as the tick fired.
    now: i64,
}

struct Recording {
    firings: Vec<Firing>,
    /// What the clock read each time that the timer had settled.
    readings_at_rest: Vec<i64>,
}

fn play<C: Rig>(scenario: &Scenario, policy: MissedTicks) -> Recording {
    let clock = C::reading(Time::from_micros(scenario.now));
    let shift = |clock: &C, by| clock.step_to(Time::from_micros(clock.now().as_micros() + by));
    let (send, fired) = mpsc::channel();
    let callback_clock = clock.clone();
    let mut delays = scenario.callback_delays.clone().into_iter();
    let callback = move |time: Time| {
        send.send(Firing { tick: time.as_micros(), now: callback_clock.now().as_micros() })
            .unwrap();
        shift(&callback_clock, delays.next().unwrap_or(0));
    };
    let period = Duration::from_micros(scenario.period as u64);
    let timer = RecurringTimer::new(clock.clone(), period, "drift", callback).unwrap();
    let timer = timer.missed_ticks(policy);
    timer.start_at(Time::from_micros(scenario.start)).unwrap();
    let mut readings_at_rest = Vec::new();
    for &step in scenario.steps.iter().chain(&[0]) {
        clock.settle();
        readings_at_rest.push(clock.now().as_micros());
        shift(&clock, step);
    }
    let last = timer.stop(Stop::Now).unwrap();
    let firings: Vec<_> = fired.iter().collect();
    assert_eq!(last.map(Time::as_micros), firings.last().map(|firing| firing.tick));
    Recording { firings, readings_at_rest }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn tick_k_is_start_plus_k_periods(scenario in scenarios()) {
        let Recording { firings, readings_at_rest } =
            play::<ManualClock>(&scenario, MissedTicks::FireAll);
        let latest = readings_at_rest.into_iter().max().unwrap();
        let due: Vec<_> = (scenario.start..=latest).step_by(scenario.period as usize).collect();
        prop_assert_eq!(firings.iter().map(|firing| firing.tick).collect::<Vec<_>>(), due);
        prop_assert!(firings.iter().all(|firing| firing.now >= firing.tick), "a tick fired early");
    }

    #[test]
    fn realigned_ticks_keep_their_phase_and_stay_near_the_clock(scenario in scenarios()) {
        let recording = play::<ManualClock>(&scenario, MissedTicks::Realign { limit: 3 });
        for Firing { tick, now } in recording.firings {
            prop_assert_eq!((tick - scenario.start) % scenario.period, 0);
            prop_assert!((0..4 * scenario.period).contains(&(now - tick)));
        }
    }
}
