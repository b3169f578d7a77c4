//! The one form in which state leaves and enters a worker.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::data::codec::{self, CodecError, Decoder};

/// Changes by the name of a source, or by that of one of a state's views.
pub type NamedChanges = BTreeMap<String, Changes>;

/// The changes to each view of each source and stateful operator, by the name of that.
pub type StateChanges = BTreeMap<String, NamedChanges>;

/// A sequence of puts and removals by key.
///
/// Nothing in it depends on a hash function, and any number of workers can load it.
///
/// ```
/// use microbeat_dstream::Changes;
///
/// let mut older = Changes::default();
/// older.put("a", &1)?;
/// older.put("b", &2)?;
/// let mut newer = Changes::default();
/// newer.remove("a")?;
/// let state = Changes::merge(&[older, newer])?;
/// assert_eq!(state.decode::<String, u8>()?, [("b".into(), 2)]);
/// # Ok::<(), microbeat_dstream::codec::CodecError>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes(#[serde(with = "serde_bytes")] Vec<u8>);

/// One change, still encoded.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) key: &'a [u8],
    /// Empty for a removal.
    pub(crate) value: &'a [u8],
}

impl Changes {
    /// Sets `key` to `value`.
    #[inline]
    pub fn put<K, V>(&mut self, key: &K, value: &V) -> Result<(), CodecError>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        self.put_value(&codec::to_vec(key)?, value)?;
        Ok(())
    }

    /// Removes `key`.
    pub fn remove<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), CodecError> {
        self.remove_encoded(&codec::to_vec(key)?);
        Ok(())
    }

    /// The puts, in order.
    pub fn decode<K, V>(&self) -> Result<Vec<(K, V)>, CodecError>
    where
        K: DeserializeOwned,
        V: DeserializeOwned,
    {
        let mut puts = Vec::new();
        for entry in self.entries() {
            let Entry { key, value } = entry?;
            if !value.is_empty() {
                puts.push((codec::decode(key)?, codec::decode(value)?));
            }
        }
        Ok(puts)
    }

    /// Adds `later` to the end.
    pub fn append(&mut self, later: Self) {
        if self.is_empty() { *self = later } else { self.0.extend(later.0) }
    }

    /// Whether there is no change.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The encoded size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    /// Sets an encoded key to `value`, and returns the value's encoding.
    #[inline]
    pub(crate) fn put_value<V>(&mut self, key: &[u8], value: &V) -> Result<&[u8], CodecError>
    where
        V: Serialize + ?Sized,
    {
        let entry_start = self.0.len();
        self.push_sized(key);
        // Most values are short, so one byte is kept free for the length.
        let length_at = self.0.len();
        self.0.push(0);
        if let Err(error) = codec::encode(value, &mut self.0) {
            self.0.truncate(entry_start);
            return Err(error);
        }
        let len = self.0.len() - length_at - 1;
        if len < 0x80 {
            self.0[length_at] = len as u8;
        } else {
            let mut length = Vec::new();
            codec::put_varint(&mut length, len as u64);
            self.0.splice(length_at..=length_at, length);
        }
        Ok(&self.0[self.0.len() - len..])
    }

    pub(crate) fn put_encoded(&mut self, key: &[u8], value: &[u8]) {
        self.push_sized(key);
        self.push_sized(value);
    }

    pub(crate) fn remove_encoded(&mut self, key: &[u8]) {
        self.put_encoded(key, &[]);
    }

    /// Ends after the first error.
    #[inline]
    pub(crate) fn entries(&self) -> impl Iterator<Item = Result<Entry<'_>, CodecError>> {
        #[inline(always)]
        fn next_entry<'a>(decoder: &mut Decoder<'a>) -> Result<Entry<'a>, CodecError> {
            Ok(Entry { key: decoder.take_sized()?, value: decoder.take_sized()? })
        }
        let mut decoder = Decoder::new(&self.0);
        std::iter::from_fn(move || {
            if decoder.rest().is_empty() {
                return None;
            }
            let entry = next_entry(&mut decoder);
            if entry.is_err() {
                decoder = Decoder::new(&[]);
            }
            Some(entry)
        })
    }

    #[inline(always)]
    fn push_sized(&mut self, bytes: &[u8]) {
        codec::put_varint(&mut self.0, bytes.len() as u64);
        crate::data::append(bytes, &mut self.0);
    }
}

impl std::fmt::Debug for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Changes({} bytes)", self.size())
    }
}
