//! Waits for the next five tenths of a second and shows how close each wait lands.

use microbeat_clock::{Clock, Interrupt, SystemClock, Time, Wake};
use std::time::Duration;

fn main() {
    let tenth = Duration::from_millis(100);
    for _ in 0..5 {
        let target = SystemClock.now().floor(tenth, Time::EPOCH) + tenth;
        if let Wake::Reached(now) = SystemClock.wait_until(target, &Interrupt::new()) {
            println!("{target}: {:?} late", now.since(target));
        }
    }
}
