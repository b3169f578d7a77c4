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
use std::vec::Drain;

use crate::raw::{HugePages, prefetch, prefetch_content};
use crate::runtime::{CHUNK, Flow, Router};
use index::{Code, Index};

/// A key's entry is fetched this many keys before its turn, and its place in the index twice as many.
const LEAD: usize = 16;
/// This many keys are hashed before the first of them is used.
const GROUP: usize = CHUNK;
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

/// Those of a group, and then some of no meaning for the look ahead of its last keys.
type Codes = [Code; GROUP + 2 * LEAD];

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
    #[inline(always)]
    pub(crate) fn visit<V, E>(
        &mut self,
        router: &Router,
        pairs: &mut Vec<(K, V)>,
        mut visit: impl FnMut(Option<&mut Entry<K, C>>, K, V) -> Result<Entry<K, C>, E>,
    ) -> Result<(), E> {
        let mut codes = [Code::ANY; GROUP + 2 * LEAD];
        let mut pairs = pairs.drain(..);
        while let group @ 1.. = pairs.len().min(GROUP) {
            if self.len + group > self.entries.len() {
                self.grow(router, self.len + group);
            }
            find_codes(router.clone(), &pairs.as_slice()[..group], &mut codes);
            apply(
                &mut self.index,
                &mut self.entries,
                &mut self.len,
                &codes,
                &mut pairs,
                &mut visit,
            )?;
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self, router: &Router, len: usize) {
        if len > self.index.room() {
            self.index = Index::with_room_for(len);
            self.entries.reserve_exact(self.index.room().saturating_sub(self.entries.len()));
            for (number, entry) in self.entries.iter().enumerate() {
                if let Some((key, _)) = entry
                    && let Err(vacancy) = self.index.find(Code::of(router, key), |_| false)
                {
                    vacancy.fill(number);
                }
            }
        }
        self.entries.resize_with(len.next_multiple_of(GROUP).min(self.index.room()), || None);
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

#[inline(never)]
fn find_codes<K: Hash, V>(router: Router, group: &[(K, V)], codes: &mut Codes) {
    for (code, (key, _)) in codes.iter_mut().zip(group) {
        *code = Code::of(&router, key);
    }
}

/// Takes one group from `pairs`. It stands alone so that its loop has all the registers.
#[inline(never)]
fn apply<K: Hash + Eq, C, V, E>(
    index: &mut Index,
    entries: &mut [Entry<K, C>],
    len: &mut usize,
    codes: &Codes,
    pairs: &mut Drain<'_, (K, V)>,
    visit: &mut impl FnMut(Option<&mut Entry<K, C>>, K, V) -> Result<Entry<K, C>, E>,
) -> Result<(), E> {
    let group = pairs.len().min(GROUP);
    // The first key stands for all, so that keys with nothing behind a pointer do not pay for it.
    let has_content = mem::needs_drop::<K>() && prefetch_content(&pairs.as_slice()[0].0);
    let (start, mask) = (entries.as_ptr(), index.mask());
    let fetch_entry = |index: &Index, code| {
        let guess = index.guess(code);
        let entry = start.wrapping_add(guess as usize & mask);
        // Both of its ends, since it may straddle two cache lines.
        prefetch(entry);
        prefetch(entry.wrapping_add(1).wrapping_byte_sub(1));
        guess
    };
    let mut guesses = [0; GROUP + LEAD];
    codes[..group.min(2 * LEAD)].iter().for_each(|&code| index.prefetch(code));
    for at in 0..group.min(LEAD) {
        guesses[at] = fetch_entry(index, codes[at]);
    }
    for at in 0..GROUP {
        let Some((key, value)) = pairs.next() else { break };
        index.prefetch(codes[at + 2 * LEAD]);
        guesses[at + LEAD] = fetch_entry(index, codes[at + LEAD]);
        if has_content && let Some(Some((key, _))) = entries.get(guesses[at + LEAD / 2] as usize) {
            prefetch_content(key);
        }

        let has_key = |entry: &Entry<K, C>| entry.as_ref().is_some_and(|(other, _)| *other == key);
        if let Some(entry) = entries.get_mut(guesses[at] as usize)
            && has_key(entry)
        {
            visit(Some(entry), key, value)?;
            continue;
        }
        std::hint::cold_path();
        match index.find(codes[at], |number| entries.get(number).is_some_and(has_key)) {
            Ok(number) => drop(visit(Some(&mut entries[number]), key, value)?),
            Err(vacancy) => {
                if let new @ Some(_) = visit(None, key, value)? {
                    fill(&mut entries[*len], new);
                    vacancy.fill(*len);
                    *len += 1;
                }
            }
        }
    }
    Ok(())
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
