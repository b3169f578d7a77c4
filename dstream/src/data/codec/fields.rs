//! Finds stored fields that a type no longer reads, which serde would drop in silence.

use foldhash::HashSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::CodecError;
use super::raw_value::RawValue;
use super::tag;
use super::value::{decode, encode, to_vec};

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

struct Field<'a> {
    /// The names from the outermost struct down to this field, each after a dot.
    path: String,
    value: RawValue<'a>,
}

impl FieldCheck {
    /// Decodes a stored value, and checks it.
    pub(crate) fn decode<T>(&mut self, stored: &[u8]) -> Result<T, CodecError>
    where
        T: Serialize + DeserializeOwned,
    {
        let value = decode(stored)?;
        self.check(&value, stored)?;
        Ok(value)
    }

    /// Checks `value`, which was decoded from `stored`.
    pub(crate) fn check<T>(&mut self, value: &T, stored: &[u8]) -> Result<(), CodecError>
    where
        T: Serialize + DeserializeOwned,
    {
        self.encoded.clear();
        encode(value, &mut self.encoded)?;
        if self.encoded == stored { Ok(()) } else { self.probe::<T>(stored) }
    }

    fn probe<T: Serialize + DeserializeOwned>(&mut self, stored: &[u8]) -> Result<(), CodecError> {
        let written: HashSet<String> =
            fields(&self.encoded)?.into_iter().map(|field| field.path).collect();
        for Field { path, value } in fields(stored)? {
            if written.contains(&path) || self.known_to_be_read.contains(&path) {
                continue;
            }
            if self.goes_unnoticed::<T>(&with_nonsense(stored, value)) {
                let path = path.trim_start_matches('.');
                return Err(CodecError::new(format_args!(
                    "the type no longer has the field `{path}`"
                )));
            }
            self.known_to_be_read.insert(path);
        }
        Ok(())
    }

    fn goes_unnoticed<T: Serialize + DeserializeOwned>(&self, spoiled: &[u8]) -> bool {
        let Ok(value) = decode::<T>(spoiled) else { return false };
        // Lengths are compared, because the order of a hash map's entries varies.
        to_vec(&value).is_ok_and(|encoded| encoded.len() == self.encoded.len())
    }
}

/// `whole`, with a byte string that nothing expects in place of its `part`.
fn with_nonsense(whole: &[u8], part: RawValue<'_>) -> Vec<u8> {
    let start = part.0.as_ptr().addr() - whole.as_ptr().addr();
    [&whole[..start], &[tag::BYTES, 1, 0xff], &whole[start + part.0.len()..]].concat()
}

/// The named fields of a value. Outer ones come first, so that an error names a lost struct and
/// not one of its members.
fn fields(bytes: &[u8]) -> Result<Vec<Field<'_>>, CodecError> {
    let mut found = Vec::new();
    collect_fields(RawValue(bytes), "", &mut found)?;
    Ok(found)
}

fn collect_fields<'a>(
    parent: RawValue<'a>,
    path: &str,
    found: &mut Vec<Field<'a>>,
) -> Result<(), CodecError> {
    if parent.is_sequence() {
        for element in parent.elements()? {
            collect_fields(element, path, found)?;
        }
    } else if parent.is_map() {
        for [key, value] in parent.entries()? {
            let name = key.as_str();
            let path = format!("{path}.{}", name.unwrap_or("*"));
            if name.is_some() {
                found.push(Field { path: path.clone(), value });
            }
            collect_fields(value, &path, found)?;
        }
    }
    Ok(())
}
