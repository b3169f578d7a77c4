//! What the operators that keep state by key and time have in common.

use std::collections::VecDeque;
use std::time::Duration;

use microbeat_clock::Time;

/// Values in order of event time.
pub(super) type Timeline<V> = VecDeque<(Time, V)>;

/// Puts `value` after all that are not later.
pub(super) fn insert<V>(timeline: &mut Timeline<V>, time: Time, value: V) {
    timeline.insert(timeline.partition_point(|(other, _)| *other <= time), (time, value));
}

/// How finely keys that expire after about `span` share their alarms.
pub(super) fn grain(span: Duration) -> Option<Duration> {
    Some((span / 16).max(Duration::from_millis(1)))
}
