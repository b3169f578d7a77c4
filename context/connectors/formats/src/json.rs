//! Writes records as JSON, for every sink that does.

use std::io;

use microbeat_dstream::BoxError;
use serde::Serialize;
use serde_json::ser::Formatter;

use crate::finite::{self, Finding};

/// Appends `record` to `out` as compact JSON, with no line break.
///
/// # Errors
/// If the record has no JSON form. That includes NaN and infinity, which `serde_json` alone would
/// write as `null`. `out` is then as it was.
///
/// ```
/// let mut out = Vec::new();
/// microbeat_formats::write_json(&("mean", Some(0.5), None::<f64>), &mut out)?;
/// assert_eq!(out, br#"["mean",0.5,null]"#);
/// assert!(microbeat_formats::write_json(&f64::NAN, &mut out).is_err());
/// # Ok::<(), microbeat_dstream::BoxError>(())
/// ```
#[inline]
pub fn write_json<T: Serialize + ?Sized>(record: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
    let start = out.len();
    let outcome = write_checked(record, out);
    if outcome.is_err() {
        out.truncate(start);
    }
    outcome
}

#[inline]
fn write_checked<T: Serialize + ?Sized>(record: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
    let mut has_null = false;
    let formatter = NullWatch { has_null: &mut has_null };
    record.serialize(&mut serde_json::Serializer::with_formatter(out, formatter))?;
    // Only a record that has a `null` can have lost a number, so no other is looked at again.
    if has_null && let Err(finding) = finite::check(record) {
        return Err(explain(&finding, std::any::type_name::<T>()));
    }
    Ok(())
}

#[cold]
fn explain(finding: &Finding, record_type: &str) -> BoxError {
    match finding {
        Finding::NotFinite { number, path } => format!(
            "`record{path}` is {number} in a record of type {record_type}, and JSON has no such \
             number. Filter such records out, or write `null` on purpose with \
             `x.is_finite().then_some(x)`"
        )
        .into(),
        Finding::Failed(cause) => cause.as_str().into(),
    }
}

/// The compact format, which also notes whether it has written a `null`.
struct NullWatch<'a> {
    has_null: &'a mut bool,
}

impl Formatter for NullWatch<'_> {
    #[inline]
    fn write_null<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        *self.has_null = true;
        writer.write_all(b"null")
    }
}
