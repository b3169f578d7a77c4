//! Finds stored fields that a type no longer reads, which serde would drop in silence.

use std::ops::Range;

use foldhash::HashSet;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{CodecError, Decoder, decode, encode, tag, to_vec};

/// Checks stored values of one type, refusing any that would lose a field.
///
/// A field that does not come back when the value is encoded again may be lost, but it may also
/// have an alias or be skipped when empty. So its value is replaced by nonsense: if the type does
/// not notice, it does not read the field. This also sees into flattened and untagged types.
#[derive(Default)]
pub(crate) struct FieldCheck {
    encoded: Vec<u8>,
    known_to_be_read: HashSet<String>,
}

impl FieldCheck {
    /// Checks `value`, which was decoded from `stored`.
    pub(crate) fn check<T>(&mut self, value: &T, stored: &[u8]) -> Result<(), CodecError>
    where
        T: Serialize + DeserializeOwned,
    {
        self.encoded.clear();
        encode(value, &mut self.encoded)?;
        if self.encoded == stored { Ok(()) } else { self.probe::<T>(stored) }
    }

    /// Today's encoding of the value that was checked last.
    pub(crate) fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    fn probe<T: Serialize + DeserializeOwned>(&mut self, stored: &[u8]) -> Result<(), CodecError> {
        let kept: HashSet<String> =
            fields(&self.encoded)?.into_iter().map(|(path, _)| path).collect();
        for (path, value) in fields(stored)? {
            if kept.contains(&path) || self.known_to_be_read.contains(&path) {
                continue;
            }
            let nonsense = [&stored[..value.start], &[tag::BYTES, 1, 0xff], &stored[value.end..]];
            let unnoticed = decode::<T>(&nonsense.concat())
                .and_then(|value| to_vec(&value))
                // Lengths, because the order of a hash map's entries varies.
                .is_ok_and(|encoded| encoded.len() == self.encoded.len());
            if unnoticed {
                let path = path.trim_start_matches('.');
                return Err(CodecError::new(format_args!(
                    "the type no longer has the field `{path}`"
                )));
            }
            self.known_to_be_read.insert(path);
        }
        Ok(())
    }
}

type Fields = Vec<(String, Range<usize>)>;

/// The dotted path of each named field in a value that decodes, and where its value lies.
fn fields(bytes: &[u8]) -> Result<Fields, CodecError> {
    fn walk(
        at: &mut Decoder<'_>,
        len: usize,
        path: &str,
        found: &mut Fields,
    ) -> Result<(), CodecError> {
        if at.eat(tag::SEQ) {
            while !at.eat(tag::END) {
                walk(at, len, path, found)?;
            }
        } else if at.eat(tag::MAP) {
            while !at.eat(tag::END) {
                let name = <&str>::deserialize(&mut Decoder::new(at.rest())).ok();
                IgnoredAny::deserialize(&mut *at)?;
                let (inner, start) =
                    (format!("{path}.{}", name.unwrap_or("*")), len - at.rest().len());
                walk(at, len, &inner, found)?;
                found.extend(name.map(|_| (inner, start..len - at.rest().len())));
            }
        } else {
            IgnoredAny::deserialize(at)?;
        }
        Ok(())
    }
    let mut found = Vec::new();
    walk(&mut Decoder::new(bytes), bytes.len(), "", &mut found)?;
    // Outer fields first: the error should name a lost struct, not one of its members.
    found.sort_by_key(|(_, value)| value.start);
    Ok(found)
}
