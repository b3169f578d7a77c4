//! The table that a batch is aggregated in.
//!
//! It only grows until it is drained, which allows what a general map cannot do. Entries lie in the
//! order that keys were first seen, so frequent keys share cache lines and a new key is an append.
//! And where a key will be is known from its hash alone, so a whole chunk's cache misses overlap.
//! With a million keys, that makes it nearly twice as fast as `hashbrown`.

use std::hash::Hash;
use std::vec::Drain;

use crate::raw::{HugePages, prefetch};
use crate::runtime::{Flow, Router};

/// This many keys are fetched before the first of them is used.
const GROUP: usize = 256;
/// The index has at least this many places for each entry, so that few keys have to probe.
const SPARSENESS: usize = 2;
/// Memory is given back after it was mostly unused for this many batches.
const SHRINK_AFTER: u8 = 8;

type LargeVec<T> = allocator_api2::vec::Vec<T, HugePages>;

pub(crate) struct Table<K, C> {
    /// Open addressing, with a length that is a power of two. A place is 0 if it is free. Otherwise
    /// the bits that can count the places hold an entry's number from 1, and the rest some of its hash.
    index: LargeVec<u32>,
    /// `None` past `len`, while a closure has it, and once it was extracted.
    entries: LargeVec<Option<(K, C)>>,
    len: usize,
    has_gaps: bool,
    mostly_unused_for: u8,
}

/// What is known of a group of keys before their entries are looked at.
struct Hints {
    hashes: [u32; GROUP],
    /// Where each key's entry most likely is. For a new key, that is nearly always past the end.
    guesses: [u32; GROUP],
}

/// The entry that `place` leads to, which is past the end if it is free or has another hash.
#[inline(always)]
fn entry_at(index: &[u32], place: usize, hash: u32) -> u32 {
    let mask = index.len().checked_sub(1).expect("the index has places");
    (index[place & mask] ^ hash & !(mask as u32)).wrapping_sub(1)
}

impl<K: Hash + Eq, C> Table<K, C> {
    /// Drains `pairs` into the table, in order.
    pub(crate) fn fold<V>(
        &mut self,
        router: &Router,
        pairs: &mut Vec<(K, V)>,
        mut create: impl FnMut(V) -> C,
        mut add: impl FnMut(C, V) -> C,
    ) {
        let mut hints = Hints { hashes: [0; GROUP], guesses: [0; GROUP] };
        let mut pairs = pairs.drain(..);
        while let group @ 1.. = pairs.len().min(GROUP) {
            if self.len + group > self.entries.len().min(self.index.len()) {
                self.grow(router, self.len + group);
            }
            self.fetch(router.clone(), &pairs.as_slice()[..group], &mut hints);
            let Self { index, entries, len, .. } = self;
            apply(index, entries, len, &hints, &mut pairs, &mut create, &mut add);
        }
    }

    /// Asks memory for all that a group needs, in loops that no data makes branch.
    #[inline(never)]
    fn fetch<V>(&self, router: Router, group: &[(K, V)], hints: &mut Hints) {
        let (index, entries) = (self.index.as_slice(), self.entries.as_ptr());
        let mask = index.len().checked_sub(1).expect("the index has places");
        for (hash, (key, _)) in hints.hashes.iter_mut().zip(group) {
            *hash = router.hash(key) as u32;
            prefetch(index.as_ptr().wrapping_add(*hash as usize & mask));
        }
        for (guess, &hash) in hints.guesses[..group.len()].iter_mut().zip(&hints.hashes) {
            let home = hash as usize;
            *guess = entry_at(index, home, hash).min(entry_at(index, home + 1, hash));
            // Both of its ends, since it may straddle two cache lines.
            let entry = entries.wrapping_add(*guess as usize & mask);
            prefetch(entry);
            prefetch(entry.wrapping_add(1).wrapping_byte_sub(1));
        }
    }

    #[cold]
    fn grow(&mut self, router: &Router, entries: usize) {
        let places = (entries * SPARSENESS).next_power_of_two();
        if places > self.index.len() {
            self.entries.reserve_exact((places / SPARSENESS).saturating_sub(self.entries.len()));
            self.reindex(router, places);
        }
        self.entries.resize_with(entries.next_multiple_of(GROUP).min(places / SPARSENESS), || None);
    }

    fn reindex(&mut self, router: &Router, places: usize) {
        let mask =
            u32::try_from(places - 1).expect("a worker's batch has fewer than a billion keys");
        self.index = allocator_api2::vec![in HugePages; 0; places];
        for (number, entry) in (1..).zip(&self.entries) {
            let Some((key, _)) = entry else { continue };
            let hash = router.hash(key) as u32;
            let mut place = hash & mask;
            while self.index[place as usize] != 0 {
                place = (place + 1) & mask;
            }
            self.index[place as usize] = hash & !mask | number;
        }
    }

    /// Hands over each entry with its `owner`, unless that is `me`.
    pub(crate) fn extract(
        &mut self,
        me: usize,
        owner: impl Fn(&K) -> usize,
        mut hand_over: impl FnMut(usize, (K, C)) -> Flow,
    ) -> Flow {
        self.has_gaps = true;
        // Which entries leave is random, so they are first listed without a branch.
        let mut leaving = [(0, 0); GROUP];
        for group in self.entries[..self.len].chunks_mut(GROUP) {
            let mut count = 0;
            for (at, entry) in group.iter().enumerate() {
                let owner = entry.as_ref().map_or(me, |(key, _)| owner(key));
                leaving[count % GROUP] = (at, owner);
                count += usize::from(owner != me);
            }
            for &(at, owner) in &leaving[..count] {
                hand_over(owner, group[at].take().expect("an entry that leaves has a key"))?;
            }
        }
        Ok(())
    }

    /// Empties the table, in the order that keys were first seen.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = (K, C)> {
        let mut len = std::mem::take(&mut self.len);
        let is_mostly_unused = len < self.entries.len() / 32;
        self.mostly_unused_for = if is_mostly_unused { self.mostly_unused_for + 1 } else { 0 };
        if self.mostly_unused_for >= SHRINK_AFTER {
            (self.index, self.mostly_unused_for) = (LargeVec::new_in(HugePages), 0);
            self.entries.truncate(len);
            self.entries.shrink_to_fit();
        } else if len > 0 {
            self.index.fill(0);
        }
        if std::mem::take(&mut self.has_gaps) {
            len = close_gaps(&mut self.entries[..len]);
        }
        self.entries[..len].iter_mut().map(|entry| entry.take().expect("no gap is left"))
    }

    pub(crate) fn newest(&self) -> Option<&(K, C)> {
        self.entries[..self.len].last()?.as_ref()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

/// Takes one group from `pairs`. It stands alone so that its loop has all the registers.
#[inline(never)]
fn apply<K: Eq, V, C>(
    index: &mut [u32],
    entries: &mut [Option<(K, C)>],
    len: &mut usize,
    hints: &Hints,
    pairs: &mut Drain<'_, (K, V)>,
    mut create: impl FnMut(V) -> C,
    mut add: impl FnMut(C, V) -> C,
) {
    for at in 0..GROUP {
        let Some((key, mut value)) = pairs.next() else { return };
        // Gives the value back if the entry is not the key's.
        let mut add_to = |number: u32, value| {
            if let Some(entry) = entries.get_mut(number as usize)
                && let Some((key, so_far)) = entry.take_if(|(other, _)| *other == key)
            {
                // It is `None`, and to say so saves a look for something to drop.
                return Ok(std::mem::forget(entry.replace((key, add(so_far, value)))));
            }
            Err(value)
        };
        match add_to(hints.guesses[at], value) {
            Ok(()) => continue,
            Err(back) => value = back,
        }
        std::hint::cold_path();
        let (hash, mask) = (hints.hashes[at], index.len() - 1);
        for place in (hash as usize..).map(|place| place & mask) {
            if index[place] == 0 {
                std::mem::forget(entries[*len].replace((key, create(value))));
                *len += 1;
                index[place] = hash & !(mask as u32) | *len as u32;
                break;
            }
            match add_to(entry_at(index, place, hash), value) {
                Ok(()) => break,
                Err(back) => value = back,
            }
        }
    }
}

/// Moves the entries to the front without a branch, and returns their number.
fn close_gaps<T>(entries: &mut [Option<T>]) -> usize {
    (0..entries.len()).fold(0, |kept, at| {
        let entry = entries[at].take();
        let more = usize::from(entry.is_some());
        std::mem::forget(std::mem::replace(&mut entries[kept], entry));
        kept + more
    })
}

impl<K, C> Default for Table<K, C> {
    fn default() -> Self {
        Self {
            index: LargeVec::new_in(HugePages),
            entries: LargeVec::new_in(HugePages),
            len: 0,
            has_gaps: false,
            mostly_unused_for: 0,
        }
    }
}
