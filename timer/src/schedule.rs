use std::time::Duration;

use microbeat_clock::Time;

/// What a timer does when the clock is far from its next tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MissedTicks {
    /// Every tick fires, in order. After a step back the timer waits for the clock to return.
    #[default]
    FireAll,
    /// Ticks keep their phase but follow the clock. When more than `limit` have been missed, only
    /// the latest fires. After a step back to before the last but one tick, the next tick is the
    /// first after the new time, so times can repeat.
    Realign {
        /// The most missed ticks that still all fire.
        limit: u32,
    },
}

impl MissedTicks {
    /// The tick to wait for in place of `next`, when the clock reads `now`.
    pub(crate) fn adjust(self, next: Time, now: Time, period: Duration) -> Time {
        let Self::Realign { limit } = self else { return next };
        let latest = now.floor(period, next);
        if latest.since(next) > period.saturating_mul(limit) {
            latest
        } else if next.since(now) > period.saturating_mul(2) {
            latest + period
        } else {
            next
        }
    }
}
