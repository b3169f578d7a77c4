//! A [`Storage`] that holds a checkpoint's files, with errors that name them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder};
use microbeat_dstream::Storage;
use serde::Serialize;

use super::file::{self, FileName, Flaw};
use crate::error::CheckpointError;

/// A killed process keeps its lock for as long as the system takes to free its memory.
const DYING_PROCESS: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(5);

pub(super) type Outcome<T = ()> = Result<T, CheckpointError>;

#[derive(Clone, Copy)]
pub(super) struct Folder<'a>(pub(super) &'a dyn Storage);

impl<'a> From<&'a Arc<dyn Storage>> for Folder<'a> {
    fn from(storage: &'a Arc<dyn Storage>) -> Self {
        Self(&**storage)
    }
}

impl Folder<'_> {
    pub(super) fn place(self) -> String {
        self.0.locate("")
    }

    pub(super) fn locate(self, name: FileName) -> String {
        self.0.locate(&name.to_string())
    }

    /// Waits for up to `wait` if another job has the lock.
    pub(super) fn lock(self, wait: Duration) -> Outcome<Box<dyn Send>> {
        let polls = wait.max(DYING_PROCESS).div_duration_f64(LOCK_POLL) as usize;
        let mut pauses = ConstantBuilder::new().with_delay(LOCK_POLL).with_max_times(polls).build();
        loop {
            let attempt = self.0.try_lock();
            if let Some(lock) =
                attempt.map_err(|cause| self.failed("lock the checkpoint", cause))?
            {
                return Ok(lock);
            }
            match pauses.next() {
                Some(pause) => std::thread::sleep(pause),
                None => return Err(CheckpointError::InUse { place: self.place() }),
            }
        }
    }

    /// In the order of their numbers.
    pub(super) fn list(self) -> Outcome<Vec<FileName>> {
        let names = self.0.list().map_err(|cause| self.failed("list", cause))?;
        let mut names: Vec<_> = names.iter().filter_map(|name| FileName::parse(name)).collect();
        names.sort_by_key(|name| name.number());
        Ok(names)
    }

    pub(super) fn read(self, name: FileName) -> Outcome<Vec<u8>> {
        self.0.read(&name.to_string()).map_err(|cause| self.failed_at("read", name, cause))
    }

    /// Returns the size of the file.
    pub(super) fn write(self, name: FileName, body: &impl Serialize) -> Outcome<usize> {
        let failed = |cause| self.failed_at("write", name, cause);
        let file = file::frame(name, body).map_err(io::Error::other).map_err(failed)?;
        self.0.create(&name.to_string(), &file).map_err(failed)?;
        Ok(file.len())
    }

    pub(super) fn copy_aside(self, name: FileName, prefix: &str) -> Outcome {
        let copied = self.0.create(&format!("{prefix}{name}"), &self.read(name)?);
        copied.map_err(|cause| self.failed_at("set aside", name, cause))
    }

    pub(super) fn remove(self, name: FileName) -> Outcome {
        self.0.delete(&name.to_string()).map_err(|cause| self.failed_at("remove", name, cause))
    }

    pub(super) fn flawed(self, name: FileName, flaw: Flaw) -> CheckpointError {
        let file = self.locate(name);
        match flaw {
            Flaw::Torn => CheckpointError::Damaged { file, problem: "is cut short".into() },
            Flaw::Damaged(problem) => CheckpointError::Damaged { file, problem },
            Flaw::Version(version) => CheckpointError::Version { file, version },
        }
    }

    pub(super) fn failed(self, action: &'static str, cause: io::Error) -> CheckpointError {
        CheckpointError::Io { action, place: self.place(), cause }
    }

    fn failed_at(self, action: &'static str, name: FileName, cause: io::Error) -> CheckpointError {
        CheckpointError::Io { action, place: self.locate(name), cause }
    }
}
