//! The timer view: a time at which a key wants to be woken.

use microbeat_clock::Time;

use super::view::{View, ViewWriter};
use crate::data::codec::{self, CodecError, FieldCheck};

/// A timer for the end of time is set just before it, and so still fires when input ends.
const LATEST: Time = Time::from_micros(i64::MAX - 1);

/// A time that [`Keyed::fire`](super::Keyed::fire) goes by. It stays set until it is set anew or
/// cleared, also after it has fired. To move it to a later time costs no more than an assignment.
pub(crate) struct Timer {
    /// [`Time::MAX`] stands for none, here and below, which keeps a key's entry small.
    time: Time,
    stored: Time,
}

impl Timer {
    #[inline]
    pub(crate) fn get(&self) -> Option<Time> {
        (self.time != Time::MAX).then_some(self.time)
    }

    #[inline]
    pub(crate) fn set(&mut self, time: Option<Time>) {
        self.time = time.map_or(Time::MAX, |time| time.min(LATEST));
    }

    /// Sets it to `time`, unless it is due sooner.
    #[inline]
    pub(crate) fn set_no_later_than(&mut self, time: Time) {
        self.time = self.time.min(time).min(LATEST);
    }
}

impl Default for Timer {
    fn default() -> Self {
        Self { time: Time::MAX, stored: Time::MAX }
    }
}

impl View for Timer {
    #[inline]
    fn is_empty(&self) -> bool {
        self.get().is_none()
    }

    #[inline]
    fn is_unsaved(&self) -> bool {
        self.time != self.stored
    }

    #[inline]
    fn due(&self) -> Option<Time> {
        self.get()
    }

    #[inline]
    fn save(&mut self, key: &[u8], writer: &mut ViewWriter) -> Result<(), CodecError> {
        if self.is_unsaved() {
            match self.get() {
                Some(time) => writer.put(key, &time)?,
                None => writer.remove(key),
            }
            self.stored = self.time;
        }
        Ok(())
    }

    fn load(&mut self, _: &[u8], value: &[u8], _: &mut FieldCheck) -> Result<bool, CodecError> {
        if self.get().is_some() {
            return Ok(false);
        }
        self.time = codec::decode(value)?;
        self.stored = self.time;
        Ok(true)
    }
}
