//! State by key, whose cost follows the keys touched and not the keys held.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashTable;
use hashbrown::hash_table::OccupiedEntry;
use microbeat_clock::Time;

use super::changes::{self, Changes, NamedChanges};
use super::dirty_keys::{ChangedKeys, DirtyKeys};
use super::list::ItemId;
use super::table::{StateTable, StoredViews, equal_keys, hand_over};
use super::timer_queue::{Queued, TimerQueue};
use super::view::{KeyState, ViewWriter};
use crate::data::codec::{self, CodecError, FieldCheck, ReadBack};
use crate::data::{CHUNK, Key, TableHasher, prefetch};
use crate::error::Flow;
use crate::exchange::KeyOrder;

/// A table smaller than this is likely to be in the processor's cache.
const CACHED_BYTES: usize = 512 << 10;

/// An operator's state for the keys that this worker owns. A key is there until all its views are empty.
pub(crate) struct Keyed<K, S>(pub(super) Rc<RefCell<KeyedTable<K, S>>>);

impl<K: Key, S: KeyState> Keyed<K, S> {
    /// Drains `pairs`, and calls `update` for each with its key's state, which is empty for a new key.
    #[inline(always)]
    pub(crate) fn update_each<V>(
        &mut self,
        pairs: &mut Vec<(K, V)>,
        mut update: impl FnMut(&K, V, &mut S) -> Flow,
    ) -> Flow {
        let table = &mut *self.0.borrow_mut();
        table.prefetch(pairs);
        for (key, value) in pairs.drain(..) {
            table.update(key, |key, state| update(key, value, state))?;
        }
        Ok(())
    }

    /// Like `update_each`, for a change that cannot fail.
    pub(crate) fn insert_all<V>(
        &mut self,
        mut pairs: Vec<(K, V)>,
        mut insert: impl FnMut(V, &mut S),
    ) {
        let inserted = self.update_each(&mut pairs, |_, value, state| {
            insert(value, state);
            Ok(())
        });
        inserted.expect("only the closure can fail");
    }

    /// Calls `wake` for each key that has a timer before `limit`, with the keys in `order`. It must
    /// clear those timers, or move them to `limit` or later.
    pub(crate) fn fire(
        &mut self,
        limit: Time,
        order: KeyOrder,
        wake: impl FnMut(&K, &mut S) -> Flow,
    ) -> Flow {
        self.0.borrow_mut().fire(limit, order, wake)
    }

    /// No timer is before this time, though none may be at it.
    pub(crate) fn first_timer(&self) -> Option<Time> {
        self.0.borrow().tracker.timers.first_bucket()
    }

    /// Calls `update` for every key, in no fixed order.
    pub(crate) fn update_all(&mut self, update: impl FnMut(&K, &mut S)) {
        self.0.borrow_mut().update_all(update);
    }

    /// Gives `consume` what `read` makes of every key, in no fixed order.
    pub(crate) fn scan<T>(
        &self,
        mut read: impl FnMut(&K, &S) -> Option<T>,
        consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> Flow,
    ) -> Flow {
        let table = self.0.borrow();
        consume(&mut table.entries.iter().filter_map(|entry| read(&entry.key, &entry.state)))
    }
}

pub(super) struct KeyedTable<K, S> {
    hasher: TableHasher,
    entries: HashTable<Entry<K, S>>,
    tracker: Tracker<K, S>,
    writer: KeyWriter,
}

struct Entry<K, S> {
    /// Equal keys may encode differently, so all of a key's state is stored under this one.
    key: K,
    state: S,
    /// The bucket of the timer queue that the key waits in, or [`Time::MAX`].
    queued_in: Time,
}

/// Follows the changes to entries.
struct Tracker<K, S> {
    timers: TimerQueue<K>,
    /// Absent without a checkpoint.
    dirty: Option<DirtyKeys<K, S>>,
}

struct KeyWriter {
    encoded_key: Vec<u8>,
    read_back: ReadBack,
    views: Vec<ViewWriter>,
}

impl<K: Key, S: KeyState> KeyedTable<K, S> {
    pub(super) fn new(hasher: TableHasher, timer_grain: Duration, is_durable: bool) -> Self {
        Self {
            hasher,
            entries: HashTable::new(),
            tracker: Tracker {
                timers: TimerQueue::new(timer_grain),
                dirty: is_durable.then(DirtyKeys::new),
            },
            writer: KeyWriter {
                encoded_key: Vec::new(),
                read_back: ReadBack::default(),
                views: S::VIEWS.iter().map(|_| ViewWriter::default()).collect(),
            },
        }
    }

    /// Fetches the entries of a chunk all at once, so that `update` does not wait for each in turn.
    #[inline(always)]
    fn prefetch<V>(&self, pairs: &[(K, V)]) {
        if pairs.len() > 2 * CHUNK || self.entries.len() * size_of::<Entry<K, S>>() < CACHED_BYTES {
            return;
        }
        for (key, _) in pairs {
            if let Some(entry) = self.entries.iter_hash(self.hasher.hash(key)).next() {
                prefetch(entry);
                prefetch(&entry.queued_in);
            }
        }
    }

    #[inline(always)]
    fn update(&mut self, key: K, update: impl FnOnce(&K, &mut S) -> Flow) -> Flow {
        let hash = self.hasher.hash(&key);
        let mut found = self.entries.find_entry(hash, |entry| entry.key == key).ok();
        let mut new = None;
        // One call for both cases, so that `update` is inlined.
        let state = match &mut found {
            Some(found) => &mut found.get_mut().state,
            None => new.insert(S::default()),
        };
        let was_unsaved = self.tracker.dirty.is_some() && state.is_unsaved();
        update(&key, state)?;
        match (found, new) {
            (Some(found), _) => self.tracker.settle(found, was_unsaved),
            (None, Some(state)) if !state.is_empty() => self.insert(hash, key, state),
            (None, _) => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn insert(&mut self, hash: u64, key: K, state: S) {
        let mut entry = Entry { key, state, queued_in: Time::MAX };
        self.tracker.note(&mut entry, false);
        self.entries.insert_unique(hash, entry, |entry| self.hasher.hash(&entry.key));
    }

    fn fire(
        &mut self,
        limit: Time,
        order: KeyOrder,
        mut wake: impl FnMut(&K, &mut S) -> Flow,
    ) -> Flow {
        let mut queued = self.tracker.timers.take_before(limit);
        order.sort(&mut queued, |queued| &queued.key);
        // A key that was removed, or whose timer moved to an earlier time, has left a stale item.
        for Queued { bucket, key } in queued {
            let hash = self.hasher.hash(&key);
            let is_current = |entry: &Entry<K, S>| entry.key == key && entry.queued_in == bucket;
            let Ok(mut found) = self.entries.find_entry(hash, is_current) else { continue };
            let entry = found.get_mut();
            let was_unsaved = entry.state.is_unsaved();
            if entry.state.due() < limit {
                wake(&entry.key, &mut entry.state)?;
            }
            entry.queued_in = Time::MAX;
            self.tracker.settle(found, was_unsaved);
        }
        self.shrink();
        Ok(())
    }

    fn update_all(&mut self, mut update: impl FnMut(&K, &mut S)) {
        let tracker = &mut self.tracker;
        let emptied = Vec::from_iter(self.entries.extract_if(|entry| {
            let was_unsaved = entry.state.is_unsaved();
            update(&entry.key, &mut entry.state);
            tracker.note(entry, was_unsaved);
            entry.state.is_empty()
        }));
        for entry in emptied {
            self.tracker.note_removal(entry);
        }
        self.shrink();
    }

    fn shrink(&mut self) {
        if self.entries.len() < self.entries.capacity() / 16 {
            self.entries.shrink_to(4 * self.entries.len(), |entry| self.hasher.hash(&entry.key));
        }
    }

    fn load_view(&mut self, index: usize, stored: &StoredViews<'_>) -> Result<(), CodecError> {
        let mut key_check = FieldCheck::default();
        let mut value_check = FieldCheck::default();
        let mut renamed = Changes::default();
        let mut entries: Vec<_> = stored.entries(S::VIEWS[index]).collect::<Result<_, _>>()?;
        // A list is stored in no order, and to insert into the middle of a long one is slow.
        if entries.first().is_some_and(|entry| ItemId::in_entry_key(entry.key).is_some()) {
            entries.sort_by_cached_key(|entry| ItemId::in_entry_key(entry.key));
        }
        for changes::Entry { key: entry_key, value } in entries {
            let (key, id) = codec::decode_first::<K>(entry_key)?;
            if !stored.router.owns(&key) {
                continue;
            }
            let stored_key = &entry_key[..entry_key.len() - id.len()];
            key_check.check(&key, stored_key)?;

            let hasher = &self.hasher;
            let slot = self.entries.entry(
                hasher.hash(&key),
                |entry| entry.key == key,
                |entry| hasher.hash(&entry.key),
            );
            let empty = || Entry { key, state: S::default(), queued_in: Time::MAX };
            let entry = slot.or_insert_with(empty).into_mut();
            let is_first = entry.state.view(index).load(id, value, &mut value_check)?;
            if !is_first && !stored.may_repeat_keys {
                return Err(equal_keys());
            }
            self.tracker.queue_timer(entry);

            // New code may encode the key otherwise, and a later removal would then miss this entry.
            let current_key = &mut self.writer.encoded_key;
            current_key.clear();
            codec::encode(&entry.key, current_key)?;
            if current_key != stored_key {
                self.writer.views[index].remove(entry_key);
                if is_first {
                    renamed.put_encoded(&[current_key, id].concat(), value);
                }
            }
        }
        self.writer.views[index].changes.append(renamed);
        Ok(())
    }
}

impl<K: Key, S: KeyState> StateTable for KeyedTable<K, S> {
    fn load(&mut self, stored: &StoredViews<'_>) -> Result<(), CodecError> {
        for index in 0..S::VIEWS.len() {
            self.load_view(index, stored)?;
        }
        Ok(())
    }

    fn save(&mut self, views: &mut NamedChanges) -> Result<(), CodecError> {
        let Some(dirty) = &mut self.tracker.dirty else { return Ok(()) };
        // Removals go first, since a key may have come back.
        for (key, mut state) in std::mem::take(&mut dirty.removed) {
            self.writer.save(&key, &mut state)?;
        }
        match dirty.take_changed(self.entries.capacity()) {
            ChangedKeys::Listed(keys) => {
                for key in keys {
                    let hash = self.hasher.hash(&key);
                    if let Some(entry) = self.entries.find_mut(hash, |entry| entry.key == key) {
                        self.writer.save(&entry.key, &mut entry.state)?;
                    }
                }
            }
            ChangedKeys::TooManyToList => {
                for entry in &mut self.entries {
                    self.writer.save(&entry.key, &mut entry.state)?;
                }
            }
        }
        for (name, view) in S::VIEWS.iter().zip(&mut self.writer.views) {
            hand_over(views, name, &mut view.changes);
        }
        Ok(())
    }

    fn len(&self) -> usize {
        self.entries.len()
    }
}

impl<K: Key, S: KeyState> Tracker<K, S> {
    /// Follows up on a change to an entry, and removes the entry if that has emptied it.
    #[inline(always)]
    fn settle(&mut self, mut found: OccupiedEntry<'_, Entry<K, S>>, was_unsaved: bool) {
        if found.get().state.is_empty() {
            let (entry, _) = found.remove();
            self.note_removal(entry);
        } else {
            self.note(found.get_mut(), was_unsaved);
        }
    }

    #[inline(always)]
    fn note(&mut self, entry: &mut Entry<K, S>, was_unsaved: bool) {
        if let Some(dirty) = &mut self.dirty
            && !was_unsaved
            && entry.state.is_unsaved()
        {
            dirty.mark(&entry.key);
        }
        self.queue_timer(entry);
    }

    #[inline(never)]
    fn note_removal(&mut self, entry: Entry<K, S>) {
        if let Some(dirty) = &mut self.dirty
            && entry.state.is_unsaved()
        {
            dirty.removed.push((entry.key, entry.state));
        }
    }

    #[inline(always)]
    fn queue_timer(&mut self, entry: &mut Entry<K, S>) {
        let due = entry.state.due();
        if due < entry.queued_in {
            entry.queued_in = self.timers.push(entry.key.clone(), due);
        }
    }
}

impl KeyWriter {
    #[inline]
    fn save<K: Key>(&mut self, key: &K, state: &mut impl KeyState) -> Result<(), CodecError> {
        if !state.is_unsaved() {
            return Ok(());
        }
        self.encoded_key.clear();
        codec::encode(key, &mut self.encoded_key)?;
        self.read_back.check_key(key, &self.encoded_key)?;
        state.save(&self.encoded_key, &mut self.views)
    }
}
