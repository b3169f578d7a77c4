//! The list view: values in order of time, for each key.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use microbeat_clock::Time;
use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::view::{View, ViewWriter};
use crate::data::Storable;
use crate::data::codec::{self, CodecError, FieldCheck};

/// Values in order of their times, and among equal times in the order that they came.
///
/// Each is an entry of its own in the checkpoint, so a batch saves only those that it adds or removes.
pub(crate) struct List<V> {
    items: VecDeque<Item<V>>,
    /// Stored items that have left since the last save.
    removed: SmallVec<[ItemId; 1]>,
    /// No item before this time has changed since the last save. It is [`Time::MAX`] if none has.
    changed_from: Time,
}

struct Item<V> {
    time: Time,
    /// Orders the items of one time.
    sequence: u32,
    is_stored: bool,
    is_changed: bool,
    value: V,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ItemId {
    pub(super) time: Time,
    pub(super) sequence: u32,
}

impl ItemId {
    /// What the item is stored under, in the list of the encoded `key`.
    pub(super) fn entry_key(self, key: &[u8], buffer: &mut Vec<u8>) -> Result<(), CodecError> {
        buffer.clear();
        buffer.extend_from_slice(key);
        codec::encode(&(self.time, self.sequence), buffer)
    }

    /// The id at the end of an entry's key, if it is an entry of a list.
    pub(super) fn in_entry_key(entry_key: &[u8]) -> Option<Self> {
        let (IgnoredAny, id) = codec::decode_first(entry_key).ok()?;
        Self::decode(id).ok()
    }

    fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        let (time, sequence) = codec::decode(bytes)?;
        Ok(Self { time, sequence })
    }
}

impl<V> Item<V> {
    fn id(&self) -> ItemId {
        ItemId { time: self.time, sequence: self.sequence }
    }
}

impl<V> List<V> {
    /// Adds `value` after all that are not later.
    #[inline]
    pub(crate) fn insert(&mut self, time: Time, value: V) {
        let index = self.count_through(time);
        let sequence = match self.last_at(time, index) {
            Some(previous) => self.items[previous].sequence + 1,
            None => 0,
        };
        self.put(index, Item { time, sequence, is_stored: false, is_changed: true, value });
    }

    #[inline]
    pub(crate) fn first_time(&self) -> Option<Time> {
        self.items.front().map(|item| item.time)
    }

    /// Shows the values whose times are in `times`. `visit` says whether it has changed one.
    #[inline]
    pub(crate) fn update_range<E>(
        &mut self,
        times: RangeInclusive<Time>,
        mut visit: impl FnMut(Time, &mut V) -> Result<bool, E>,
    ) -> Result<(), E> {
        let first = self.items.partition_point(|item| item.time < *times.start());
        for item in self.items.range_mut(first..).take_while(|item| item.time <= *times.end()) {
            if visit(item.time, &mut item.value)? {
                item.is_changed = true;
                self.changed_from = self.changed_from.min(item.time);
            }
        }
        Ok(())
    }

    /// The last value that is not later than `time`.
    pub(crate) fn last_through(&self, time: Time) -> Option<&V> {
        Some(&self.items[self.count_through(time).checked_sub(1)?].value)
    }

    /// Whether any value has this time.
    pub(crate) fn has(&self, time: Time) -> bool {
        self.last_at(time, self.count_through(time)).is_some()
    }

    pub(crate) fn times_before(&self, limit: Time) -> Vec<Time> {
        self.items.iter().map(|item| item.time).take_while(|&time| time < limit).collect()
    }

    /// The time of the second value.
    pub(crate) fn second_time(&self) -> Option<Time> {
        self.items.get(1).map(|item| item.time)
    }

    /// Takes out the last value of this time, if there is one.
    pub(crate) fn remove(&mut self, time: Time) -> Option<V> {
        let item = self.items.remove(self.last_at(time, self.count_through(time))?)?;
        Some(self.forget(item))
    }

    #[inline]
    fn forget(&mut self, item: Item<V>) -> V {
        if item.is_stored {
            self.removed.push(item.id());
        }
        item.value
    }

    /// Takes out the first value, if it is before `limit`.
    #[inline]
    pub(crate) fn pop_before(&mut self, limit: Time) -> Option<(Time, V)> {
        let item = self.items.pop_front_if(|item| item.time < limit)?;
        Some((item.time, self.forget(item)))
    }

    /// How many items are not later than `time`. Most values come in order, and need no search.
    #[inline]
    fn count_through(&self, time: Time) -> usize {
        match self.items.back() {
            Some(last) if last.time > time => self.items.partition_point(|item| item.time <= time),
            _ => self.items.len(),
        }
    }

    /// The index of the last of the first `count` items, if its time is `time`.
    #[inline]
    fn last_at(&self, time: Time, count: usize) -> Option<usize> {
        count.checked_sub(1).filter(|&last| self.items[last].time == time)
    }

    #[inline]
    fn put(&mut self, index: usize, item: Item<V>) {
        self.changed_from = self.changed_from.min(item.time);
        if index == self.items.len() {
            self.items.push_back(item);
        } else {
            self.items.insert(index, item);
        }
    }
}

impl<V> Default for List<V> {
    fn default() -> Self {
        Self { items: VecDeque::new(), removed: SmallVec::new(), changed_from: Time::MAX }
    }
}

impl<V: Storable> View for List<V> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    #[inline]
    fn is_unsaved(&self) -> bool {
        self.changed_from != Time::MAX || !self.removed.is_empty()
    }

    fn save(&mut self, key: &[u8], writer: &mut ViewWriter) -> Result<(), CodecError> {
        let mut entry_key = Vec::new();
        // Removals go first, since a new item may have the id of one that left.
        for id in std::mem::take(&mut self.removed) {
            id.entry_key(key, &mut entry_key)?;
            writer.remove(&entry_key);
        }
        let changed_from = std::mem::replace(&mut self.changed_from, Time::MAX);
        for item in self.items.iter_mut().rev().take_while(|item| item.time >= changed_from) {
            if item.is_changed {
                item.id().entry_key(key, &mut entry_key)?;
                writer.put(&entry_key, &item.value)?;
                item.is_stored = true;
                item.is_changed = false;
            }
        }
        Ok(())
    }

    fn load(
        &mut self,
        id: &[u8],
        value: &[u8],
        check: &mut FieldCheck,
    ) -> Result<bool, CodecError> {
        let id = ItemId::decode(id)?;
        let Err(index) = self.items.binary_search_by_key(&id, Item::id) else { return Ok(false) };
        let ItemId { time, sequence } = id;
        let value = check.decode(value)?;
        self.items
            .insert(index, Item { time, sequence, is_stored: true, is_changed: false, value });
        Ok(true)
    }
}
