//! Finds types that do not read back what they write, before a restart depends on it.

use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::CodecError;
use super::raw_value::RawValue;
use super::tag;
use super::value::{decode, to_vec};

/// Every value is checked until this many bytes have been.
const FIRST_BYTES: i64 = 64 << 10;
/// After that, one byte is checked for this many that are written.
const SAMPLING: i64 = 256;
/// To check a value costs about as much as this many more of its bytes.
const OVERHEAD: i64 = 64;
/// Lengths below this are told apart exactly, and longer ones by their logarithm.
const EXACT_LENGTHS: usize = 448;

/// Decodes some of the values of one type that were just encoded, and compares.
///
/// It takes the first values, a small share of the rest, and each value whose length or number of
/// `None`s is new, since that is how another variant or a first `Some` shows.
pub(crate) struct ReadBack {
    /// Grows with the bytes written and shrinks with those checked.
    credit: i64,
    /// For each length, a bit for each number of `None`s that it has come with, modulo 8.
    seen: [u8; EXACT_LENGTHS + usize::BITS as usize],
}

impl ReadBack {
    /// Checks the encoding of a `T`, if it is one of the sample.
    #[inline]
    pub(crate) fn check<T>(&mut self, encoded: &[u8]) -> Result<(), CodecError>
    where
        T: Serialize + DeserializeOwned,
    {
        if self.samples(encoded) {
            read_back::<T>(encoded)?;
        }
        Ok(())
    }

    /// Like `check`, for a key, which must also be equal to what comes back.
    #[inline]
    pub(crate) fn check_key<K>(&mut self, key: &K, encoded: &[u8]) -> Result<(), CodecError>
    where
        K: Serialize + DeserializeOwned + Eq,
    {
        if self.samples(encoded) && read_back::<K>(encoded)? != *key {
            return Err(mismatch::<K>("it comes back as another key"));
        }
        Ok(())
    }

    #[inline]
    fn samples(&mut self, encoded: &[u8]) -> bool {
        let len = encoded.len();
        let class = if len < EXACT_LENGTHS { len } else { EXACT_LENGTHS + len.ilog2() as usize };
        // `Some` of a small number is as long as `None`.
        let short = if len < EXACT_LENGTHS { encoded } else { &[] };
        let nones = short.iter().filter(|&&byte| byte == tag::NONE).count();
        let bit = 1 << (nones % 8);
        self.credit += len as i64;
        if self.credit < 0 && self.seen[class] & bit != 0 {
            return false;
        }
        self.seen[class] |= bit;
        self.credit -= SAMPLING * (len as i64 + OVERHEAD);
        true
    }
}

impl Default for ReadBack {
    fn default() -> Self {
        Self { credit: SAMPLING * FIRST_BYTES, seen: [0; _] }
    }
}

#[cold]
fn read_back<T: Serialize + DeserializeOwned>(written: &[u8]) -> Result<T, CodecError> {
    let value: T = decode(written).map_err(mismatch::<T>)?;
    let rewritten = to_vec(&value)?;
    match difference(RawValue(written), RawValue(&rewritten))?.as_deref() {
        None => Ok(value),
        Some("") => Err(mismatch::<T>("it comes back as another value")),
        Some(path) => {
            let field = path.trim_start_matches('.');
            Err(mismatch::<T>(format_args!("its field `{field}` comes back as another value")))
        }
    }
}

fn mismatch<T>(cause: impl std::fmt::Display) -> CodecError {
    CodecError::new(format_args!(
        "`{}` does not read back as it was written: {cause}. Give its `Serialize` and \
         `Deserialize` one form: `with` for `deserialize_with`, the same `rename` and `skip` both \
         ways, and no 128-bit integer under `flatten`, `tag` or `untagged`",
        std::any::type_name::<T>()
    ))
}

/// The dotted path of a field in which two values differ. It is empty if no field is to blame.
fn difference(a: RawValue<'_>, b: RawValue<'_>) -> Result<Option<String>, CodecError> {
    if a == b || in_canonical_order(a)? == in_canonical_order(b)? {
        return Ok(None);
    }
    if a.is_sequence() && b.is_sequence() {
        for (a, b) in a.elements()?.into_iter().zip(b.elements()?) {
            if let Some(path) = difference(a, b)? {
                return Ok(Some(path));
            }
        }
    } else if a.is_map() && b.is_map() {
        let others: HashMap<&[u8], RawValue<'_>> =
            b.entries()?.into_iter().map(|[key, value]| (key.0, value)).collect();
        for [key, value] in a.entries()? {
            let inner_path = match others.get(key.0) {
                Some(&other) => difference(value, other)?,
                None => Some(String::new()),
            };
            if let Some(inner_path) = inner_path {
                return Ok(Some(format!(".{}{inner_path}", key.as_str().unwrap_or("*"))));
            }
        }
    }
    Ok(Some(String::new()))
}

/// The bytes of a value with all members sorted, since a hash map or set comes back in any order.
fn in_canonical_order(value: RawValue<'_>) -> Result<Vec<u8>, CodecError> {
    let mut members = Vec::new();
    if value.is_sequence() {
        for element in value.elements()? {
            members.push(in_canonical_order(element)?);
        }
    } else if value.is_map() {
        for [key, value] in value.entries()? {
            members.push([in_canonical_order(key)?, in_canonical_order(value)?].concat());
        }
    } else {
        return Ok(value.0.to_vec());
    }
    members.sort();
    let (opening_tag, _) = value.0.split_at(1);
    let (_, closing_tag) = value.0.split_at(value.0.len() - 1);
    Ok([opening_tag, &members.concat(), closing_tag].concat())
}
