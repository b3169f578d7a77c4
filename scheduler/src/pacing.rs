//! Decides what the event loop does next. It is a pure function, and never looks at a clock.

use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::{Look, Progress};

/// What does not change during a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) interval: Duration,
    /// Whether time passes while work is done.
    pub(crate) is_realtime: bool,
    pub(crate) drain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ticks {
    /// The timer will post this one next.
    Expected(Time),
    /// This one has fired, and the open batch is to be closed for it.
    Fired(Time),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub(crate) is_stop_requested: bool,
    /// What the last read found, unless a tick, a batch or a sleep has come since.
    pub(crate) progress: Option<Progress>,
    /// Whether the open batch has been read into at all.
    pub(crate) has_read: bool,
    /// How long the batch has been open, in real time.
    pub(crate) open_for: Duration,
    pub(crate) last_tick: LastTick,
}

/// How the previous tick was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LastTick {
    InTime,
    /// It was given no more input, because the next was due already.
    Hurried {
        took: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Read(Look),
    /// Close the open batch, and run any others up to this tick.
    Close(Time),
    /// The same, to catch up: the tick's batch has been given no time to read.
    Hurry(Time),
    /// Close the open batch ahead of its tick.
    CloseEarly,
    /// Wait a moment for a tick that is due and has not been posted.
    AwaitTimer,
    /// Park until there is input, a tick or a stop.
    Sleep,
    StopGracefully,
}

pub(crate) fn next_action(pace: Pace, now: Time, ticks: Ticks, status: Status) -> Action {
    match ticks {
        // Once reading for a tick has begun, that tick is served first.
        Ticks::Fired(_) if status.is_stop_requested && status.progress.is_none() => {
            Action::StopGracefully
        }
        Ticks::Fired(tick) if pace.is_realtime => last_call(pace, now, tick, status),
        // Under a manual clock nothing is late, so a batch has all the input that there is.
        Ticks::Fired(tick) => match status.progress {
            None | Some(Progress::Working) => Action::Read(Look::Thorough),
            Some(_) => Action::Close(tick),
        },
        Ticks::Expected(_) if status.is_stop_requested => Action::StopGracefully,
        // To read now would make a late job later still.
        Ticks::Expected(tick) if now >= tick => Action::AwaitTimer,
        Ticks::Expected(_) => match status.progress {
            None | Some(Progress::Working) => Action::Read(Look::Quick),
            Some(Progress::Ended) if pace.drain => Action::StopGracefully,
            Some(Progress::Full) if pace.drain => Action::CloseEarly,
            Some(Progress::Idle | Progress::Full | Progress::Ended) => Action::Sleep,
        },
    }
}

/// Gives the open batch the input that it is owed before `tick` closes it.
fn last_call(pace: Pace, now: Time, tick: Time, status: Status) -> Action {
    let fair_share = pace.interval / 4;
    let is_a_tick_behind = now >= tick + pace.interval;
    // Empty batches are the way to catch up, unless they are slow too.
    let hurry_helps = match status.last_tick {
        LastTick::InTime => true,
        LastTick::Hurried { took } => took < fair_share,
    };
    let is_owed_input = !status.has_read || status.open_for < fair_share;
    match status.progress {
        None if is_a_tick_behind && hurry_helps => Action::Hurry(tick),
        None | Some(Progress::Working) if is_owed_input => Action::Read(Look::Quick),
        // A job that is always late reads only at its ticks, and learns there that its input has ended.
        Some(Progress::Ended) if pace.drain => Action::StopGracefully,
        _ => Action::Close(tick),
    }
}

#[cfg(test)]
mod tests {
    use Action::*;
    use Progress::{Ended, Full, Idle, Working};

    use super::*;

    const LIVE: Pace = Pace { interval: ms(1000), is_realtime: true, drain: false };
    const DRAIN: Pace = Pace { drain: true, ..LIVE };
    const MANUAL: Pace = Pace { is_realtime: false, ..LIVE };
    const TICK: Time = Time::from_millis(1000);

    /// A batch that has been open and read into for most of its interval.
    const USUAL: Status = Status {
        is_stop_requested: false,
        progress: None,
        has_read: true,
        open_for: ms(900),
        last_tick: LastTick::InTime,
    };
    const STOPPING: Status = Status { is_stop_requested: true, ..USUAL };
    const JUST_OPENED: Status = Status { has_read: false, open_for: ms(0), ..USUAL };

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn after(progress: Progress, status: Status) -> Status {
        Status { progress: Some(progress), has_read: true, ..status }
    }

    fn hurried(took: Duration) -> Status {
        Status { last_tick: LastTick::Hurried { took }, ..JUST_OPENED }
    }

    #[track_caller]
    fn check(ticks: Ticks, table: &[(Pace, i64, Status, Action)]) {
        for &(pace, now, status, expected) in table {
            let action = next_action(pace, Time::from_millis(now), ticks, status);
            assert_eq!(action, expected, "{pace:?} at {now} ms with {status:?}");
        }
    }

    #[test]
    fn between_ticks() {
        let table = [
            (LIVE, 500, USUAL, Read(Look::Quick)),
            (LIVE, 500, after(Working, USUAL), Read(Look::Quick)),
            (LIVE, 500, after(Idle, USUAL), Sleep),
            (LIVE, 500, after(Full, USUAL), Sleep),
            (LIVE, 500, after(Ended, USUAL), Sleep),
            (DRAIN, 500, after(Idle, USUAL), Sleep),
            (DRAIN, 500, after(Full, USUAL), CloseEarly),
            (DRAIN, 500, after(Ended, USUAL), StopGracefully),
            (LIVE, 500, after(Working, STOPPING), StopGracefully),
            (LIVE, 1000, after(Working, USUAL), AwaitTimer),
            (LIVE, 1000, STOPPING, StopGracefully),
        ];
        check(Ticks::Expected(TICK), &table);
    }

    #[test]
    fn at_a_tick() {
        let table = [
            (LIVE, 1000, USUAL, Close(TICK)),
            (LIVE, 1000, STOPPING, StopGracefully),
            (LIVE, 1000, after(Idle, STOPPING), Close(TICK)),
            // A batch that opened late reads for a quarter of an interval, and at least once.
            (LIVE, 1500, JUST_OPENED, Read(Look::Quick)),
            (LIVE, 1500, Status { has_read: false, ..USUAL }, Read(Look::Quick)),
            (LIVE, 1700, Status { open_for: ms(249), ..after(Working, USUAL) }, Read(Look::Quick)),
            (LIVE, 1700, Status { open_for: ms(250), ..after(Working, USUAL) }, Close(TICK)),
            (LIVE, 1500, after(Idle, JUST_OPENED), Close(TICK)),
            (LIVE, 1500, after(Ended, JUST_OPENED), Close(TICK)),
            (DRAIN, 1500, after(Ended, JUST_OPENED), StopGracefully),
        ];
        check(Ticks::Fired(TICK), &table);
    }

    #[test]
    fn a_whole_interval_behind() {
        let table = [
            (LIVE, 2000, JUST_OPENED, Hurry(TICK)),
            (LIVE, 2000, hurried(ms(249)), Hurry(TICK)),
            (LIVE, 2000, hurried(ms(250)), Read(Look::Quick)),
            (LIVE, 2000, after(Working, JUST_OPENED), Read(Look::Quick)),
        ];
        check(Ticks::Fired(TICK), &table);
    }

    #[test]
    fn under_a_manual_clock() {
        let table = [
            (MANUAL, 9000, USUAL, Read(Look::Thorough)),
            (MANUAL, 9000, after(Working, USUAL), Read(Look::Thorough)),
            (MANUAL, 9000, after(Idle, USUAL), Close(TICK)),
            (MANUAL, 9000, after(Full, USUAL), Close(TICK)),
            (Pace { drain: true, ..MANUAL }, 9000, after(Ended, USUAL), Close(TICK)),
        ];
        check(Ticks::Fired(TICK), &table);
    }
}
