//! Small helpers for system calls.

use std::io::{self, ErrorKind};
use std::path::Path;

/// Adds what was being done, and to what, to an error.
pub(crate) fn failed<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |error| {
        io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
    }
}

/// Turns an error of the `expected` kind into `None`.
pub(crate) fn unless<T>(expected: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == expected => Ok(None),
        result => result.map(Some),
    }
}
