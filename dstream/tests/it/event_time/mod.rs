//! Watermarks and the operators that go by them, on partitions that the tests script.

mod chains;
mod future;
mod idleness;
mod job;
mod joins;
mod lateness;
mod model;
mod timers;
mod topic;
mod watermarks;
mod windows;

use microbeat_dstream::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Event {
    time: Time,
    key: u8,
    value: u64,
}

fn at(seconds: i64) -> Time {
    Time::from_millis(seconds * 1000)
}

fn seconds(time: Time) -> i64 {
    time.as_millis() / 1000
}

fn secs(seconds: u64) -> std::time::Duration {
    std::time::Duration::from_secs(seconds)
}

/// Each event under its key, with its own time and `disorder` in seconds.
fn keyed(events: &DStream<Event>, disorder: u64) -> EventStream<(u8, Event)> {
    events.event_time(|event| event.time, secs(disorder)).key_by(|event| event.key)
}

type Counts = EventResults<(Span, u8, u64), (Time, (u8, Event))>;

fn count_tens(events: &EventStream<(u8, Event)>) -> Counts {
    events.count_by_key(EventWindows::tumbling(secs(10))).named("tens")
}

/// Each window's start in seconds, and its count.
fn by_start(counts: &Counts) -> DStream<(i64, u64)> {
    counts.map(|(window, _, count)| (seconds(window.start), count))
}

fn total(counts: &[(i64, u64)]) -> u64 {
    counts.iter().map(|(_, count)| count).sum()
}
