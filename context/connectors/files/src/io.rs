//! Small helpers for the errors of system calls.

use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::io::Errno;

/// Adds what was being done, and to what, to an error.
pub(crate) fn failed_to<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
    }
}

/// Whether an error is the fault of one file or folder, and says nothing about the others.
pub(crate) fn is_unreadable(error: &io::Error) -> bool {
    let kind = error.kind();
    matches!(kind, ErrorKind::PermissionDenied | ErrorKind::StaleNetworkFileHandle)
        || kind == io::Error::from(Errno::LOOP).kind()
}

/// Whether reading has failed in the system, so that the data itself may be sound.
pub(crate) fn is_system_error(error: &io::Error) -> bool {
    error.raw_os_error().is_some()
}

/// Turns an error of the `expected` kind into `None`.
pub(crate) fn none_if<T>(expected: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == expected => Ok(None),
        Err(error) => Err(error),
    }
}
