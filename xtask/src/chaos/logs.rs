//! Logs that the real logrotate rotates, one for each of its usual ways.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use crate::error::Result;
use crate::process::Run;

const WAYS: [&str; 5] = [
    "create",
    "create\ncompress",
    "create\ncompress\ndelaycompress",
    "copytruncate",
    "copytruncate\ncompress",
];

pub(super) struct Logs {
    dir: PathBuf,
    /// The index of the way of the log that is being written.
    way: usize,
}

impl Logs {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), way: 0 }
    }

    pub(super) fn current(&self) -> PathBuf {
        self.dir.join(format!("way{}.log", self.way))
    }

    /// Rotates the current log, and goes on in any of them.
    pub(super) fn rotate(&mut self, rng: &mut Rng) -> Result {
        // The job ignores names that start with a dot.
        let conf = self.dir.join(".conf");
        let log = self.current();
        fs::write(&conf, format!("{log:?} {{\nrotate 200\n{}\n}}\n", WAYS[self.way]))?;
        let state = self.dir.join(".state");
        Command::new("logrotate").arg("--force").arg("--state").arg(state).arg(conf).run()?;
        self.way = rng.usize(..WAYS.len());
        Ok(())
    }
}
