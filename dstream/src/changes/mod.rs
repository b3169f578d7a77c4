mod merge;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{self, CodecError, Decoder};

/// The changes of each source and stateful operator, by its name.
pub type NamedChanges = BTreeMap<String, Changes>;

pub(crate) const WATERMARK_SUFFIX: &str = "/watermark";

/// Every name under which the source or operator called `name` may store something.
pub fn stored_names(name: &str) -> impl Iterator<Item = String> + use<> {
    [name.to_owned(), format!("{name}{WATERMARK_SUFFIX}")].into_iter()
}

/// A sequence of puts and removals by key: the one form in which state leaves and enters a worker.
///
/// Nothing in it depends on a hash function, and any number of workers can load it.
///
/// ```
/// use microbeat_dstream::Changes;
///
/// let (mut older, mut newer) = (Changes::default(), Changes::default());
/// older.put("a", &1)?;
/// older.put("b", &2)?;
/// newer.remove("a")?;
/// let state = Changes::merge(&[older, newer])?;
/// assert_eq!(state.decode::<String, u8>()?, [("b".into(), 2)]);
/// # Ok::<(), microbeat_dstream::codec::CodecError>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes(#[serde(with = "serde_bytes")] Vec<u8>);

/// An encoded key and its encoded value, which is empty for a removal.
type Entry<'a> = (&'a [u8], &'a [u8]);

impl Changes {
    /// Sets `key` to `value`.
    #[inline]
    pub fn put<K, V>(&mut self, key: &K, value: &V) -> Result<(), CodecError>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        let len = self.0.len();
        self.field(key).and_then(|()| self.field(value)).inspect_err(|_| self.0.truncate(len))
    }

    /// Removes `key`.
    pub fn remove<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), CodecError> {
        self.put_encoded(&codec::to_vec(key)?, &[]);
        Ok(())
    }

    /// The puts, in order.
    pub fn decode<K, V>(&self) -> Result<Vec<(K, V)>, CodecError>
    where
        K: DeserializeOwned,
        V: DeserializeOwned,
    {
        let puts = self.entries().filter(|entry| !matches!(entry, Ok((_, []))));
        puts.map(|entry| entry.and_then(|(k, v)| Ok((codec::decode(k)?, codec::decode(v)?))))
            .collect()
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

    pub(crate) fn put_encoded(&mut self, key: &[u8], value: &[u8]) {
        for field in [key, value] {
            codec::put_varint(&mut self.0, field.len() as u64);
            crate::copy::append(field, &mut self.0);
        }
    }

    /// Ends after the first error.
    #[inline]
    pub(crate) fn entries(&self) -> impl Iterator<Item = Result<Entry<'_>, CodecError>> {
        #[inline(always)]
        fn field<'a>(rest: &mut Decoder<'a>) -> Result<&'a [u8], CodecError> {
            let len = rest.varint()?;
            rest.take(len)
        }
        let mut rest = Decoder::new(&self.0);
        std::iter::from_fn(move || {
            rest.rest().first()?;
            let entry = field(&mut rest).and_then(|key| Ok((key, field(&mut rest)?)));
            Some(entry.inspect_err(|_| rest = Decoder::new(&[])))
        })
    }

    /// Writes a length and the value, guessing that the length takes one byte.
    #[inline(always)]
    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), CodecError> {
        let at = self.0.len();
        self.0.push(0);
        codec::encode(value, &mut self.0)?;
        match self.0.len() - at - 1 {
            len @ ..0x80 => self.0[at] = len as u8,
            len => {
                let mut prefix = Vec::new();
                codec::put_varint(&mut prefix, len as u64);
                self.0.splice(at..=at, prefix);
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Changes({} bytes)", self.size())
    }
}
