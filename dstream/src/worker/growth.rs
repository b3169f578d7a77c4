//! Follows the size of something that records are added to, and that is slow to weigh.

/// It is weighed again after one record for so many of its bytes, which keeps the cost for each
/// record constant.
const BYTES_PER_RECORD: usize = 64;

/// Between two weighings, it is taken to grow as it did between the two before.
#[derive(Default)]
pub(crate) struct Growth {
    last_weight: usize,
    records_since: usize,
    bytes_per_record: f64,
    reported: usize,
}

impl Growth {
    /// The bytes that it has gained since the last call, with so many more `records`.
    pub(crate) fn after(&mut self, records: usize, weigh: impl FnOnce() -> usize) -> usize {
        self.records_since += records;
        let mut expected_gain = (self.records_since as f64 * self.bytes_per_record) as usize;
        // An estimate that has doubled is checked too, or a first burst would count for ever.
        if self.records_since > self.last_weight / BYTES_PER_RECORD
            || expected_gain > self.last_weight
        {
            let weight = weigh();
            let gain = weight.saturating_sub(self.last_weight);
            self.bytes_per_record = gain as f64 / self.records_since as f64;
            self.last_weight = weight;
            self.records_since = 0;
            expected_gain = 0;
        }
        let unreported = (self.last_weight + expected_gain).saturating_sub(self.reported);
        self.reported += unreported;
        unreported
    }
}

#[test]
fn steady_growth_is_followed_with_few_weighings_and_its_end_is_noticed() {
    let mut growth = Growth::default();
    let mut reported = 0;
    let mut weighings = 0;
    for chunk in 1..=10_000 {
        let weight = chunk.min(1000) * 100_000;
        reported += growth.after(100, || {
            weighings += 1;
            weight
        });
        assert!((weight..=2 * weight).contains(&reported), "{reported} for {weight}");
    }
    assert!(weighings < 20, "{weighings}");
}
