//! Runs an example in a directory of its own, and reads what it saves there.
//!
//! The Kafka tests use this file too.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

pub(crate) struct Program {
    pub(crate) dir: tempfile::TempDir,
    name: &'static str,
    args: String,
}

/// It is killed with SIGKILL when dropped.
pub(crate) struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Program {
    pub(crate) fn new(name: &'static str, args: String) -> Self {
        Self { dir: tempfile::tempdir().unwrap(), name, args }
    }

    pub(crate) fn command(&self, flags: &str) -> Command {
        let path = Path::new(env!("CARGO_BIN_EXE_card_alerts")).with_file_name(self.name);
        let mut command = Command::new(path);
        command.args(self.args.split_whitespace()).args(flags.split_whitespace());
        command.args(["--out", "out/batch", "--batch", "20ms"]).current_dir(&self.dir);
        command
    }

    pub(crate) fn start(&self, flags: &str) -> Running {
        Running(self.command(flags).spawn().unwrap())
    }

    pub(crate) fn drain(&self, flags: &str) {
        assert!(self.command(flags).arg("--drain").status().unwrap().success());
    }

    /// Another process writes the output, so there is no event to wait on.
    pub(crate) fn await_lines(&self, running: &mut Running, count: usize) {
        let began = Instant::now();
        while self.saved().len() < count {
            assert_eq!(running.0.try_wait().unwrap(), None, "the job has ended");
            assert!(began.elapsed() < Duration::from_secs(90), "{count} lines never came");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The lines of all finished batches, sorted.
    pub(crate) fn saved(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let Ok(batches) = fs::read_dir(self.dir.path().join("out")) else { return lines };
        for batch in batches.map(Result::unwrap) {
            if !batch.file_name().to_string_lossy().starts_with("batch-") {
                continue;
            }
            for part in fs::read_dir(batch.path()).unwrap() {
                let text = fs::read_to_string(part.unwrap().path()).unwrap();
                lines.extend(text.lines().map(String::from));
            }
        }
        lines.sort();
        lines
    }
}

/// The `step`th of `steps` equal parts of a partition.
pub(crate) fn part<'a>(lines: &'a [&'a str], step: usize, steps: usize) -> &'a [&'a str] {
    &lines[lines.len() * step / steps..lines.len() * (step + 1) / steps]
}

/// A job with a checkpoint never ends its input, so these records from a later day close all windows.
pub(crate) const LAST_ORDER: &str = r#"{"time":"2024-06-01T00:00:00Z","order":-1,"country":"DE"}"#;
pub(crate) const LAST_ATTEMPT: &str = r#"{"time":"2024-06-01T00:00:00Z","card":"last","ok":true}"#;
