//! The table that a batch is aggregated or joined in.
//!
//! It only grows until it is drained, which allows what a general map cannot do. Entries lie in the
//! order that keys were first seen, so frequent keys share cache lines and a new key is an append.
//! And where a key will be is known from its hash alone, so it is fetched while others are counted.
//! With a million keys, that makes it about twice as fast as `hashbrown`.

mod index;

use std::convert::Infallible;
use std::hash::Hash;
use std::mem;

use crate::raw::{HugePages, prefetch, prefetch_content};
use crate::runtime::{Flow, Router};
use index::Index;

/// A key's entry is fetched this many keys before its turn, and its place in the index twice as many.
const LEAD: usize = 16;
/// Entries are made ready, and sorted out, this many at a time.
const GROUP: usize = 256;
/// Memory is given back after it was mostly unused for this many batches.
const SHRINK_AFTER: u8 = 8;

type LargeVec<T> = allocator_api2::vec::Vec<T, HugePages>;

/// Empty past the table's end, while a closure has its content, and once that was extracted.
pub(crate) type Entry<K, C> = Option<(K, C)>;

pub(crate) struct Table<K, C> {
    index: Index,
    entries: LargeVec<Entry<K, C>>,
    len: usize,
    has_gaps: bool,
    mostly_unused_for: u8,
}

/// What is known of a key before its turn comes.
#[derive(Clone, Copy, Default)]
struct Hint {
    hash: u32,
    guess: u32,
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
        let Ok(()) = self.visit::<_, Infallible>(
            router,
            pairs,
            #[inline(always)]
            |entry, key, value| {
                let Some(entry) = entry else { return Ok(Some((key, create(value)))) };
                let (key, so_far) = entry.take().expect("the entry has the key");
                fill(entry, Some((key, add(so_far, value))));
                Ok(None)
            },
        );
    }

    /// Like `fold`, for a large `C` that is better changed in place than moved.
    pub(crate) fn gather<V>(
        &mut self,
        router: &Router,
        pairs: &mut Vec<(K, V)>,
        add: impl Fn(V, &mut C),
    ) where
        C: Default,
    {
        let Ok(()) = self.visit::<_, Infallible>(
            router,
            pairs,
            #[inline(always)]
            |entry, key, value| {
                let mut new = None;
                add(
                    value,
                    &mut entry.unwrap_or(&mut new).get_or_insert_with(|| (key, C::default())).1,
                );
                Ok(new)
            },
        );
    }

    /// Drains `pairs`, and shows each with its key's entry. For a key without one, `visit` can return one.
    #[inline(never)]
    pub(crate) fn visit<V, E>(
        &mut self,
        router: &Router,
        pairs: &mut Vec<(K, V)>,
        mut visit: impl FnMut(Option<&mut Entry<K, C>>, K, V) -> Result<Entry<K, C>, E>,
    ) -> Result<(), E> {
        let Some((first, _)) = pairs.first() else { return Ok(()) };
        // The first key stands for all, so that keys with nothing behind a pointer do not pay for it.
        let has_content = mem::needs_drop::<K>() && prefetch_content(first);
        let (mut hints, hasher) = ([Hint::default(); 2 * LEAD], router.clone());
        self.make_room(router);
        for (hint, (key, _)) in hints.iter_mut().zip(&*pairs) {
            hint.hash = self.fetch_place(&hasher, key);
        }
        for hint in hints.iter_mut().take(LEAD.min(pairs.len())) {
            hint.guess = self.fetch_entry(hint.hash);
        }
        let mut pairs = pairs.drain(..);
        for at in 0_usize.. {
            let ahead = |by: usize| (at + by) % (2 * LEAD);
            let Hint { hash, guess } = hints[ahead(0)];
            if let Some((key, _)) = pairs.as_slice().get(2 * LEAD) {
                hints[ahead(2 * LEAD)].hash = self.fetch_place(&hasher, key);
            }
            hints[ahead(LEAD)].guess = self.fetch_entry(hints[ahead(LEAD)].hash);
            if has_content
                && let Some(Some((key, _))) =
                    self.entries.get(hints[ahead(LEAD / 2)].guess as usize)
            {
                prefetch_content(key);
            }

            let Some((key, value)) = pairs.next() else { break };
            let has_key =
                |entry: &Entry<K, C>| entry.as_ref().is_some_and(|(other, _)| *other == key);
            if let Some(entry) = self.entries.get_mut(guess as usize)
                && has_key(entry)
            {
                visit(Some(entry), key, value)?;
                continue;
            }
            std::hint::cold_path();
            match self.index.find(hash, |number| self.entries.get(number).is_some_and(has_key)) {
                Ok(number) => drop(visit(Some(&mut self.entries[number]), key, value)?),
                Err(vacancy) => {
                    if let new @ Some(_) = visit(None, key, value)? {
                        fill(&mut self.entries[self.len], new);
                        self.index.fill(vacancy, self.len);
                        self.len += 1;
                        self.make_room(router);
                    }
                }
            }
        }
        Ok(())
    }

    /// Asks memory for a key's place in the index, and returns its hash.
    #[inline(always)]
    fn fetch_place(&self, router: &Router, key: &K) -> u32 {
        let hash = router.hash(key) as u32;
        self.index.prefetch(hash);
        hash
    }

    /// Asks memory for the likeliest entry, and returns its number.
    #[inline(always)]
    fn fetch_entry(&self, hash: u32) -> u32 {
        let guess = self.index.guess(hash);
        let entry = self.entries.as_ptr().wrapping_add(guess as usize & self.index.mask());
        // Both of its ends, since it may straddle two cache lines.
        prefetch(entry);
        prefetch(entry.wrapping_add(1).wrapping_byte_sub(1));
        guess
    }

    /// For at least one more entry.
    #[inline(always)]
    fn make_room(&mut self, router: &Router) {
        if self.len >= self.entries.len() {
            self.grow(router, self.len + GROUP);
        }
    }

    #[cold]
    fn grow(&mut self, router: &Router, len: usize) {
        if len > self.index.room() {
            self.index = Index::with_room_for(len);
            self.entries.reserve_exact(self.index.room().saturating_sub(self.entries.len()));
            for (number, entry) in self.entries.iter().enumerate() {
                if let Some((key, _)) = entry
                    && let Err(vacancy) = self.index.find(router.hash(key) as u32, |_| false)
                {
                    self.index.fill(vacancy, number);
                }
            }
        }
        self.entries.resize_with(len, || None);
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

    /// Empties the table, in the order that keys were first seen. To use it again, take them all.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = (K, C)> {
        let mut len = mem::take(&mut self.len);
        let is_mostly_unused = len + GROUP < self.entries.len() / 32;
        self.mostly_unused_for = if is_mostly_unused { self.mostly_unused_for + 1 } else { 0 };
        if self.mostly_unused_for >= SHRINK_AFTER {
            (self.index, self.mostly_unused_for) = (Index::with_room_for(len), 0);
            self.entries.truncate(len);
            self.entries.shrink_to_fit();
        } else if len > 0 {
            self.index.clear();
        }
        if mem::take(&mut self.has_gaps) {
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

/// Assigns to an entry that is empty, without the look for something to drop.
#[inline(always)]
fn fill<T>(empty: &mut Option<T>, content: Option<T>) {
    mem::forget(mem::replace(empty, content));
}

/// Moves the entries to the front without a branch, and returns their number.
fn close_gaps<T>(entries: &mut [Option<T>]) -> usize {
    (0..entries.len()).fold(0, |kept, at| {
        let entry = entries[at].take();
        let more = usize::from(entry.is_some());
        fill(&mut entries[kept], entry);
        kept + more
    })
}

impl<K, C> Default for Table<K, C> {
    fn default() -> Self {
        Self {
            index: Index::with_room_for(0),
            entries: LargeVec::new_in(HugePages),
            len: 0,
            has_gaps: false,
            mostly_unused_for: 0,
        }
    }
}

#[test]
fn a_table_gives_memory_back_and_counts_on() {
    let (router, mut table) = (Router::new(1, 1), Table::default());
    for keys in [100_000].into_iter().chain([3; 300]) {
        let mut pairs = Vec::from_iter((0..keys.max(900)).map(|n| (n % keys, 1)));
        table.fold(&router, &mut pairs, |one| one, |a, b| a + b);
        assert!(table.drain().eq((0..keys).map(|key| (key, keys.max(900) / keys))));
    }
    assert!(table.entries.capacity() <= 2 * GROUP && table.index.room() <= 2 * GROUP);
}
