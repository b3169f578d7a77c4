//! Where tumbling and sliding windows lie.

use std::time::Duration;

use microbeat_clock::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Grid {
    pub(super) length: Duration,
    pub(super) slide: Duration,
}

impl Grid {
    /// The end of the first window that ends after `time`.
    pub(super) fn end_after(self, time: Time) -> Time {
        time.floor(self.slide, Time::EPOCH + self.length) + self.slide
    }

    /// The end of the last window that `watermark` has closed.
    pub(super) fn last_closed(self, watermark: Time) -> Time {
        watermark.floor(self.slide, Time::EPOCH + self.length)
    }
}
