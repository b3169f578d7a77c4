//! Turns the state of checkpoint format 1 into views. It works on bytes, and needs none of the
//! user's types. `docs/checkpoint-format.md` has both layouts.

use std::collections::BTreeMap;

use microbeat_clock::Time;

use super::changes::{Changes, Entry, NamedChanges};
use super::list::ItemId;
use super::pane_log::PANES_VIEW;
use super::view::POSITION_VIEW;
use crate::data::codec::{self, CodecError, RawValue};

/// The views that hold the [merged](Changes::merge) `state` which checkpoint format 1 stored under
/// `signature`.
pub fn upgrade_format_1(signature: &str, state: Changes) -> Result<NamedChanges, CodecError> {
    let renamed = |view: &str, state| Ok(BTreeMap::from([(view.to_owned(), state)]));
    let begins = |kind: &str| signature.starts_with(kind);
    if signature == "watermark" {
        renamed("watermark", state)
    } else if signature == "update_state_by_key" {
        renamed("state", state)
    } else if begins("window of ") || begins("reducing window of ") {
        renamed(PANES_VIEW, state)
    } else if begins("event windows of ") {
        event_windows(&state)
    } else if signature == "map_with_state" {
        timed(&state, "last_seen", |views, key, state| {
            views.put("state", key, state);
            Ok(())
        })
    } else if begins("sessions with a gap of ") {
        timed(&state, "next", |views, key, sessions| {
            views.put("sessions", key, sessions);
            Ok(())
        })
    } else if begins("join within ") {
        // The stored time is that of the earliest record, and a timer that is early does no harm.
        timed(&state, "expiry", |views, key, sides| {
            let [left, right] = sides.tuple()?;
            views.put_timeline("left", key, left, as_unmatched)?;
            views.put_timeline("right", key, right, as_unmatched)
        })
    } else if begins("duplicates within ") {
        timed(&state, "next", |views, key, state| {
            let [covered_until, waiting] = state.tuple()?;
            views.put_time("covered_until", key, covered_until)?;
            views.put_timeline("waiting", key, waiting, |value| value.0.to_vec())
        })
    } else {
        renamed(POSITION_VIEW, state)
    }
}

/// Splits entries that hold a time to expire by and a state into a timer and other views.
fn timed(
    state: &Changes,
    timer_view: &str,
    split: impl Fn(&mut Views, &[u8], RawValue<'_>) -> Result<(), CodecError>,
) -> Result<NamedChanges, CodecError> {
    let mut views = Views::default();
    for entry in state.entries() {
        let Entry { key, value } = entry?;
        let [time, state] = RawValue(value).tuple()?;
        views.put_time(timer_view, key, time)?;
        split(&mut views, key, state)?;
    }
    Ok(views.0)
}

/// The pair of a pane and a key becomes the one after the other.
fn event_windows(state: &Changes) -> Result<NamedChanges, CodecError> {
    let mut views = Views::default();
    for entry in state.entries() {
        let Entry { key, value } = entry?;
        let [pane, key] = RawValue(key).tuple()?;
        views.put(PANES_VIEW, &[pane.0, key.0].concat(), RawValue(value));
    }
    Ok(views.0)
}

/// A join keeps each value in a pair with whether it has had a match, which an inner join ignores.
fn as_unmatched(value: RawValue<'_>) -> Vec<u8> {
    value.paired_with_false()
}

#[derive(Default)]
struct Views(NamedChanges);

impl Views {
    fn put(&mut self, view: &str, key: &[u8], value: RawValue<'_>) {
        self.0.entry(view.to_owned()).or_default().put_encoded(key, value.0);
    }

    /// Puts an optional time, if there is one.
    fn put_time(&mut self, view: &str, key: &[u8], time: RawValue<'_>) -> Result<(), CodecError> {
        if codec::decode::<Option<Time>>(time.0)?.is_some() {
            self.put(view, key, time);
        }
        Ok(())
    }

    /// Puts a sequence of times and values as a list.
    fn put_timeline(
        &mut self,
        view: &str,
        key: &[u8],
        timeline: RawValue<'_>,
        upgrade: fn(RawValue<'_>) -> Vec<u8>,
    ) -> Result<(), CodecError> {
        let mut entry_key = Vec::new();
        for (sequence, item) in (0..).zip(timeline.elements()?) {
            let [time, value] = item.tuple()?;
            ItemId { time: codec::decode(time.0)?, sequence }.entry_key(key, &mut entry_key)?;
            self.put(view, &entry_key, RawValue(&upgrade(value)));
        }
        Ok(())
    }
}
