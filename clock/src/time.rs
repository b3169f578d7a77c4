use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// An instant, counted in microseconds from the Unix epoch.
///
/// Arithmetic saturates at [`Time::MIN`] and [`Time::MAX`], some 290,000 years away, and ignores
/// what a [`Duration`] holds below a microsecond. It displays as Spark's does, `1500 ms`, and
/// [`rfc3339`](Self::rfc3339) and `parse` write and read it as a date.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// 1970-01-01T00:00:00Z.
    pub const EPOCH: Self = Self(0);
    /// The earliest time.
    pub const MIN: Self = Self(i64::MIN);
    /// The latest time.
    pub const MAX: Self = Self(i64::MAX);

    /// The time `millis` milliseconds after the epoch.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    /// The time `micros` microseconds after the epoch.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Whole milliseconds since the epoch, rounded down.
    pub const fn as_millis(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// Microseconds since the epoch.
    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// How long after `earlier` this is, or zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(if self > earlier { self.0.abs_diff(earlier.0) } else { 0 })
    }

    /// The latest `origin + k * period` at or before this time, for any integer `k`.
    ///
    /// ```
    /// # use {microbeat_clock::Time, std::time::Duration};
    /// let ms = Time::from_millis;
    /// let second = Duration::from_secs(1);
    /// assert_eq!(ms(2999).floor(second, Time::EPOCH), ms(2000));
    /// assert_eq!(ms(100).floor(second, ms(5250)), ms(-750));
    /// assert_eq!(ms(2000).ceil(second, Time::EPOCH), ms(2000));
    /// ```
    ///
    /// # Panics
    /// If `period` is shorter than a microsecond.
    #[inline]
    pub fn floor(self, period: Duration, origin: Self) -> Self {
        let into_period = self.0.saturating_sub(origin.0).rem_euclid(micros(period));
        Self(self.0.saturating_sub(into_period))
    }

    /// The earliest `origin + k * period` at or after this time. Panics as [`Time::floor`] does.
    pub fn ceil(self, period: Duration, origin: Self) -> Self {
        let floor = self.floor(period, origin);
        if floor == self { self } else { floor + period }
    }
}

#[inline]
fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;
    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl AddAssign<Duration> for Time {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self::EPOCH + after,
            Err(before) => Self::EPOCH - before.duration(),
        }
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + time.since(Time::EPOCH) - Time::EPOCH.since(time)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ms", self.as_millis())
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % 1000 == 0 { fmt::Display::fmt(self, f) } else { write!(f, "{} µs", self.0) }
    }
}
