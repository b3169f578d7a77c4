//! Aggregation by key and window of event time.

use std::time::Duration;

use arrayvec::ArrayString;
use microbeat_clock::Time;

use super::calendar::{Calendar, Unit};
use super::grid::Grid;
use super::results::EventResults;
use super::span::Span;
use super::stage::Late;
use super::stream::EventStream;
use crate::data::{Key, Storable};
use crate::ops::Combiner;

/// Twice the length of any zone's name. It is held inline, so that windows can be `Copy`.
type ZoneName = ArrayString<64>;

/// How event time is cut into windows.
///
/// A record counts in each of its windows that is still open. If any has closed, it is also late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventWindows {
    shape: Shape,
    offset: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Sliding { length: Duration, slide: Duration },
    Calendar { unit: Unit, zone: ZoneName },
    Sessions { gap: Duration },
}

impl EventWindows {
    /// Windows of `length`, end to end from the epoch.
    pub fn tumbling(length: Duration) -> Self {
        Self::sliding(length, length)
    }

    /// Windows of `length` that start at each multiple of `slide`, which must not be longer.
    pub fn sliding(length: Duration, slide: Duration) -> Self {
        Self { shape: Shape::Sliding { length, slide }, offset: Duration::ZERO }
    }

    /// For each key, runs of records that are at most `gap` apart. A session ends `gap` after its
    /// last record.
    pub fn sessions(gap: Duration) -> Self {
        Self { shape: Shape::Sessions { gap }, offset: Duration::ZERO }
    }

    /// Calendar days in a time zone, such as `"Europe/Berlin"`. They are shorter or longer than 24
    /// hours when its clocks change. An unknown zone fails the start.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let noons = (27..=30).map(|day| format!("2021-03-{day}T12:00:00Z").parse().unwrap());
    /// let output = run(vec![noons.collect()], |noons: DStream<Time>| {
    ///     let days = noons.event_time(|&noon| noon, secs(0)).key_by(|_| ());
    ///     days.count_by_key(EventWindows::days("Europe/Berlin"))
    ///         .map(|(day, (), _)| (day.start, day.end.since(day.start).as_secs() / 3600))
    /// });
    /// assert_eq!(Vec::from_iter(output[0].iter().map(|(_, hours)| *hours)), [24, 23, 24]);
    /// # }
    /// ```
    pub fn days(zone: &str) -> Self {
        Self::calendar(Unit::Day, zone)
    }

    /// Like [`days`](Self::days), for weeks that start on Monday.
    pub fn weeks(zone: &str) -> Self {
        Self::calendar(Unit::Week, zone)
    }

    /// Like [`days`](Self::days), for months.
    pub fn months(zone: &str) -> Self {
        Self::calendar(Unit::Month, zone)
    }

    /// Starts every window later by `offset`. In a calendar that goes by the zone's clocks, so six
    /// hours make days that start at 06:00, and six days make weeks that start on Sunday. Sessions
    /// can have no offset.
    #[must_use]
    pub fn offset(self, offset: Duration) -> Self {
        Self { offset, ..self }
    }

    fn calendar(unit: Unit, zone: &str) -> Self {
        let zone = &zone[..zone.floor_char_boundary(ZoneName::new().capacity())];
        let zone = ZoneName::from(zone).expect("the name was cut to fit");
        Self { shape: Shape::Calendar { unit, zone }, offset: Duration::ZERO }
    }

    fn grid(self) -> Result<Grid, String> {
        let is_valid = |span: Duration| !span.is_zero() && span.subsec_nanos().is_multiple_of(1000);
        match self.shape {
            Shape::Sliding { length, slide }
                if is_valid(length) && is_valid(slide) && slide <= length =>
            {
                Ok(Grid::Regular { length, slide, origin: Time::EPOCH + self.offset })
            }
            Shape::Sliding { length, slide } => Err(format!(
                "a window of {length:?} every {slide:?}: both must be positive whole microseconds, \
                 and the slide no longer than the window"
            )),
            Shape::Calendar { unit, zone } => {
                Calendar::new(unit, &zone, self.offset).map(Grid::Calendar)
            }
            Shape::Sessions { .. } => {
                Err("sessions begin with their records, and can have no offset".into())
            }
        }
    }

    fn signature(self) -> String {
        let mut signature = match self.shape {
            Shape::Sliding { length, slide } => {
                format!("event windows of {length:?} every {slide:?}")
            }
            Shape::Calendar { unit, zone } => {
                format!("event windows of a {unit:?} in {zone}").to_lowercase()
            }
            Shape::Sessions { gap } => format!("sessions with a gap of {gap:?}"),
        };
        if !self.offset.is_zero() {
            signature += &format!(", offset by {:?}", self.offset);
        }
        signature
    }
}

type Windowed<K, V, C> = EventResults<(Span, K, C), Late<K, V>>;

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Aggregates each key's values in each window, as [`combine_by_key`](crate::DStream::combine_by_key)
    /// does in a batch. A result comes out once, in the batch in which the watermark passes its
    /// window's end, or when input ends for good.
    ///
    /// As [`events`](EventResults::events), a window's results have its last instant as their time,
    /// and a session's its end.
    #[track_caller]
    pub fn combine_by_key<C: Storable>(
        &self,
        windows: EventWindows,
        create: impl FnMut(V) -> C + Clone + Send + 'static,
        add: impl FnMut(C, V) -> C + Clone + Send + 'static,
        merge: impl FnMut(C, C) -> C + Clone + Send + 'static,
    ) -> Windowed<K, V, C> {
        let functions = Combiner { create, add, merge };
        match windows.shape {
            Shape::Sessions { gap } if windows.offset.is_zero() => {
                self.sessions(gap, windows.signature(), functions)
            }
            _ => self.windows(windows.grid(), windows.signature(), functions),
        }
    }

    /// Reduces each key's values in each window to one. `f` must be associative and commutative.
    #[track_caller]
    pub fn reduce_by_key(
        &self,
        windows: EventWindows,
        f: impl FnMut(V, V) -> V + Clone + Send + 'static,
    ) -> Windowed<K, V, V> {
        self.combine_by_key(windows, |first| first, f.clone(), f)
    }

    /// Counts each key's records in each window.
    #[track_caller]
    pub fn count_by_key(&self, windows: EventWindows) -> Windowed<K, V, u64> {
        self.combine_by_key(windows, |_| 1, |count, _| count + 1, |a, b| a + b)
    }
}
