//! The value view for windows of event time: a value for each pane of time and each key.
//!
//! A window closes for all keys at once, so its values lie together by pane, and not by key.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;

use microbeat_clock::Time;

use super::changes::{Changes, Entry, NamedChanges};
use super::pane_log::PANES_VIEW;
use super::table::{StateTable, StoredViews, equal_keys, hand_over};
use super::view::ViewWriter;
use crate::data::codec::{self, CodecError, FieldCheck, ReadBack};
use crate::data::{CHUNK, Key, Storable, Table, TableHasher};

/// The values of the keys that this worker owns, by the time at which their pane starts.
pub(crate) struct KeyedPanes<K, V>(pub(super) Rc<RefCell<KeyedPaneTable<K, V>>>);

impl<K: Key, V: Storable> KeyedPanes<K, V> {
    /// Drains `pairs` into `pane`, and merges each value with the one that its key has there.
    pub(crate) fn merge_each(
        &mut self,
        pane: Time,
        pairs: &mut Vec<(K, V)>,
        mut merge: impl FnMut(V, V) -> V,
    ) {
        let KeyedPaneTable { hasher, panes, writer } = &mut *self.0.borrow_mut();
        let values = panes.entry(pane).or_insert_with(|| Table::new(hasher.clone()));
        let Some(writer) = writer else { return values.fold(pairs, |first| first, merge) };
        let Ok(()) = values.visit::<_, Infallible>(pairs, |entry, key, value| {
            let Some(entry) = entry else {
                writer.put(pane, &key, &value);
                return Ok(Some((key, value)));
            };
            // Equal keys may encode differently, so the value stays under the first of them.
            let (first_key, so_far) = entry.take().expect("the entry has the key");
            let merged = merge(so_far, value);
            writer.put(pane, &first_key, &merged);
            *entry = Some((first_key, merged));
            Ok(None)
        });
    }

    /// The start of the earliest pane.
    pub(crate) fn first(&self) -> Option<Time> {
        self.0.borrow().panes.keys().next().copied()
    }

    /// Takes out the earliest pane, if it starts before `limit`.
    pub(crate) fn pop_before(&mut self, limit: Time) -> Option<Table<K, V>> {
        let table = &mut *self.0.borrow_mut();
        let (pane, values) =
            table.panes.first_entry().filter(|first| *first.key() < limit)?.remove_entry();
        if let Some(writer) = &mut table.writer {
            for (key, _) in values.iter() {
                writer.remove(pane, key);
            }
        }
        Some(values)
    }

    /// Copies of the values of `key` in the panes that start in `starts`.
    pub(crate) fn values_of(&self, key: &K, starts: Range<Time>) -> Vec<V> {
        let panes = &mut self.0.borrow_mut().panes;
        panes.range_mut(starts).filter_map(|(_, values)| values.get(key).cloned()).collect()
    }

    /// Shows copies of all pairs in the panes that start in `starts`, a chunk at a time.
    pub(crate) fn copy_each(&self, starts: Range<Time>, mut take: impl FnMut(&mut Vec<(K, V)>)) {
        let mut chunk = Vec::new();
        for (_, values) in self.0.borrow().panes.range(starts) {
            let mut pairs = values.iter().cloned().peekable();
            while pairs.peek().is_some() {
                chunk.clear();
                chunk.extend(pairs.by_ref().take(CHUNK));
                take(&mut chunk);
            }
        }
    }
}

pub(super) struct KeyedPaneTable<K, V> {
    hasher: TableHasher,
    panes: BTreeMap<Time, Table<K, V>>,
    /// Absent without a checkpoint.
    writer: Option<PaneWriter>,
}

/// Writes each change as it is made, since a batch changes a value at most once.
#[derive(Default)]
struct PaneWriter {
    view: ViewWriter,
    entry_key: Vec<u8>,
    key_read_back: ReadBack,
    /// Kept for the save, so that operators need not pass it on.
    error: Option<CodecError>,
}

impl PaneWriter {
    fn put<K: Key, V: Storable>(&mut self, pane: Time, key: &K, value: &V) {
        let written = self.set_key(pane, key).and_then(|()| self.view.put(&self.entry_key, value));
        if let Err(error) = written {
            self.error.get_or_insert(error);
        }
    }

    fn remove<K: Key>(&mut self, pane: Time, key: &K) {
        match self.set_key(pane, key) {
            Ok(()) => self.view.remove(&self.entry_key),
            Err(error) => drop(self.error.get_or_insert(error)),
        }
    }

    /// An entry's key is the encoded start of its pane, and then the encoded key.
    fn set_key<K: Key>(&mut self, pane: Time, key: &K) -> Result<(), CodecError> {
        self.entry_key.clear();
        codec::encode(&pane, &mut self.entry_key)?;
        let key_start = self.entry_key.len();
        codec::encode(key, &mut self.entry_key)?;
        self.key_read_back.check_key(key, &self.entry_key[key_start..])
    }
}

impl<K, V> KeyedPaneTable<K, V> {
    pub(super) fn new(hasher: TableHasher, is_durable: bool) -> Self {
        Self { hasher, panes: BTreeMap::new(), writer: is_durable.then(PaneWriter::default) }
    }
}

impl<K: Key, V: Storable> StateTable for KeyedPaneTable<K, V> {
    fn load(&mut self, stored: &StoredViews<'_>) -> Result<(), CodecError> {
        let writer = self.writer.get_or_insert_default();
        let mut key_check = FieldCheck::default();
        let mut value_check = FieldCheck::default();
        let mut renamed = Changes::default();
        for entry in stored.entries(PANES_VIEW) {
            let Entry { key: entry_key, value } = entry?;
            let (pane, stored_key) = codec::decode_first::<Time>(entry_key)?;
            let key: K = codec::decode(stored_key)?;
            if !stored.router.owns(&key) {
                continue;
            }
            key_check.check(&key, stored_key)?;
            let values = self.panes.entry(pane).or_insert_with(|| Table::new(self.hasher.clone()));
            if values.get(&key).is_some() {
                if !stored.may_repeat_keys {
                    return Err(equal_keys());
                }
                writer.view.remove(entry_key);
                continue;
            }
            // New code may encode the key otherwise, and a later removal would then miss this entry.
            writer.set_key(pane, &key)?;
            if writer.entry_key != entry_key {
                writer.view.remove(entry_key);
                renamed.put_encoded(&writer.entry_key, value);
            }
            values.insert_new(key, value_check.decode(value)?);
        }
        writer.view.changes.append(renamed);
        Ok(())
    }

    fn save(&mut self, views: &mut NamedChanges) -> Result<(), CodecError> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        if let Some(error) = writer.error.take() {
            return Err(error);
        }
        hand_over(views, PANES_VIEW, &mut writer.view.changes);
        Ok(())
    }

    fn len(&self) -> usize {
        self.panes.values().map(Table::len).sum()
    }
}
