//! Keeps the partitions of a backlog in step with each other in event time.
//!
//! Windows cannot close until the slowest partition has passed them, so whatever is read ahead of
//! that partition stays in memory.

use std::collections::{HashMap, VecDeque};

use microbeat_dstream::Time;

/// How many splits a partition may be ahead of the slowest. A lead lets workers read side by side,
/// and one that is counted in splits bounds memory however dense the records are in time.
const MAX_LEAD: usize = 4;

/// Partitions are known by their [`watermark_id`](crate::partition::TopicPartition::watermark_id).
#[derive(Default)]
pub(crate) struct Pace {
    /// The time that each partition had reached after each of its last splits, oldest first.
    recent: HashMap<u64, VecDeque<Time>>,
}

impl Pace {
    pub(crate) fn note(&mut self, partition: u64, time: Time) {
        let reached = time.max(self.reached(partition));
        let recent = self.recent.entry(partition).or_default();
        if recent.len() == MAX_LEAD {
            recent.pop_front();
        }
        recent.push_back(reached);
    }

    pub(crate) fn retain(&mut self, exists: impl Fn(u64) -> bool) {
        self.recent.retain(|&partition, _| exists(partition));
    }

    /// A partition that nothing was heard of is behind all others.
    pub(crate) fn reached(&self, partition: u64) -> Time {
        self.recent.get(&partition).and_then(VecDeque::back).copied().unwrap_or(Time::MIN)
    }

    /// Whether `partition` must wait for one that has input and has only reached `slowest`.
    pub(crate) fn is_too_far_ahead(&self, partition: u64, slowest: Time) -> bool {
        let Some(recent) = self.recent.get(&partition) else { return false };
        recent.len() == MAX_LEAD && recent[0] > slowest
    }
}

#[test]
fn a_partition_may_lead_by_a_few_splits() {
    let mut pace = Pace::default();
    for millis in [10, 20, 15] {
        pace.note(0, Time::from_millis(millis));
    }
    assert_eq!(pace.reached(0), Time::from_millis(20));
    assert!(!pace.is_too_far_ahead(0, pace.reached(1)));
    pace.note(0, Time::from_millis(40));
    assert!(pace.is_too_far_ahead(0, pace.reached(1)));
    assert!(pace.is_too_far_ahead(0, Time::from_millis(9)));
    assert!(!pace.is_too_far_ahead(0, Time::from_millis(10)));
    assert!(!pace.is_too_far_ahead(0, pace.reached(0)));
}
