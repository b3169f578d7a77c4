use std::convert::Infallible;
use std::hash::Hash;
use std::mem;
use std::vec::Drain;

use super::index::{Code, Index};
use crate::data::hash::TableHasher;
use crate::data::raw::{HugePages, LargeVec, prefetch, prefetch_content};
use crate::data::record::CHUNK;

/// A key's entry is fetched this many keys before its turn, and its place in the index twice as many.
const LEAD: usize = 16;
/// This many keys are hashed before the first of them is used.
const GROUP: usize = CHUNK;
/// Memory is given back after it was mostly unused for this many batches.
const SHRINK_AFTER: u8 = 8;

/// An entry is empty past the table's end, while a closure has its content, and once extracted.
pub(crate) type Entry<K, C> = Option<(K, C)>;

pub(crate) struct Table<K, C> {
    hasher: TableHasher,
    index: Index,
    entries: LargeVec<Entry<K, C>>,
    len: usize,
    has_gaps: bool,
    mostly_unused_for: u8,
}

/// The codes of a group's keys, padded so that its last keys can look ahead like the others.
type Codes = [Code; GROUP + 2 * LEAD];

impl<K: Hash + Eq, C> Table<K, C> {
    pub(crate) fn new(hasher: TableHasher) -> Self {
        Self {
            hasher,
            index: Index::with_room_for(0),
            entries: LargeVec::new_in(HugePages),
            len: 0,
            has_gaps: false,
            mostly_unused_for: 0,
        }
    }

    /// Drains `pairs` into the table, in order.
    pub(crate) fn fold<V>(
        &mut self,
        pairs: &mut Vec<(K, V)>,
        mut create: impl FnMut(V) -> C,
        mut add: impl FnMut(C, V) -> C,
    ) {
        let Ok(()) = self.visit::<_, Infallible>(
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
    pub(crate) fn gather<V>(&mut self, pairs: &mut Vec<(K, V)>, add: impl Fn(V, &mut C))
    where
        C: Default,
    {
        let Ok(()) = self.visit::<_, Infallible>(
            pairs,
            #[inline(always)]
            |entry, key, value| {
                let mut new = None;
                // One call for both cases, so that `add` is inlined.
                let entry = entry.unwrap_or(&mut new);
                let (_, group) = entry.get_or_insert_with(|| (key, C::default()));
                add(value, group);
                Ok(new)
            },
        );
    }

    /// Drains `pairs`, and shows each with its key's entry. For a key without one, `visit` can return one.
    #[inline(always)]
    pub(crate) fn visit<V, E>(
        &mut self,
        pairs: &mut Vec<(K, V)>,
        mut visit: impl FnMut(Option<&mut Entry<K, C>>, K, V) -> Result<Entry<K, C>, E>,
    ) -> Result<(), E> {
        let mut codes = [Code::ANY; GROUP + 2 * LEAD];
        let mut pairs = pairs.drain(..);
        while let group @ 1.. = pairs.len().min(GROUP) {
            if self.len + group > self.entries.len() {
                self.grow(self.len + group);
            }
            find_codes(self.hasher.clone(), &pairs.as_slice()[..group], &mut codes);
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
    fn grow(&mut self, len: usize) {
        if len > self.index.room() {
            self.index = Index::with_room_for(len);
            self.entries.reserve_exact(self.index.room().saturating_sub(self.entries.len()));
            for (number, entry) in self.entries.iter().enumerate() {
                if let Some((key, _)) = entry
                    && let Err(vacancy) = self.index.find(Code::of(&self.hasher, key), |_| false)
                {
                    vacancy.fill(number);
                }
            }
        }
        self.entries.resize_with(len.next_multiple_of(GROUP).min(self.index.room()), || None);
    }

    /// Hands over each entry with its `owner`, unless that is `me`.
    pub(crate) fn extract<E>(
        &mut self,
        me: usize,
        owner: impl Fn(&K) -> usize,
        mut hand_over: impl FnMut(usize, (K, C)) -> Result<(), E>,
    ) -> Result<(), E> {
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
            self.index = Index::with_room_for(len);
            self.mostly_unused_for = 0;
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

    /// Adds a key that the table does not have.
    pub(crate) fn insert_new(&mut self, key: K, value: C) {
        if self.len == self.entries.len() {
            self.grow(self.len + 1);
        }
        if let Err(vacancy) = self.index.find(Code::of(&self.hasher, &key), |_| false) {
            vacancy.fill(self.len);
        }
        self.entries[self.len] = Some((key, value));
        self.len += 1;
    }

    pub(crate) fn get(&mut self, key: &K) -> Option<&C> {
        let has_key = |entry: &Entry<K, C>| entry.as_ref().is_some_and(|(other, _)| other == key);
        let is_wanted = |number| self.entries.get(number).is_some_and(has_key);
        let number = self.index.find(Code::of(&self.hasher, key), is_wanted).ok()?;
        self.entries[number].as_ref().map(|(_, value)| value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(K, C)> {
        self.entries[..self.len].iter().flatten()
    }

    pub(crate) fn newest(&self) -> Option<&(K, C)> {
        self.entries[..self.len].last()?.as_ref()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

#[inline(never)]
fn find_codes<K: Hash, V>(hasher: TableHasher, group: &[(K, V)], codes: &mut Codes) {
    for (code, (key, _)) in codes.iter_mut().zip(group) {
        *code = Code::of(&hasher, key);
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
    let start = entries.as_ptr();
    let mask = index.mask();
    let fetch_entry = |index: &Index, code| {
        let guess = index.guess(code);
        let entry = start.wrapping_add(guess as usize & mask);
        // Both of its ends, since it may straddle two cache lines.
        prefetch(entry);
        prefetch(entry.wrapping_add(1).wrapping_byte_sub(1));
        guess
    };
    let mut guesses = [0; GROUP + LEAD];
    for &code in &codes[..group.min(2 * LEAD)] {
        index.prefetch(code);
    }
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
            Ok(number) => {
                visit(Some(&mut entries[number]), key, value)?;
            }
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
    let mut kept = 0;
    for at in 0..entries.len() {
        let entry = entries[at].take();
        let more = usize::from(entry.is_some());
        fill(&mut entries[kept], entry);
        kept += more;
    }
    kept
}

#[test]
fn a_table_gives_memory_back_and_counts_on() {
    let mut table = Table::new(TableHasher::new(1));
    for keys in [100_000].into_iter().chain([3; 300]) {
        let mut pairs = Vec::from_iter((0..keys.max(900)).map(|n| (n % keys, 1)));
        table.fold(&mut pairs, |one| one, |a, b| a + b);
        assert!(table.drain().eq((0..keys).map(|key| (key, keys.max(900) / keys))));
    }
    assert!(table.entries.capacity() <= 2 * GROUP && table.index.room() <= 2 * GROUP);
}
