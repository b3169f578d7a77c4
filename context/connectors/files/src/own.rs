//! Tells the job's own output and checkpoint from its input, however their paths are spelled.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use microbeat_dstream::OwnFiles;

use crate::pattern::is_ignored;

/// Where the job writes, for the time of one listing. A consumer may replace a directory between two.
pub(crate) struct OwnPlaces<'a>(Vec<OwnPlace<'a>>);

struct OwnPlace<'a> {
    files: &'a OwnFiles,
    dir: DirId,
    /// The directories that `dir` lies in, at any depth.
    ancestors: Vec<DirId>,
}

/// This is the same through links and bind mounts, which a path is not.
#[derive(Clone, Copy, PartialEq, Eq)]
struct DirId {
    device: u64,
    inode: u64,
}

impl DirId {
    fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }

    fn at(path: &Path) -> Option<Self> {
        Some(Self::of(&fs::metadata(path).ok()?))
    }
}

impl<'a> OwnPlaces<'a> {
    pub(crate) fn locate(own_files: &'a [OwnFiles]) -> Self {
        let mut places = Vec::new();
        for files in own_files {
            // A directory that is missing has nothing to pass over.
            let Ok(path) = fs::canonicalize(files.dir()) else { continue };
            let Some(dir) = DirId::at(&path) else { continue };
            let ancestors = path.ancestors().skip(1).filter_map(DirId::at).collect();
            places.push(OwnPlace { files, dir, ancestors });
        }
        Self(places)
    }

    /// Whether the job writes the entry `name` of a folder. The folder's path is asked for only if
    /// the name is like one of the job's.
    pub(crate) fn has_entry(
        &self,
        folder: impl Fn() -> PathBuf,
        name: &OsStr,
        is_dir: bool,
    ) -> bool {
        self.0.iter().any(|place| {
            let has_name =
                if is_dir { place.files.has_folder(name) } else { place.files.has_file(name) };
            has_name && DirId::at(&folder()) == Some(place.dir)
        })
    }

    /// Whether `path` leads, through any links, to something that the job writes or into it.
    pub(crate) fn has_target(&self, path: &Path, is_dir: bool) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let Ok(target) = fs::canonicalize(path) else { return false };
        for step in target.ancestors() {
            if let Some(folder) = step.parent()
                && let Some(name) = step.file_name()
                && self.has_entry(|| folder.to_owned(), name, is_dir || step != target)
            {
                return true;
            }
        }
        false
    }

    /// Whether the job writes in this folder, or the folder holds nothing but such folders.
    pub(crate) fn explains_folder(&self, path: &Path, metadata: &Metadata) -> bool {
        let id = DirId::of(metadata);
        if self.0.iter().any(|place| place.dir == id) {
            return true;
        }
        if !self.0.iter().any(|place| place.ancestors.contains(&id)) {
            return false;
        }
        let Ok(entries) = fs::read_dir(path) else { return false };
        entries.flatten().all(|entry| {
            is_ignored(&entry.file_name())
                || entry.metadata().is_ok_and(|inner| self.explains_folder(&entry.path(), &inner))
        })
    }
}
