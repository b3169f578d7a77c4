//! How a job's sources learn what the job itself writes.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The entries of one directory that a job writes, and that its sources must therefore not read.
///
/// A sink declares them in [`Sink::own_files`](crate::Sink::own_files), and a source finds them in
/// [`SourceContext::own_files`](crate::SourceContext::own_files).
///
/// ```
/// use microbeat_dstream::OwnFiles;
///
/// let reports = OwnFiles::files_in("out", |name| name == "report.csv");
/// assert!(reports.has_file("report.csv".as_ref()));
/// assert!(!reports.has_folder("report.csv".as_ref()));
/// ```
#[derive(Clone)]
pub struct OwnFiles {
    dir: PathBuf,
    are_folders: bool,
    is_own: Arc<dyn Fn(&OsStr) -> bool + Send + Sync>,
}

impl OwnFiles {
    /// The files in `dir` whose names `is_own` accepts.
    pub fn files_in(
        dir: impl Into<PathBuf>,
        is_own: impl Fn(&OsStr) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { dir: dir.into(), are_folders: false, is_own: Arc::new(is_own) }
    }

    /// The folders in `dir` whose names `is_own` accepts, with all that is in them.
    pub fn folders_in(
        dir: impl Into<PathBuf>,
        is_own: impl Fn(&OsStr) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { are_folders: true, ..Self::files_in(dir, is_own) }
    }

    /// The directory, as the program spelled it. It may not exist.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether a file of this name in the directory is the job's.
    pub fn has_file(&self, name: &OsStr) -> bool {
        !self.are_folders && (self.is_own)(name)
    }

    /// Whether a folder of this name in the directory is the job's.
    pub fn has_folder(&self, name: &OsStr) -> bool {
        self.are_folders && (self.is_own)(name)
    }
}

impl fmt::Debug for OwnFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnFiles").field(&self.dir).finish()
    }
}
