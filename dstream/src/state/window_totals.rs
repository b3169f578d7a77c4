//! Each key's total over a queue of panes. A key is held once, however many panes have it.
//!
//! With an inverse, a pane that leaves is subtracted from its keys' totals. Without one, the queue
//! is two stacks: each key has a total for the newer panes and one for the older, and an older pane
//! holds, in place of its own values, what that total becomes when it leaves. When the older stack runs
//! out the newer is turned over, so each value is reduced twice in all, whatever the window's length.

use std::collections::VecDeque;

use hashbrown::HashTable;
use microbeat_clock::Time;

use crate::data::{Key, TableHasher};

/// A key's index in `slots`.
type SlotId = u32;

pub(crate) struct WindowTotals<K, V, F, G> {
    reduce: F,
    inverse: Option<G>,
    hasher: TableHasher,
    index: HashTable<SlotId>,
    slots: Vec<Slot<K, V>>,
    free: Vec<SlotId>,
    /// Oldest first.
    panes: VecDeque<SlottedPane<V>>,
    /// So many of `panes` are the older stack.
    older_panes: usize,
}

struct Slot<K, V> {
    /// `None` while the slot is free.
    key: Option<K>,
    /// How many values the key has in the window.
    values: u32,
    older: Option<V>,
    newer: Option<V>,
}

struct SlottedPane<V> {
    time: Time,
    /// The slot of each pair, so that only a pane's arrival needs look-ups.
    slots: Vec<SlotId>,
    /// In the newer stack, each pair's value. In the older, its key's older total without the pair.
    values: Vec<Option<V>>,
}

impl<K: Key, V: Clone, F: FnMut(V, V) -> V, G: FnMut(V, V) -> V> WindowTotals<K, V, F, G> {
    pub(super) fn new(reduce: F, inverse: Option<G>, hasher: TableHasher) -> Self {
        Self {
            reduce,
            inverse,
            hasher,
            index: HashTable::new(),
            slots: Vec::new(),
            free: Vec::new(),
            panes: VecDeque::new(),
            older_panes: 0,
        }
    }

    pub(super) fn keys(&self) -> usize {
        self.index.len()
    }

    pub(super) fn add_pane(&mut self, time: Time, pairs: &[(K, V)]) {
        let slots = pairs.iter().map(|(key, value)| self.add(key, value)).collect();
        let values = pairs.iter().map(|(_, value)| Some(value.clone())).collect();
        self.panes.push_back(SlottedPane { time, slots, values });
    }

    /// Takes out the panes at or before `horizon`.
    pub(super) fn remove_through(&mut self, horizon: Time) {
        while self.panes.front().is_some_and(|pane| pane.time <= horizon) {
            if self.inverse.is_none() && self.older_panes == 0 {
                self.turn_over();
            }
            self.older_panes = self.older_panes.saturating_sub(1);
            let oldest = self.panes.pop_front().expect("there is a front");
            for (id, value) in oldest.slots.into_iter().zip(oldest.values) {
                self.remove(id, value);
            }
        }
    }

    #[inline]
    fn remove(&mut self, id: SlotId, value: Option<V>) {
        let slot = &mut self.slots[id as usize];
        slot.values -= 1;
        if slot.values == 0 {
            self.release(id);
        } else if let Some(inverse) = &mut self.inverse {
            slot.newer = slot.newer.take().zip(value).map(|(total, value)| inverse(total, value));
        } else {
            slot.older = value;
        }
    }

    /// Frees the slot of a key that has left the window.
    fn release(&mut self, id: SlotId) {
        let slot = &mut self.slots[id as usize];
        slot.older = None;
        slot.newer = None;
        let key = slot.key.take().expect("a slot in a pane has a key");
        let found = self.index.find_entry(self.hasher.hash(&key), |&other| other == id);
        found.expect("every key is in the index").remove();
        self.free.push(id);
    }

    /// Each key in the window, and its total.
    pub(crate) fn iter(&mut self) -> impl Iterator<Item = (K, V)> {
        self.compact();
        self.slots.iter().filter_map(|slot| {
            let total = match (&slot.older, &slot.newer) {
                (Some(older), Some(newer)) => (self.reduce)(older.clone(), newer.clone()),
                (Some(only), None) | (None, Some(only)) => only.clone(),
                (None, None) => return None,
            };
            Some((slot.key.clone()?, total))
        })
    }

    #[inline]
    fn add(&mut self, key: &K, value: &V) -> SlotId {
        let hash = self.hasher.hash(key);
        let has_key = |&id: &SlotId| self.slots[id as usize].key.as_ref() == Some(key);
        let id = match self.index.find(hash, has_key) {
            Some(&id) => id,
            None => self.new_slot(hash, key),
        };
        let slot = &mut self.slots[id as usize];
        slot.values += 1;
        slot.newer = Some(match slot.newer.take() {
            Some(total) => (self.reduce)(total, value.clone()),
            None => value.clone(),
        });
        id
    }

    fn new_slot(&mut self, hash: u64, key: &K) -> SlotId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { key: None, values: 0, older: None, newer: None });
            SlotId::try_from(self.slots.len() - 1)
                .expect("a worker's window has fewer than 2^32 keys")
        });
        self.slots[id as usize].key = Some(key.clone());
        self.index.insert_unique(hash, id, |&id| {
            self.hasher
                .hash(self.slots[id as usize].key.as_ref().expect("an indexed slot has a key"))
        });
        id
    }

    /// Moves all panes to the older stack, which is empty.
    fn turn_over(&mut self) {
        self.older_panes = self.panes.len();
        for pane in self.panes.iter_mut().rev() {
            for (&id, value) in pane.slots.iter().zip(&mut pane.values).rev() {
                let slot = &mut self.slots[id as usize];
                let own = std::mem::replace(value, slot.older.clone());
                let own = own.expect("a pane of the newer stack has its own values");
                slot.newer = None;
                slot.older = Some(match slot.older.take() {
                    Some(later) => (self.reduce)(own, later),
                    None => own,
                });
            }
        }
    }

    /// Renumbers the slots after a burst of keys has left, so that a slide costs what the window holds.
    fn compact(&mut self) {
        if self.free.len() <= 1024 + 3 * self.index.len() {
            return;
        }
        let mut new_ids = Vec::with_capacity(self.slots.len());
        let mut next_id = 0;
        for slot in &self.slots {
            new_ids.push(next_id);
            next_id += SlotId::from(slot.key.is_some());
        }
        let in_panes = self.panes.iter_mut().flat_map(|pane| &mut pane.slots);
        for id in self.index.iter_mut().chain(in_panes) {
            *id = new_ids[*id as usize];
        }
        self.slots.retain(|slot| slot.key.is_some());
        self.slots.shrink_to_fit();
        self.free = Vec::new();
    }
}
