//! Helps the sink work in a directory that a consumer may empty or remove at any moment.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::io::none_if;

/// A step is tried so many times if what it has just made is removed under it.
const MAX_ATTEMPTS: usize = 16;

/// Whether `path` still leads to `file`.
pub(super) fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let Some(there) = none_if(ErrorKind::NotFound, fs::metadata(path))? else { return Ok(false) };
    let open = file.metadata()?;
    Ok(there.dev() == open.dev() && there.ino() == open.ino())
}

/// Runs `step` again while it fails because a file or a directory has vanished.
pub(super) fn despite_removals<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        match step() {
            // `create_dir_all` gives the second for a directory that vanishes just after it is found.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {}
            outcome => return outcome,
        }
    }
    step()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_that_a_removal_can_cause_are_tried_again() {
        let mut errors =
            [ErrorKind::NotFound, ErrorKind::AlreadyExists, ErrorKind::StorageFull].into_iter();
        let outcome = despite_removals::<()>(|| Err(errors.next().unwrap().into()));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::StorageFull);
    }
}
