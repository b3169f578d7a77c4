//! The keys of a table, in the order of their timers.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;

/// A key waits in a bucket that is never after its timer. A timer that moves on leaves the key
/// where it is, so a busy key is queued once for each timeout and not once for each record.
pub(super) struct TimerQueue<K> {
    /// Times are rounded down to this to share a bucket.
    grain: Duration,
    buckets: BTreeMap<Time, Vec<K>>,
}

pub(super) struct Queued<K> {
    pub(super) bucket: Time,
    pub(super) key: K,
}

impl<K> TimerQueue<K> {
    pub(super) fn new(grain: Duration) -> Self {
        Self { grain, buckets: BTreeMap::new() }
    }

    /// Returns the bucket that the key waits in.
    #[inline(never)]
    pub(super) fn push(&mut self, key: K, due: Time) -> Time {
        let bucket = due.floor(self.grain, Time::EPOCH);
        self.buckets.entry(bucket).or_default().push(key);
        bucket
    }

    pub(super) fn first_bucket(&self) -> Option<Time> {
        self.buckets.keys().next().copied()
    }

    /// Takes every key whose timer may be before `limit`.
    pub(super) fn take_before(&mut self, limit: Time) -> Vec<Queued<K>> {
        let mut queued = Vec::new();
        while let Some(entry) = self.buckets.first_entry()
            && *entry.key() < limit
        {
            let (bucket, keys) = entry.remove_entry();
            queued.extend(keys.into_iter().map(|key| Queued { bucket, key }));
        }
        queued
    }
}
