//! Appends to the log, and folds it into a snapshot when it has grown.

use std::io;
use std::thread::JoinHandle;

use microbeat_clock::Time;

use super::file::{self, Name};
use super::reader::{self, Loaded, io_error};
use super::{Checkpoint, Outcome, Record, Storage};
use crate::CheckpointError;

/// The log is compacted once it has this many files, or outweighs both this and its snapshot.
const MAX_FILES: u64 = 128;
const MIN_BYTES: usize = 16 << 20;

impl Checkpoint {
    pub(crate) fn append(&mut self, record: &Record) -> Outcome {
        let name = Name::Log(self.loaded.last + 1);
        let deposed = || CheckpointError::Deposed { file: self.storage.locate(&name.to_string()) };
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(io_error(&*self.storage, "write", "")(io::Error::other(
                "an earlier write failed",
            )));
        }
        let size = match write(&*self.storage, name, record) {
            Err(CheckpointError::Io { cause, .. })
                if cause.kind() == io::ErrorKind::AlreadyExists =>
            {
                return Err(deposed());
            }
            written => written?,
        };
        // The number may be free only because another job has used it and compacted it away.
        if reader::list(&*self.storage)?
            .iter()
            .any(|&other| other != name && other.number() >= name.number())
        {
            return Err(deposed());
        }
        let Loaded { last, tail, .. } = &mut self.loaded;
        (*last, *tail, self.is_broken) = (name.number(), (tail.0 + 1, tail.1 + size), false);
        match record {
            Record::Input(_) => self.inputs.0.push(name.number()),
            Record::Seal(seal) => {
                self.is_sealed = true;
                seal.logged.iter().for_each(|_| self.inputs.1 = self.inputs.0.len());
            }
            Record::Commit { .. } => self.is_sealed = false,
            _ => {}
        }
        Ok(())
    }

    /// Call it after a commit, to start a compaction if one is due.
    /// If the last is still running by then, the job waits for
    /// it, which bounds the directory.
    pub(crate) fn compact(&mut self, in_background: bool) -> Outcome {
        let (files, bytes) = self.loaded.tail;
        let is_due =
            |snapshot_size: usize| files >= MAX_FILES || bytes > snapshot_size.max(MIN_BYTES);
        if is_due(self.loaded.snapshot_size)
            || self.compaction.as_ref().is_some_and(JoinHandle::is_finished)
        {
            self.await_compaction()?;
        }
        if is_due(self.loaded.snapshot_size) {
            let (storage, last) = (self.storage.clone(), self.loaded.last);
            let (mut committed, taken) = std::mem::take(&mut self.inputs);
            committed.truncate(taken);
            let thread = std::thread::Builder::new()
                .name("microbeat-compactor".into())
                .spawn(move || compact(&*storage, last, &committed));
            self.compaction = Some(thread.map_err(io_error(&*self.storage, "compact", ""))?);
            self.loaded.tail = (0, 0);
        }
        if in_background { Ok(()) } else { self.await_compaction() }
    }

    pub(crate) fn close(mut self, previous: Time) -> Outcome {
        if !self.is_sealed && !self.is_broken {
            self.append(&Record::Stop { previous })?;
        }
        self.await_compaction()
    }

    fn await_compaction(&mut self) -> Outcome {
        if let Some(thread) = self.compaction.take() {
            let panicked = |_| {
                io_error(&*self.storage, "compact", "")(io::Error::other("the storage panicked"))
            };
            self.loaded.snapshot_size = thread.join().map_err(panicked)??;
        }
        Ok(())
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        // The lock must outlive the last change. A failed compaction loses nothing.
        let _ = self.await_compaction();
    }
}

fn write(storage: &dyn Storage, name: Name, body: &impl serde::Serialize) -> Outcome<usize> {
    let text = name.to_string();
    let file = file::encode(name, body).map_err(io::Error::other);
    file.and_then(|file| storage.create(&text, &file).map(|()| file.len()))
        .map_err(io_error(storage, "write", &text))
}

/// Folds all records up to `last` into a snapshot, and only then removes them.
fn compact(storage: &dyn Storage, last: u64, committed: &[u64]) -> Outcome<usize> {
    let snapshot = Name::Snapshot(last);
    let size = write(storage, snapshot, &reader::load(storage, last, committed)?.image)?;
    for name in
        reader::list(storage)?.into_iter().filter(|&name| name.number() <= last && name != snapshot)
    {
        let name = name.to_string();
        storage.delete(&name).map_err(io_error(storage, "remove", &name))?;
    }
    Ok(size)
}
