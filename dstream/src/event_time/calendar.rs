//! Days, weeks and months in a time zone.

use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use microbeat_clock::Time;

use super::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Day,
    /// From Monday.
    Week,
    Month,
}

#[derive(Clone)]
pub(super) struct Calendar {
    unit: Unit,
    zone: TimeZone,
    /// From midnight to where a window starts, by the zone's clocks.
    offset: Duration,
}

impl Calendar {
    pub(super) fn new(unit: Unit, zone: &str, offset: Duration) -> Result<Self, String> {
        let zone = jiff::tz::db().get(zone).map_err(|_| {
            format!(
                "there is no time zone {zone:?}: give a name such as \"Europe/Berlin\" or \"UTC\""
            )
        })?;
        Ok(Self { unit, zone, offset })
    }

    /// The window that `time` is in. Those beyond the years that a calendar has are one on each side.
    pub(super) fn window_of(&self, time: Time) -> Span {
        self.try_window_of(time).unwrap_or(if time < Time::EPOCH {
            Span { start: Time::MIN, end: time + Duration::from_micros(1) }
        } else {
            Span { start: time, end: Time::MAX }
        })
    }

    fn try_window_of(&self, time: Time) -> Result<Span, jiff::Error> {
        let local = self.zone.to_datetime(Timestamp::from_microsecond(time.as_micros())?);
        let date = local.checked_sub(self.offset)?.date();
        let (mut first_day, length) = match self.unit {
            Unit::Day => (date, 1.day()),
            Unit::Week => {
                (date.checked_sub(date.weekday().to_monday_zero_offset().days())?, 1.week())
            }
            Unit::Month => (date.first_of_month(), 1.month()),
        };
        // When clocks change around a window's start, the local time can point at its neighbour.
        if time < self.start_of(first_day)? {
            first_day = first_day.checked_sub(length)?;
        } else if time >= self.start_of(first_day.checked_add(length)?)? {
            first_day = first_day.checked_add(length)?;
        }
        Ok(Span {
            start: self.start_of(first_day)?,
            end: self.start_of(first_day.checked_add(length)?)?,
        })
    }

    /// A start that the clocks skip comes that much later, and of one that they repeat the first counts.
    fn start_of(&self, day: Date) -> Result<Time, jiff::Error> {
        let start = self.zone.to_timestamp(day.at(0, 0, 0, 0).checked_add(self.offset)?)?;
        Ok(Time::from_micros(start.as_microsecond()))
    }
}
