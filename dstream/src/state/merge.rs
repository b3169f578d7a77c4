//! Folds a history of changes, for compaction and at a restart.

use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroU64;

use super::changes::{Changes, Entry};
use crate::data::codec::CodecError;
use crate::data::{CHUNK, Table, TableHasher};

impl Changes {
    /// The state that results from `history`, oldest first: one put for each key that is left.
    pub fn merge(history: &[Self]) -> Result<Self, CodecError> {
        let mut short_keys = SeenKeys::new();
        let mut long_keys = SeenKeys::new();
        let mut state = Self::default();
        let mut entries = Vec::new();
        for changes in history.iter().rev() {
            entries.clear();
            for entry in changes.entries() {
                entries.push(entry?);
            }
            for chunk in entries.rchunks(CHUNK) {
                for &entry in chunk.iter().rev() {
                    match as_number(entry.key) {
                        Some(number) => short_keys.queue.push((number, entry)),
                        None => long_keys.queue.push((entry.key, entry)),
                    }
                }
                short_keys.put_unseen(&mut state);
                long_keys.put_unseen(&mut state);
            }
        }
        Ok(state)
    }
}

/// Takes entries newest first, so that the first for each key is the one that counts.
struct SeenKeys<'a, K> {
    seen: Table<K, ()>,
    queue: Vec<(K, Entry<'a>)>,
}

impl<K: Hash + Eq> SeenKeys<'_, K> {
    fn new() -> Self {
        let hasher = TableHasher::new(RandomState::new().hash_one(()));
        Self { seen: Table::new(hasher), queue: Vec::new() }
    }

    fn put_unseen(&mut self, state: &mut Changes) {
        let put = |entry: Entry<'_>| {
            if !entry.value.is_empty() {
                state.put_encoded(entry.key, entry.value);
            }
        };
        self.seen.fold(&mut self.queue, put, |(), _| ());
    }
}

/// Most keys are short, and to compare those as numbers saves a cache miss for each.
#[inline]
fn as_number(key: &[u8]) -> Option<(u64, NonZeroU64)> {
    let len @ 4..16 = key.len() else { return None };
    let piece = |at: usize| {
        let bytes = key[at.min(len - 4)..].first_chunk().expect("four bytes are left");
        u64::from(u32::from_le_bytes(*bytes))
    };
    // The last piece always begins with a byte that another has, so the length can go there.
    let last = piece(12) & !0xff | len as u64;
    Some((piece(0) | piece(4) << 32, NonZeroU64::new(piece(8) | last << 32)?))
}

#[test]
fn the_last_change_counts_for_keys_that_differ_in_one_byte_or_in_length() {
    let with_one = |len, at| Vec::from_iter((0..len).map(|other| u8::from(other == at)));
    let keys: Vec<_> = (0..40).flat_map(|len| (0..=len).map(move |at| with_one(len, at))).collect();
    let mut older = Changes::default();
    for key in &keys {
        older.put_encoded(key, &[1]);
        older.put_encoded(key, &[2]);
    }
    let mut newer = Changes::default();
    for key in keys.iter().skip(1).step_by(2) {
        newer.remove_encoded(key);
    }
    let state = Changes::merge(&[older, newer]).unwrap();
    let mut left = Vec::from_iter(state.entries().flatten().map(|entry| (entry.key, entry.value)));
    let mut expected = Vec::from_iter(keys.iter().step_by(2).map(|key| (&key[..], &[2][..])));
    left.sort();
    expected.sort();
    assert_eq!(left, expected);
}
