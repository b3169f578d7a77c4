//! An example's input, checkpoint and output, and the check that they add up.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use super::example::Example;
use super::feeder::{Counts, Feeder};
use crate::error::Result;
use crate::process::Run;

pub(super) struct Workload {
    example: Example,
    dir: tempfile::TempDir,
    feeder: Feeder,
}

impl Workload {
    pub(super) fn start(example: Example, rng: Rng) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let feeder = Feeder::start(example, &dir.path().join("in"), rng)?;
        Ok(Self { example, dir, feeder })
    }

    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.dir)
            .env("RUST_LOG", std::env::var("RUST_LOG").unwrap_or("error".into()));
        command.args(["--batch", "20ms", "--checkpoint", "checkpoint", "--out", "out/batch"]);
        match self.example {
            Example::Network => command.args(["127.0.0.1", &self.feeder.port.to_string()]),
            Example::Windowed => command.args(["in", "--window", "60ms", "--slide", "60ms"]),
            _ => command.arg("in"),
        };
        command
    }

    /// The saved batches, in order.
    pub(super) fn batches(&self) -> Result<Vec<PathBuf>> {
        let out = self.dir.path().join("out");
        if !out.exists() {
            return Ok(Vec::new());
        }
        let mut batches = Vec::new();
        for entry in fs::read_dir(out)? {
            let entry = entry?;
            if !entry.file_name().to_string_lossy().starts_with('.') {
                batches.push(entry.path());
            }
        }
        batches.sort();
        Ok(batches)
    }

    /// Lets the example finish, and compares its output with what it was fed.
    pub(super) fn check(mut self, program: &Path) -> Result<String> {
        let fed = self.feeder.stop()?;
        if self.example != Example::Network {
            // Each drain closes a batch, and a window may need three to slide.
            for _ in 0..4 {
                self.command(program).arg("--drain").run()?;
            }
        }
        let batches = self.batches()?;
        let mut saved = Counts::new();
        for batch in &batches {
            self.add_saved_counts(batch, &mut saved)?;
        }

        // A socket cannot be read again, so what a kill finds not yet logged is lost.
        let may_lose = self.example == Example::Network && !saved.is_empty();
        for word in fed.keys().chain(saved.keys()) {
            let times_fed = fed.get(word);
            let times_saved = saved.get(word);
            let is_right =
                if may_lose { times_saved <= times_fed } else { times_saved == times_fed };
            if !is_right {
                return Err(format!(
                    "{}: {word} was fed {times_fed:?} times and saved {times_saved:?} times; see {}",
                    self.example.name(),
                    self.dir.keep().display()
                )
                .into());
            }
        }
        let records: u64 = saved.values().sum();
        let verdict = if may_lose { "none twice" } else { "each once" };
        Ok(format!("{records} records in {} batches, {verdict}", batches.len()))
    }

    fn add_saved_counts(&self, batch: &Path, saved: &mut Counts) -> Result {
        for part in fs::read_dir(batch)? {
            for line in fs::read_to_string(part?.path())?.lines() {
                let [.., word, count] = line.split('\t').collect::<Vec<_>>()[..] else {
                    return Err(format!("a torn line: {line:?}").into());
                };
                let count: u64 = count.parse()?;
                let total = saved.entry(word.to_owned()).or_default();
                if self.example != Example::Stateful {
                    *total += count;
                } else if count > *total {
                    // This example saves totals so far, which must grow.
                    *total = count;
                } else {
                    return Err(format!("{word} was saved twice, in {}", batch.display()).into());
                }
            }
        }
        Ok(())
    }
}
