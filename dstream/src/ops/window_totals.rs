//! Each key's total over a queue of panes. It is a cache: the panes alone are state.
//!
//! With an inverse, a pane that leaves is subtracted from its keys' totals. Without one, the queue
//! is two stacks: each key has a total for the newer panes and one for the older, and each value in
//! an older pane knows what that total becomes when it leaves. When the older stack runs out the
//! newer is turned over, so each value is reduced twice in all, whatever the window's length.

use std::collections::VecDeque;

use hashbrown::HashTable;

use crate::data::{Key, TableHasher};
use crate::state::Pane;

/// A key's index in `slots`.
type SlotId = u32;

pub(super) struct WindowTotals<K, V, F, G> {
    reduce: F,
    inverse: Option<G>,
    hasher: TableHasher,
    index: HashTable<SlotId>,
    slots: Vec<Slot<K, V>>,
    free: Vec<SlotId>,
    /// One for each pane that is counted, oldest first.
    panes: VecDeque<CountedPane<V>>,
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

struct CountedPane<V> {
    /// The slot of each pair, so that only a pane's arrival needs look-ups.
    slots: Vec<SlotId>,
    /// In the older stack, the older total that is left of each pair's key without that pair.
    /// The last pair's comes first.
    remainders: Vec<Option<V>>,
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

    /// Counts the panes at the end of `window` that it has not counted yet.
    pub(super) fn catch_up(&mut self, window: &VecDeque<Pane<(K, V)>>) {
        for pane in window.range(self.panes.len()..) {
            let slots = pane.items.iter().map(|(key, value)| self.add(key, value)).collect();
            self.panes.push_back(CountedPane { slots, remainders: Vec::new() });
        }
    }

    /// Takes out the oldest pane, which has just left `window`.
    pub(super) fn remove_oldest(&mut self, oldest: Pane<(K, V)>, window: &VecDeque<Pane<(K, V)>>) {
        let counted = self.panes.pop_front().expect("every pane is counted before it leaves");
        if let Some(inverse) = &mut self.inverse {
            for (&id, (_, value)) in counted.slots.iter().zip(oldest.items) {
                let slot = &mut self.slots[id as usize];
                if slot.values > 1 {
                    slot.newer = slot.newer.take().map(|total| inverse(total, value));
                }
                slot.values -= 1;
                if slot.values == 0 {
                    release(slot, id, &self.hasher, &mut self.index, &mut self.free);
                }
            }
            return;
        }
        if self.older_panes == 0 {
            // This gives every key that stays a total without the pane.
            self.turn_over(window);
        } else {
            self.older_panes -= 1;
            for (&id, remainder) in counted.slots.iter().zip(counted.remainders.into_iter().rev()) {
                self.slots[id as usize].older = remainder;
            }
        }
        for id in counted.slots {
            let slot = &mut self.slots[id as usize];
            slot.values -= 1;
            if slot.values == 0 {
                release(slot, id, &self.hasher, &mut self.index, &mut self.free);
            }
        }
    }

    /// Each key in the window, and its total.
    pub(super) fn totals(&mut self) -> impl Iterator<Item = (K, V)> {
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
    fn turn_over(&mut self, window: &VecDeque<Pane<(K, V)>>) {
        self.older_panes = self.panes.len();
        for (counted, pane) in self.panes.iter_mut().zip(window).rev() {
            let pairs = counted.slots.iter().zip(&pane.items).rev();
            counted.remainders.extend(pairs.map(|(&id, (_, value))| {
                let slot = &mut self.slots[id as usize];
                let remainder = slot.older.take();
                slot.newer = None;
                slot.older = Some(match &remainder {
                    Some(later) => (self.reduce)(value.clone(), later.clone()),
                    None => value.clone(),
                });
                remainder
            }));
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

/// Frees the slot of a key that has left the window.
fn release<K: Key, V>(
    slot: &mut Slot<K, V>,
    id: SlotId,
    hasher: &TableHasher,
    index: &mut HashTable<SlotId>,
    free: &mut Vec<SlotId>,
) {
    slot.older = None;
    slot.newer = None;
    let key = slot.key.take().expect("a slot in a pane has a key");
    let found = index.find_entry(hasher.hash(&key), |&other| other == id);
    found.expect("every key is in the index").remove();
    free.push(id);
}
