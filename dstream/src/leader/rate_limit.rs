use std::time::Duration;

/// A source's `max_rate`, as records that the open batch may still take.
pub(super) struct RateLimit {
    per_batch: f64,
    allowance: f64,
}

impl RateLimit {
    pub(super) fn new(records_per_second: u64, interval: Duration) -> Self {
        let per_batch = records_per_second as f64 * interval.as_secs_f64();
        Self { per_batch, allowance: per_batch }
    }

    /// A fraction of a record carries over to the next batch, and so does a debt, but unused room
    /// does not.
    pub(super) fn open_batch(&mut self) {
        let carried = if self.allowance > 0.0 { self.allowance.fract() } else { self.allowance };
        self.allowance = self.per_batch + carried;
    }

    pub(super) fn spend(&mut self, records: u64) {
        self.allowance -= records as f64;
    }

    pub(super) fn records_left(&self) -> u64 {
        self.allowance as u64
    }
}

#[test]
fn fractions_and_debts_carry_over_but_unused_room_does_not() {
    let mut limit = RateLimit::new(5, Duration::from_millis(500));
    let mut allowances = Vec::new();
    for spent in [2, 3, 7, 0, 0, 0, 0] {
        allowances.push(limit.records_left());
        limit.spend(spent);
        limit.open_batch();
    }
    assert_eq!(allowances, [2, 3, 2, 0, 0, 3, 2]);
}
