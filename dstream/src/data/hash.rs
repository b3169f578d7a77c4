//! The two hashes of a key: a seeded one for tables, and a stable one for its owner and its order.

use std::hash::{BuildHasher, Hash, Hasher};

/// Hashes keys for tables in memory. The seed keeps input from choosing keys that collide.
#[derive(Clone)]
pub(crate) struct TableHasher(foldhash::fast::FixedState);

impl TableHasher {
    pub(crate) fn new(seed: u64) -> Self {
        Self(foldhash::fast::FixedState::with_seed(seed))
    }

    #[inline(always)]
    #[allow(clippy::manual_hash_one, reason = "`hash_one` is often left as a call")]
    pub(crate) fn hash<K: Hash + ?Sized>(&self, key: &K) -> u64 {
        let mut hasher = self.0.build_hasher();
        key.hash(&mut hasher);
        hasher.finish()
    }
}

/// A hash that is the same in every run and release, so that a replay orders keys as the first run
/// did. The fast hashers of other crates are free to change between their versions.
#[inline(always)]
pub(crate) fn stable_hash<K: Hash + ?Sized>(key: &K) -> u64 {
    let mut hasher = StableHasher(PI_DIGITS[0]);
    key.hash(&mut hasher);
    hasher.finish()
}

const PI_DIGITS: [u64; 2] = [0x243f_6a88_85a3_08d3, 0xa409_3822_299f_31d1];
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

struct StableHasher(u64);

impl StableHasher {
    #[inline(always)]
    fn mix(&mut self, low: u64, high: u64) {
        let product = u128::from(low ^ self.0) * u128::from(high ^ PI_DIGITS[1]);
        self.0 = product as u64 ^ (product >> 64) as u64;
    }
}

macro_rules! mix_as_one_word {
    ($($method:ident: $number:ty),*) => {$(
        #[inline(always)]
        fn $method(&mut self, number: $number) {
            self.mix(number as u64, 0);
        }
    )*};
}

impl Hasher for StableHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        for word in words {
            self.mix(u64::from_le_bytes(*word), 0);
        }
        // Overlapping loads cover the rest without a loop, whose length would be hard to predict.
        let last_word = match (rest.first_chunk::<4>(), rest.last_chunk::<4>()) {
            (Some(first), Some(last)) => {
                u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
            }
            _ => rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        self.mix(last_word, (bytes.len() as u64) << 1);
    }

    mix_as_one_word!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_usize: usize);

    #[inline(always)]
    fn write_u128(&mut self, number: u128) {
        self.mix(number as u64, (number >> 64) as u64);
    }

    /// The top bits choose a key's owner, so all bits are carried up into them.
    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(GOLDEN_RATIO)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stable_hash_never_changes() {
        let hashes =
            [stable_hash(&7_u64), stable_hash("seven"), stable_hash(&("a longer key", 1_u8))];
        assert_eq!(hashes, [7490976183731208697, 11776106606898766717, 9875195375789807542]);
    }

    #[test]
    fn ordinary_keys_spread_evenly_over_the_top_bits() {
        let kinds: [fn(u64) -> u64; 4] = [
            |n| stable_hash(&n),
            |n| stable_hash(&(n << 32)),
            |n| stable_hash(&u128::from(n * 1000)),
            |n| stable_hash(&format!("user-{n}")),
        ];
        for hash in kinds {
            let mut counts = [0; 8];
            for n in 0..8000 {
                counts[(hash(n) >> 61) as usize] += 1;
            }
            assert!(counts.iter().all(|count| (880..1120).contains(count)), "{counts:?}");
        }
    }
}
