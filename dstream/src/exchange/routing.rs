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
            let (_, first) = &same_hash[0];
            if same_hash.iter().any(|(_, item)| key_of(item) != key_of(first)) {
                same_hash.sort_by(|(_, a), (_, b)| compare_encodings(key_of(a), key_of(b)));
            }
        }
        items.extend(hashed.into_iter().map(|(_, item)| item));
    }
}
