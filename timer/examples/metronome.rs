//! Prints five ticks of a 200 ms timer.

use microbeat_timer::{Clock, RecurringTimer, Stop, SystemClock, TimerError};
use std::{sync::mpsc, time::Duration};

fn main() -> Result<(), TimerError> {
    let (send, ticks) = mpsc::channel();
    let timer =
        RecurringTimer::new(SystemClock, Duration::from_millis(200), "beat", move |time| {
            let _ = send.send((time, SystemClock.now().since(time)));
        })?;
    timer.start()?;
    for (time, late) in ticks.iter().take(5) {
        println!("{time}: {late:?} late");
    }
    timer.stop(Stop::Now)?;
    Ok(())
}
