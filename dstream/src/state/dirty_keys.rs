//! Which keys of a table have changed since its last save.

/// To look a key up costs about as much as to pass over this many entries.
const ENTRIES_PER_LOOKUP: usize = 16;

pub(super) struct DirtyKeys<K, S> {
    /// Keys that have left the table, with the views that know what to remove from the checkpoint.
    pub(super) removed: Vec<(K, S)>,
    changed: ChangedKeys<K>,
    /// With more changed keys than this, a pass over the table is faster than a look-up for each.
    list_limit: usize,
}

pub(super) enum ChangedKeys<K> {
    Listed(Vec<K>),
    TooManyToList,
}

impl<K: Clone, S> DirtyKeys<K, S> {
    pub(super) fn new() -> Self {
        Self { removed: Vec::new(), changed: ChangedKeys::Listed(Vec::new()), list_limit: 0 }
    }

    #[inline]
    pub(super) fn mark(&mut self, key: &K) {
        match &mut self.changed {
            ChangedKeys::Listed(keys) if keys.len() < self.list_limit => keys.push(key.clone()),
            ChangedKeys::Listed(_) => self.changed = ChangedKeys::TooManyToList,
            ChangedKeys::TooManyToList => {}
        }
    }

    /// Begins anew, for a table with room for `capacity` keys.
    pub(super) fn take_changed(&mut self, capacity: usize) -> ChangedKeys<K> {
        self.list_limit = capacity / ENTRIES_PER_LOOKUP;
        std::mem::replace(&mut self.changed, ChangedKeys::Listed(Vec::new()))
    }
}
