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

/// All in microseconds.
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

/// Returns each tick with the clock's reading as it fired, and the readings at rest.
fn play<C: Rig>(scenario: &Scenario, policy: MissedTicks) -> (Vec<(i64, i64)>, Vec<i64>) {
    let clock = C::reading(Time::from_micros(scenario.now));
    let shift = |clock: &C, by| clock.step_to(Time::from_micros(clock.now().as_micros() + by));
    let (send, fired) = mpsc::channel();
    let (inner, mut delays) = (clock.clone(), scenario.callback_delays.clone().into_iter());
    let callback = move |time: Time| {
        send.send((time.as_micros(), inner.now().as_micros())).unwrap();
        shift(&inner, delays.next().unwrap_or(0));
    };
    let period = Duration::from_micros(scenario.period as u64);
    let timer = RecurringTimer::new(clock.clone(), period, "drift", callback).unwrap();
    let timer = timer.missed_ticks(policy);
    timer.start_at(Time::from_micros(scenario.start)).unwrap();
    let rest = |&step: &i64| {
        clock.settle();
        let now = clock.now().as_micros();
        shift(&clock, step);
        now
    };
    let readings = scenario.steps.iter().chain(&[0]).map(rest).collect();
    let last = timer.stop(Stop::Now).unwrap();
    let fired: Vec<_> = fired.iter().collect();
    assert_eq!(last.map(Time::as_micros), fired.last().map(|tick| tick.0));
    (fired, readings)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn tick_k_is_start_plus_k_periods(scenario in scenarios()) {
        let (fired, readings) = play::<ManualClock>(&scenario, MissedTicks::FireAll);
        let latest = readings.into_iter().max().unwrap();
        let due: Vec<_> = (scenario.start..=latest).step_by(scenario.period as usize).collect();
        prop_assert_eq!(fired.iter().map(|tick| tick.0).collect::<Vec<_>>(), due);
        prop_assert!(fired.iter().all(|(tick, now)| now >= tick), "a tick fired early");
    }

    #[test]
    fn realigned_ticks_keep_their_phase_and_stay_near_the_clock(scenario in scenarios()) {
        let (fired, _) = play::<ManualClock>(&scenario, MissedTicks::Realign { limit: 3 });
        for (tick, now) in fired {
            prop_assert_eq!((tick - scenario.start) % scenario.period, 0);
            prop_assert!((0..4 * scenario.period).contains(&(now - tick)));
        }
    }
}
