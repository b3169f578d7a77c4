//! Which files a path or a glob pattern stands for.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use microbeat_dstream::Time;
use serde::{Deserialize, Serialize};

use crate::io::{failed, unless};

/// What a file is, whatever it is called. The device is left out, because its number can change at
/// a reboot and differs between machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileId {
    pub(crate) inode: u64,
    /// Tells apart files that have had the same inode, where the file system knows it.
    born: Option<Time>,
}

impl FileId {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), born: metadata.created().ok().map(Time::from) }
    }
}

#[derive(Clone)]
pub(crate) struct Pattern {
    given: PathBuf,
    /// The directory that names are relative to.
    pub(crate) root: PathBuf,
    /// One for each level below the root.
    levels: Arc<Result<Vec<GlobMatcher>, globset::Error>>,
}

/// A regular file below the root.
pub(crate) struct Found {
    pub(crate) name: PathBuf,
    pub(crate) metadata: Metadata,
    /// Whether the pattern asks for it, as opposed to its inode being followed.
    pub(crate) matches: bool,
}

fn is_ignored(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b".")
        || name.starts_with(b"_")
        || name.ends_with(b".tmp")
        || name.ends_with(b"._COPYING_")
}

impl Pattern {
    pub(crate) fn new(given: PathBuf) -> Self {
        let is_glob = |path: &Path| {
            path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
        };
        // A directory that exists is meant literally, whatever its name.
        let root = given
            .ancestors()
            .find(|path| path.is_dir() || !is_glob(path) && !path.is_file())
            .unwrap_or(Path::new(""));
        let level = |part: &OsStr| {
            let text = part.to_string_lossy();
            let text = if given.is_file() { globset::escape(&text) } else { text.into_owned() };
            Ok(GlobBuilder::new(&text).empty_alternates(true).build()?.compile_matcher())
        };
        let levels = given.strip_prefix(root).unwrap_or(&given).iter().map(level).collect();
        let root = if root.as_os_str().is_empty() && !given.as_os_str().is_empty() {
            Path::new(".")
        } else {
            root
        }
        .to_owned();
        Self { given, root, levels: Arc::new(levels) }
    }

    /// The files that match, and any beside them whose inode is `followed`.
    pub(crate) fn list(
        &self,
        followed: &dyn Fn(u64) -> bool,
        found: &mut dyn FnMut(Found),
    ) -> io::Result<()> {
        let levels = self
            .levels
            .as_deref()
            .map_err(|error| io::Error::new(ErrorKind::InvalidInput, error.clone()))?;
        let mut directories = vec![(PathBuf::new(), levels)];
        while let Some((relative, levels)) = directories.pop() {
            let directory = if relative.as_os_str().is_empty() {
                self.root.clone()
            } else {
                self.root.join(&relative)
            };
            let entries = match fs::read_dir(&directory) {
                Err(error) if error.kind() == ErrorKind::NotFound && directory != self.root => {
                    continue;
                }
                entries => entries.map_err(failed("read the directory", &directory))?,
            };
            for entry in entries {
                let entry = entry.map_err(failed("read the directory", &directory))?;
                let name = entry.file_name();
                let matches =
                    !is_ignored(&name) && levels.first().is_none_or(|level| level.is_match(&name));
                if !matches && !followed(entry.ino()) {
                    continue;
                }
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                let metadata = unless(
                    ErrorKind::NotFound,
                    if is_link { fs::metadata(entry.path()) } else { entry.metadata() },
                );
                match (metadata.map_err(|error| failed("examine", &entry.path())(error))?, levels) {
                    (Some(metadata), [] | [_]) if metadata.is_file() => {
                        found(Found { name: relative.join(name), metadata, matches })
                    }
                    (Some(metadata), [_, deeper @ ..]) if matches && metadata.is_dir() => {
                        directories.push((relative.join(name), deeper))
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.given.display().fmt(f)
    }
}
