use std::hash::{BuildHasher, Hash, Hasher};

/// Hashes keys, for tables and to choose their worker. All workers of a run agree on it.
#[derive(Clone)]
pub(crate) struct Router {
    hasher: foldhash::fast::FixedState,
    workers: u64,
}

impl Router {
    pub(crate) fn new(seed: u64, workers: usize) -> Self {
        Self { hasher: foldhash::fast::FixedState::with_seed(seed), workers: workers as u64 }
    }

    #[inline(always)]
    #[allow(clippy::manual_hash_one, reason = "`hash_one` is often left as a call")]
    pub(crate) fn hash<K: Hash + ?Sized>(&self, key: &K) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        key.hash(&mut hasher);
        hasher.finish()
    }

    /// The hash is mixed once more, so that a worker's keys still differ in the bits that tables use.
    #[inline(always)]
    pub(crate) fn owner<K: Hash + ?Sized>(&self, key: &K) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        (((self.hash(key).wrapping_mul(GOLDEN_RATIO) >> 32) * self.workers) >> 32) as usize
    }
}
