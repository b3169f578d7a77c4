//! Folds a history of changes, for compaction and at a restart.

use std::hash::Hash;
use std::num::NonZeroU64;

use super::{Changes, Entry};
use crate::codec::CodecError;
use crate::runtime::{CHUNK, Router, Settings};
use crate::table::Table;

impl Changes {
    /// The state that results from `history`, oldest first: one put for each key that is left.
    pub fn merge(history: &[Self]) -> Result<Self, CodecError> {
        let router = Router::new(Settings::random_seed(), 1);
        let (mut short, mut short_seen) = (Vec::new(), Table::default());
        let (mut long, mut long_seen) = (Vec::new(), Table::default());
        let (mut entries, mut state) = (Vec::new(), Self::default());
        for changes in history.iter().rev() {
            entries.clear();
            changes.entries().try_for_each(|entry| entry.map(|entry| entries.push(entry)))?;
            for chunk in entries.rchunks(CHUNK) {
                for entry @ (key, _) in chunk.iter().rev().copied() {
                    match as_number(key) {
                        Some(number) => short.push((number, entry)),
                        None => long.push((key, entry)),
                    }
                }
                state.put_unseen(&router, &mut short_seen, &mut short);
                state.put_unseen(&router, &mut long_seen, &mut long);
            }
        }
        Ok(state)
    }

    /// Takes entries, newest first. The first for each key is the one that counts.
    fn put_unseen<K: Hash + Eq>(
        &mut self,
        router: &Router,
        seen: &mut Table<K, ()>,
        entries: &mut Vec<(K, Entry<'_>)>,
    ) {
        let put = |(key, value): Entry<'_>| {
            if !value.is_empty() {
                self.put_encoded(key, value);
            }
        };
        seen.fold(router, entries, put, |(), _| ());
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
    let (mut older, mut newer) = (Changes::default(), Changes::default());
    for value in [1, 2] {
        keys.iter().for_each(|key| older.put_encoded(key, &[value]));
    }
    keys.iter().skip(1).step_by(2).for_each(|key| newer.put_encoded(key, &[]));
    let state = Changes::merge(&[older, newer]).unwrap();
    let mut left = Vec::from_iter(state.entries().map(Result::unwrap));
    let mut expected = Vec::from_iter(keys.iter().step_by(2).map(|key| (&key[..], &[2][..])));
    left.sort();
    expected.sort();
    assert_eq!(left, expected);
}
