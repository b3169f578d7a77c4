//! Which files a path or a glob pattern stands for.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};

use crate::io::{failed_to, none_if};

#[derive(Clone)]
pub(crate) struct Pattern {
    given: PathBuf,
    /// The directory that names are relative to.
    pub(crate) root: PathBuf,
    /// A matcher for each level below the root. An invalid glob fails the first listing.
    levels: Result<Arc<[GlobMatcher]>, globset::Error>,
}

/// A regular file below the root.
pub(crate) struct ListedFile {
    pub(crate) name: PathBuf,
    pub(crate) metadata: Metadata,
    /// If this is false, the file is listed only because its inode is followed.
    pub(crate) matches: bool,
}

impl Pattern {
    pub(crate) fn new(given: PathBuf) -> Self {
        let root = given.ancestors().find(|path| can_be_root(path)).unwrap_or(Path::new(""));
        let is_literal = given.is_file();
        let below_root = given.strip_prefix(root).unwrap_or(&given);
        let levels = below_root.iter().map(|part| matcher(part, is_literal)).collect();
        let root = if is_empty(root) && !is_empty(&given) { ".".into() } else { root.to_owned() };
        Self { given, root, levels }
    }

    /// Visits the files that match, and any beside them whose inode is followed.
    pub(crate) fn list(
        &self,
        is_followed: impl Fn(u64) -> bool,
        mut visit: impl FnMut(ListedFile),
    ) -> io::Result<()> {
        match &self.levels {
            Ok(levels) => self.list_directory(Path::new(""), levels, &is_followed, &mut visit),
            Err(error) => Err(io::Error::new(ErrorKind::InvalidInput, error.clone())),
        }
    }

    fn list_directory(
        &self,
        relative: &Path,
        levels: &[GlobMatcher],
        is_followed: &impl Fn(u64) -> bool,
        visit: &mut impl FnMut(ListedFile),
    ) -> io::Result<()> {
        let is_root = is_empty(relative);
        let directory = if is_root { self.root.clone() } else { self.root.join(relative) };
        let entries = match fs::read_dir(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound && !is_root => return Ok(()),
            entries => entries.map_err(failed_to("read the directory", &directory))?,
        };
        for entry in entries {
            let entry = entry.map_err(failed_to("read the directory", &directory))?;
            let name = entry.file_name();
            let matches =
                !is_ignored(&name) && levels.first().is_none_or(|level| level.is_match(&name));
            if !matches && !is_followed(entry.ino()) {
                continue;
            }
            let Some(metadata) = examine(&entry)? else { continue };
            if metadata.is_file() && levels.len() <= 1 {
                visit(ListedFile { name: relative.join(name), metadata, matches });
            } else if metadata.is_dir() && matches && !levels.is_empty() {
                self.list_directory(&relative.join(name), &levels[1..], is_followed, visit)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given.display().fmt(f)
    }
}

fn is_empty(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

fn can_be_root(path: &Path) -> bool {
    // A directory that exists is meant literally, whatever its name.
    if path.is_dir() {
        return true;
    }
    let is_glob = path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte));
    !is_glob && !path.is_file()
}

fn matcher(part: &OsStr, is_literal: bool) -> Result<GlobMatcher, globset::Error> {
    let text = part.to_string_lossy();
    let glob = if is_literal { globset::escape(&text) } else { text.into_owned() };
    Ok(GlobBuilder::new(&glob).empty_alternates(true).build()?.compile_matcher())
}

fn is_ignored(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b".")
        || name.starts_with(b"_")
        || name.ends_with(b".tmp")
        || name.ends_with(b"._COPYING_")
}

/// The metadata of what `entry` leads to, or `None` if that is gone.
fn examine(entry: &DirEntry) -> io::Result<Option<Metadata>> {
    let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
    let metadata = if is_link { fs::metadata(entry.path()) } else { entry.metadata() };
    none_if(ErrorKind::NotFound, metadata)
        .map_err(|error| failed_to("examine", &entry.path())(error))
}
