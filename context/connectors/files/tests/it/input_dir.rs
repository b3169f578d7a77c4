use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use microbeat_dstream::{RunError, Storable, Text};
use microbeat_files::Files;
use microbeat_formats::Format;
pub(crate) use microbeat_rig::files::{append, gzip, numbered, set_modified};
use microbeat_rig::{Captured, Rig};
use tempfile::TempDir;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const NO_LINES: [&str; 0] = [];

/// Changes a file in one write, so that no split falls between a truncation and the new content.
pub(crate) fn overwrite(path: impl AsRef<Path>, offset: u64, text: &str) {
    File::options().write(true).open(path).unwrap().write_all_at(text.as_bytes(), offset).unwrap();
}

/// A directory, and a source that follows it on three workers.
pub(crate) struct Followed {
    pub(crate) rig: Rig,
    lines: Captured<Text>,
    dir: TempDir,
}

impl Followed {
    pub(crate) fn new(source: impl FnOnce(&Path) -> Files<Text>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let rig = Rig::new(3);
        let lines = Captured::of(&rig.input(source(dir.path())));
        Self { rig, lines, dir }
    }

    pub(crate) fn all() -> Self {
        Self::new(|dir| Files::new(dir, Format::text()))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn next_batch(&mut self) -> Vec<Text> {
        self.rig.advance(1).unwrap();
        self.lines.take_records()
    }
}

/// The records that a job which drains finds in one file.
pub(crate) fn drained<T: Storable>(
    name: &str,
    bytes: &[u8],
    format: Format<T>,
) -> Result<Vec<T>, RunError> {
    let dir = tempfile::tempdir().unwrap();
    append(dir.path().join(name), bytes);
    let mut rig = Rig::new(2).draining();
    let output = Captured::of(&rig.input(Files::new(dir.path(), format)));
    let outcome = rig.advance(1);
    let records = output.take_records();
    assert!(outcome.is_ok() || records.is_empty(), "a batch with a bad record was output");
    outcome?;
    Ok(records)
}
