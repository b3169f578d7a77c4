//! The table that a batch is aggregated in.
//!
//! It only grows until it is drained, which allows what a general map cannot do. Entries lie in the
//! order that keys were first seen, so frequent keys share cache lines and a new key is an append.
//! And where a key will be is known from its hash alone, so a whole chunk's cache misses overlap.
//! With a million keys, that makes it nearly twice as fast as `hashbrown`.

use std::hash::Hash;

use crate::raw::{HugePages, prefetch};
use crate::runtime::Router;

/// Keys are hashed, and their places in the index fetched, this many at a time.
const GROUP: usize = 256;
/// An entry is fetched this many keys before it is needed.
const AHEAD: usize = 16;
/// The index has at least this many places for each entry, so that few keys have to probe.
const SPARSENESS: usize = 2;
/// Memory is given back after it was mostly unused for this many batches.
const SHRINK_AFTER: u8 = 8;

type LargeVec<T> = allocator_api2::vec::Vec<T, HugePages>;

pub(crate) struct Table<K, C> {
    /// Open addressing, with a length that is a power of two. A place is 0 if it is free. Otherwise
    /// the bits that can count the places hold an entry's number from 1, and the rest some of its hash.
    index: LargeVec<u32>,
    /// `None` while a closure has it, and once it was extracted.
    entries: LargeVec<Option<(K, C)>>,
    mostly_unused_for: u8,
}

#[inline(always)]
fn tag(hash: u64, mask: usize) -> u32 {
    (hash >> 32) as u32 & !(mask as u32)
}

impl<K: Hash + Eq, C> Table<K, C> {
    /// Drains `pairs` into the table, in order.
    #[inline]
    pub(crate) fn fold<V>(
        &mut self,
        router: &Router,
        pairs: &mut Vec<(K, V)>,
        mut create: impl FnMut(V) -> C,
        mut add: impl FnMut(C, V) -> C,
    ) {
        let (router, mut pairs, mut hashes) = (router.clone(), pairs.drain(..), [0; GROUP]);
        while pairs.len() > 0 {
            let group = pairs.len().min(GROUP);
            if (self.entries.len() + group) * SPARSENESS > self.index.len() {
                self.grow(&router, group);
            }
            // Locals, so that the compiler need not read them again after each store.
            let (index, mut entries) = (
                self.index.as_mut_slice(),
                std::mem::replace(&mut self.entries, LargeVec::new_in(HugePages)),
            );
            let mask = index.len() - 1;
            for (hash, (key, _)) in hashes.iter_mut().zip(pairs.as_slice()) {
                *hash = router.hash(key);
                prefetch(index.as_ptr().wrapping_add(*hash as usize & mask));
            }
            for (position, (key, value)) in (0..group).zip(&mut pairs) {
                let coming =
                    index[hashes[(position + AHEAD) % GROUP] as usize & mask] as usize & mask;
                // Both of its ends, since it may straddle two cache lines.
                prefetch(entries.as_ptr().wrapping_add(coming).wrapping_sub(1));
                prefetch(entries.as_ptr().wrapping_add(coming).wrapping_byte_sub(1));
                let (mut place, tag) =
                    (hashes[position] as usize & mask, tag(hashes[position], mask));
                loop {
                    // With another tag, the number is past the end.
                    let number = (index[place] ^ tag) as usize;
                    if let Some(entry) = entries.get_mut(number.wrapping_sub(1))
                        && let Some((key, so_far)) = entry.take_if(|(other, _)| *other == key)
                    {
                        // It is `None`, and to say so saves a look for something to drop.
                        std::mem::forget(entry.replace((key, add(so_far, value))));
                        break;
                    } else if index[place] == 0 {
                        entries.push(Some((key, create(value))));
                        index[place] = tag | entries.len() as u32;
                        break;
                    }
                    place = (place + 1) & mask;
                }
            }
            self.entries = entries;
        }
    }

    #[cold]
    fn grow(&mut self, router: &Router, more: usize) {
        let places = ((self.entries.len() + more) * SPARSENESS).next_power_of_two();
        let mask = u32::try_from(places - 1)
            .expect("a worker's batch has fewer than a billion keys") as usize;
        self.index = allocator_api2::vec![in HugePages; 0; places];
        self.entries.reserve_exact(places / SPARSENESS - self.entries.len());
        for (number, entry) in (1..).zip(&self.entries) {
            let Some((key, _)) = entry else { continue };
            let hash = router.hash(key);
            let mut place = hash as usize & mask;
            while self.index[place] != 0 {
                place = (place + 1) & mask;
            }
            self.index[place] = tag(hash, mask) | number;
        }
    }

    /// Moves each entry for which `to` gives an index to that one of the `outboxes`.
    pub(crate) fn extract(
        &mut self,
        outboxes: &mut [Vec<(K, C)>],
        to: impl Fn(&K) -> Option<usize>,
    ) {
        for entry in &mut self.entries {
            if let Some(outbox) = entry.as_ref().and_then(|(key, _)| to(key)) {
                outboxes[outbox].extend(entry.take());
            }
        }
    }

    /// Empties the table, in the order that keys were first seen.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = (K, C)> {
        let is_mostly_unused = self.entries.len() < self.index.len() / (32 * SPARSENESS);
        self.mostly_unused_for = if is_mostly_unused { self.mostly_unused_for + 1 } else { 0 };
        if self.mostly_unused_for >= SHRINK_AFTER {
            self.index = LargeVec::new_in(HugePages);
            self.entries.shrink_to_fit();
        } else if !self.entries.is_empty() {
            self.index.fill(0);
        }
        self.entries.drain(..).flatten()
    }

    pub(crate) fn newest(&self) -> Option<&(K, C)> {
        self.entries.last()?.as_ref()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }
}

impl<K, C> Default for Table<K, C> {
    fn default() -> Self {
        Self {
            index: LargeVec::new_in(HugePages),
            entries: LargeVec::new_in(HugePages),
            mostly_unused_for: 0,
        }
    }
}
