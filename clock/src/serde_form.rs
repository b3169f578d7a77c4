//! A time is stored as its microseconds, in a newtype that formats with timestamps can recognize.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::{Serialize, Serializer};

use crate::time::Time;

impl Time {
    /// The name of the newtype that serde sees. What it holds is microseconds since the epoch.
    pub const SERDE_NAME: &str = "microbeat::Time";
}

impl Serialize for Time {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(Self::SERDE_NAME, &self.as_micros())
    }
}

impl<'de> Deserialize<'de> for Time {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(Self::SERDE_NAME, Micros)
    }
}

struct Micros;

impl<'de> Visitor<'de> for Micros {
    type Value = Time;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time in microseconds")
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Time, D::Error> {
        i64::deserialize(inner).map(Time::from_micros)
    }

    fn visit_i64<E>(self, micros: i64) -> Result<Time, E> {
        Ok(Time::from_micros(micros))
    }

    fn visit_u64<E: de::Error>(self, micros: u64) -> Result<Time, E> {
        self.visit_i64(micros.try_into().map_err(E::custom)?)
    }
}
