//! Keyed state whose cost follows the keys touched, not the keys held.

use std::collections::BTreeMap;
use std::time::Duration;

use hashbrown::HashTable;
use hashbrown::hash_table::OccupiedEntry;
use microbeat_clock::Time;

use crate::runtime::{Context, Flow, Restore, Router};
use crate::{Changes, Key, Storable};

/// To look a key up costs about as much as to pass over this many entries.
const ENTRIES_PER_LOOKUP: usize = 16;

/// One key's state, as an operator sees it.
pub(crate) struct Cell<S> {
    /// Leaving `None` removes the key.
    pub(crate) value: Option<S>,
    /// What [`Keyed::expire`] goes by.
    pub(crate) stamp: Time,
}

struct Entry<K, S> {
    key: K,
    cell: Cell<S>,
    /// Where the key waits in `alarms`: never after its stamp. A stamp that moves on leaves the
    /// alarm alone, so a busy key is queued once for each timeout, not once for each record.
    alarm: Time,
    is_unsaved: bool,
}

pub(crate) struct Keyed<K, S> {
    router: Router,
    entries: HashTable<Entry<K, S>>,
    books: Books<K>,
}

struct Books<K> {
    /// Stamps are rounded down to this to share an alarm. Without it, nothing expires.
    grain: Option<Duration>,
    alarms: BTreeMap<Time, Vec<K>>,
    /// Kept only with a checkpoint.
    unsaved: Option<Unsaved<K>>,
}

/// What has changed since the last save.
struct Unsaved<K> {
    removed: Vec<K>,
    /// It stops growing past `worth_listing`: to pass over all entries is then faster than to look these up.
    changed: Vec<K>,
    worth_listing: usize,
}

impl<K: Key> Books<K> {
    /// Notes a change to an entry that stays.
    #[inline(always)]
    fn note<S>(&mut self, entry: &mut Entry<K, S>) {
        if let Some(unsaved) = &mut self.unsaved
            && !std::mem::replace(&mut entry.is_unsaved, true)
            && unsaved.changed.len() <= unsaved.worth_listing
        {
            unsaved.changed.push(entry.key.clone());
        }
        self.arm(entry);
    }

    #[inline(always)]
    fn arm<S>(&mut self, entry: &mut Entry<K, S>) {
        if let Some(grain) = self.grain
            && entry.cell.stamp < entry.alarm
        {
            self.set_alarm(entry, grain);
        }
    }

    #[inline(never)]
    fn set_alarm<S>(&mut self, entry: &mut Entry<K, S>, grain: Duration) {
        entry.alarm = entry.cell.stamp.floor(grain, Time::EPOCH);
        self.alarms.entry(entry.alarm).or_default().push(entry.key.clone());
    }

    #[inline(always)]
    fn settle<S>(&mut self, mut found: OccupiedEntry<'_, Entry<K, S>>) {
        if found.get().cell.value.is_some() {
            self.note(found.get_mut())
        } else {
            self.remove(found)
        }
    }

    #[inline(never)]
    fn remove<S>(&mut self, found: OccupiedEntry<'_, Entry<K, S>>) {
        let (entry, _) = found.remove();
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.removed.push(entry.key);
        }
    }
}

impl<K: Key, S: Storable> Keyed<K, S> {
    pub(crate) fn new(cx: &Context, grain: Option<Duration>) -> Self {
        let unsaved = Unsaved { removed: Vec::new(), changed: Vec::new(), worth_listing: 0 };
        let unsaved = cx.settings.durable.then_some(unsaved);
        let books = Books { grain, alarms: BTreeMap::new(), unsaved };
        Self { router: cx.router.clone(), entries: HashTable::new(), books }
    }

    #[inline(always)]
    pub(crate) fn update<R>(&mut self, key: K, change: impl FnOnce(&K, &mut Cell<S>) -> R) -> R {
        let (hash, mut new) = (self.router.hash(&key), Cell { value: None, stamp: Time::MAX });
        let mut found = self.entries.find_entry(hash, |entry| entry.key == key).ok();
        // One call for both cases, so that `change` is inlined.
        let result =
            change(&key, found.as_mut().map_or(&mut new, |found| &mut found.get_mut().cell));
        match found {
            Some(found) => self.books.settle(found),
            None if new.value.is_some() => self.insert(hash, key, new),
            None => {}
        }
        result
    }

    #[inline(never)]
    fn insert(&mut self, hash: u64, key: K, cell: Cell<S>) {
        let mut entry = Entry { key, cell, alarm: Time::MAX, is_unsaved: false };
        self.books.note(&mut entry);
        self.entries.insert_unique(hash, entry, |entry| self.router.hash(&entry.key));
    }

    /// Calls `change` for each key that is stamped before `limit`.
    pub(crate) fn expire(
        &mut self,
        limit: Time,
        mut change: impl FnMut(&K, &mut Cell<S>) -> Flow,
    ) -> Flow {
        let later = self.books.alarms.split_off(&limit);
        for (alarm, keys) in std::mem::replace(&mut self.books.alarms, later) {
            for key in keys {
                let same = |entry: &Entry<K, S>| entry.key == key && entry.alarm == alarm;
                let Ok(mut found) = self.entries.find_entry(self.router.hash(&key), same) else {
                    continue;
                };
                let entry = found.get_mut();
                entry.alarm = Time::MAX;
                if entry.cell.stamp < limit {
                    change(&key, &mut entry.cell)?;
                    self.books.settle(found);
                } else {
                    self.books.arm(entry);
                }
            }
        }
        if self.entries.len() < self.entries.capacity() / 16 {
            self.entries.shrink_to(4 * self.entries.len(), |entry| self.router.hash(&entry.key));
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &S)> {
        self.entries.iter().filter_map(|entry| Some((&entry.key, entry.cell.value.as_ref()?)))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) -> Flow {
        let Some(Unsaved { removed, changed, worth_listing }) = &mut self.books.unsaved else {
            return Ok(());
        };
        // First, since a key may have come back.
        removed.drain(..).try_for_each(|key| changes.remove(&key))?;
        let mut save = |Entry { key, cell, is_unsaved, .. }: &mut Entry<K, S>| match &cell.value {
            Some(value) if std::mem::take(is_unsaved) => {
                // Where nothing expires, a stamp would be half of what is written.
                changes.put(key, &(self.books.grain.map(|_| cell.stamp), value))
            }
            _ => Ok(()),
        };
        if changed.len() > *worth_listing {
            changed.clear();
            self.entries.iter_mut().try_for_each(&mut save)?;
        }
        for key in changed.drain(..) {
            let found = self.entries.find_mut(self.router.hash(&key), |entry| entry.key == key);
            found.map_or(Ok(()), &mut save)?;
        }
        *worth_listing = self.entries.capacity() / ENTRIES_PER_LOOKUP;
        Ok(())
    }

    pub(crate) fn restore(&mut self, cx: &Context, mut from: Restore<'_>) -> Flow {
        let next = from.next;
        from.load(
            |key| cx.owns(key),
            |key: K, (stamp, value): (Option<Time>, S)| {
                let stamp = stamp.unwrap_or(next);
                let mut entry = Entry {
                    key,
                    cell: Cell { value: Some(value), stamp },
                    alarm: Time::MAX,
                    is_unsaved: false,
                };
                self.books.arm(&mut entry);
                self.entries.insert_unique(self.router.hash(&entry.key), entry, |entry| {
                    self.router.hash(&entry.key)
                });
            },
        )
    }
}
