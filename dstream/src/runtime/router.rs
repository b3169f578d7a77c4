use std::hash::{BuildHasher, Hash, Hasher};

/// Hashes keys, for tables and to choose their worker. All workers of a run agree on it.
#[derive(Clone)]
pub(crate) struct Router {
    hasher: foldhash::quality::FixedState,
    workers: u64,
}

impl Router {
    pub(crate) fn new(seed: u64, workers: usize) -> Self {
        Self { hasher: foldhash::quality::FixedState::with_seed(seed), workers: workers as u64 }
    }

    #[inline(always)]
    #[allow(clippy::manual_hash_one, reason = "`hash_one` is often left as a call")]
    pub(crate) fn hash<K: Hash + ?Sized>(&self, key: &K) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        key.hash(&mut hasher);
        hasher.finish()
    }

    /// Tables use both ends of the hash, so this goes by its middle.
    #[inline(always)]
    pub(crate) fn owner<K: Hash + ?Sized>(&self, key: &K) -> usize {
        ((u64::from((self.hash(key) >> 12) as u32) * self.workers) >> 32) as usize
    }
}
