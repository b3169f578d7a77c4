//! Which worker owns a key, and the order that follows from that.
//!
//! Each worker owns a range of the stable hash. So if each sorts its keys by that hash, their
//! results, one worker after another, are in the same order for any number of workers.

use std::hash::Hash;

use serde::Serialize;

use crate::data::codec::compare_encodings;
use crate::data::stable_hash;

#[derive(Clone, Copy)]
pub(crate) struct Router {
    /// The index of this worker.
    pub(crate) worker: usize,
    pub(crate) workers: usize,
}

impl Router {
    #[inline(always)]
    pub(crate) fn owner<K: Hash + ?Sized>(self, key: &K) -> usize {
        (((stable_hash(key) >> 32) * self.workers as u64) >> 32) as usize
    }

    pub(crate) fn owns<K: Hash + ?Sized>(self, key: &K) -> bool {
        self.owner(key) == self.worker
    }
}

/// The order in which an operator must emit the results of different keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyOrder {
    /// No result further down depends on it, so nothing is sorted.
    Any,
    /// That of the stable hash.
    Stable,
}

impl KeyOrder {
    /// Puts `items` in this order. Items of one key keep theirs.
    pub(crate) fn sort<T, K>(self, items: &mut Vec<T>, key_of: impl Fn(&T) -> &K)
    where
        K: Hash + Eq + Serialize,
    {
        if self == Self::Any {
            return;
        }
        let mut hashed: Vec<_> =
            items.drain(..).map(|item| (stable_hash(key_of(&item)), item)).collect();
        hashed.sort_by_key(|(hash, _)| *hash);
        for same_hash in hashed.chunk_by_mut(|(a, _), (b, _)| a == b) {
            sort_colliding(same_hash, |(_, item)| key_of(item));
        }
        items.extend(hashed.into_iter().map(|(_, item)| item));
    }
}

/// Puts first all items of the key with the least encoding, and so on. Equal keys may encode
/// differently, so a plain sort by encoding would reorder one key's items.
fn sort_colliding<T, K: Eq + Serialize>(mut items: &mut [T], key_of: impl Fn(&T) -> &K) {
    while items.iter().any(|item| key_of(item) != key_of(&items[0])) {
        let keys = items.iter().map(&key_of);
        let least = keys.min_by(compare_encodings).expect("there are two keys");
        let is_least: Vec<bool> = items.iter().map(|item| key_of(item) == least).collect();
        let mut placed = 0;
        for (index, is_least) in is_least.into_iter().enumerate() {
            if is_least {
                items[placed..=index].rotate_right(1);
                placed += 1;
            }
        }
        items = &mut items[placed..];
    }
}
