//! [`Time`] as RFC 3339 text, such as `2027-01-02T15:04:05.250Z`.
//!
//! With the feature `serde`, this module is also a helper for `#[serde(with = "..")]`:
//!
//! ```
//! # #[cfg(feature = "serde")] {
//! use microbeat_clock::{Time, rfc3339};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     #[serde(with = "rfc3339")]
//!     placed: Time,
//!     #[serde(with = "rfc3339::option", default)]
//!     shipped: Option<Time>,
//! }
//! # }
//! ```

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::time::Time;

/// Displays a [`Time`] in UTC, with its fraction if it has one. See [`Time::rfc3339`].
#[derive(Clone, Copy, Debug)]
pub struct Rfc3339(Time);

/// Text is not a time, or does not say which.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {text:?} as a time: {problem}")]
pub struct ParseTimeError {
    text: String,
    problem: String,
}

impl ParseTimeError {
    fn new(text: &str, problem: impl ToString) -> Self {
        const LONGEST_QUOTE: usize = 64;
        Self { text: text.chars().take(LONGEST_QUOTE).collect(), problem: problem.to_string() }
    }
}

impl Time {
    /// This time as RFC 3339.
    ///
    /// ```
    /// # use microbeat_clock::Time;
    /// assert_eq!(Time::from_millis(1500).rfc3339().to_string(), "1970-01-01T00:00:01.5Z");
    /// ```
    pub fn rfc3339(self) -> Rfc3339 {
        Rfc3339(self)
    }

    /// Like [`from_str`](Self::from_str), but a time with no offset is one in `zone`, such as
    /// `"Europe/Berlin"` or `"UTC"`.
    ///
    /// ```
    /// # use microbeat_clock::Time;
    /// assert_eq!(Time::parse_in("2027-01-02 13:00:00", "Europe/Berlin"), "2027-01-02T12:00:00Z".parse());
    /// ```
    ///
    /// # Errors
    /// Also if the zone is unknown, or its clocks skipped that time or showed it twice.
    pub fn parse_in(text: &str, zone: &str) -> Result<Self, ParseTimeError> {
        let failed = |problem: jiff::Error| ParseTimeError::new(text, problem);
        let zone = jiff::tz::db().get(zone).map_err(failed)?;
        match local_time(text) {
            Some(local) => {
                Ok(from_jiff(zone.to_ambiguous_timestamp(local).unambiguous().map_err(failed)?))
            }
            None => text.parse(),
        }
    }
}

/// Reads RFC 3339. A space may stand for the `T`, an offset may be written `+0100` or `+01`, and
/// digits below a microsecond are dropped.
///
/// ```
/// # use microbeat_clock::Time;
/// assert_eq!("1970-01-01 01:00:02+0100".parse(), Ok(Time::from_millis(2000)));
/// assert!("1970-01-01T00:00:02".parse::<Time>().is_err());
/// ```
impl FromStr for Time {
    type Err = ParseTimeError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, ParseTimeError> {
        match text.trim_ascii().parse() {
            Ok(timestamp) => Ok(from_jiff(timestamp)),
            Err(_) if local_time(text).is_some() => Err(ParseTimeError::new(
                text,
                "it has no offset, such as `Z` or `+01:00`, so the program must give its zone: use \
                 `Time::parse_in`, or `rfc3339::deserialize_in` for a field",
            )),
            Err(error) => Err(ParseTimeError::new(
                text,
                format_args!("expected RFC 3339, such as 2027-01-02T15:04:05Z ({error})"),
            )),
        }
    }
}

/// The date and time in `text`, if it has no offset.
fn local_time(text: &str) -> Option<DateTime> {
    let pieces = jiff::fmt::temporal::Pieces::parse(text.trim_ascii()).ok()?;
    if pieces.offset().is_some() || pieces.time_zone_annotation().is_some() {
        return None;
    }
    Some(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
}

#[inline]
fn from_jiff(timestamp: Timestamp) -> Time {
    let micros = timestamp.subsec_nanosecond().div_euclid(1000);
    Time::from_micros(timestamp.as_second() * 1_000_000 + i64::from(micros))
}

impl fmt::Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Timestamp::from_microsecond(self.0.as_micros()) {
            Ok(timestamp) => timestamp.fmt(f),
            // RFC 3339 has no years of more than four digits.
            Err(_) => write!(f, "{} after the epoch", self.0),
        }
    }
}

#[cfg(feature = "serde")]
pub use with_serde::{deserialize, deserialize_in, option, serialize};

#[cfg(feature = "serde")]
mod with_serde {
    use std::fmt;

    use serde::{Deserializer, Serializer, de, ser};

    use crate::time::Time;

    /// Writes a time in UTC.
    pub fn serialize<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
        let timestamp = jiff::Timestamp::from_microsecond(time.as_micros());
        serializer.collect_str(&timestamp.map_err(ser::Error::custom)?)
    }

    /// Reads a time as [`Time::from_str`](std::str::FromStr::from_str) does.
    #[inline]
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        deserializer.deserialize_str(TimeVisitor { zone: None })
    }

    /// Reads a time as [`Time::parse_in`] does. Call it from a function of your own, and name that
    /// in `deserialize_with`, beside `serialize_with = "rfc3339::serialize"`.
    pub fn deserialize_in<'de, D: Deserializer<'de>>(
        deserializer: D,
        zone: &str,
    ) -> Result<Time, D::Error> {
        deserializer.deserialize_str(TimeVisitor { zone: Some(zone) })
    }

    struct TimeVisitor<'a> {
        zone: Option<&'a str>,
    }

    impl de::Visitor<'_> for TimeVisitor<'_> {
        type Value = Time;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an RFC 3339 time, such as \"2027-01-02T15:04:05Z\"")
        }

        #[inline]
        fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
            let parsed = match self.zone {
                Some(zone) => Time::parse_in(text, zone),
                None => text.parse(),
            };
            parsed.map_err(E::custom)
        }
    }

    /// The same helper for an `Option<Time>`.
    pub mod option {
        use serde::{Deserialize, Deserializer, Serialize, Serializer};

        use crate::time::Time;

        #[derive(Serialize, Deserialize)]
        struct AsText(#[serde(with = "crate::rfc3339")] Time);

        /// Writes a time in UTC, or nothing.
        pub fn serialize<S: Serializer>(
            time: &Option<Time>,
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            time.map(AsText).serialize(serializer)
        }

        /// Reads a time, or nothing.
        pub fn deserialize<'de, D: Deserializer<'de>>(
            deserializer: D,
        ) -> Result<Option<Time>, D::Error> {
            Ok(Option::deserialize(deserializer)?.map(|AsText(time)| time))
        }
    }
}
