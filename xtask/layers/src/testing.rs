//! Small workspaces for the tests.

use std::fs;

use tempfile::TempDir;

/// A directory with these files, each given as its path and its content.
pub(crate) fn dir_with(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    dir
}
