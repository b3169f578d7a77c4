//! Folds the log into a snapshot when it has grown, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use microbeat_dstream::Storage;

use super::file::FileName;
use super::folder::{Folder, Outcome};
use super::reader::{self, Tail};
use super::record::Record;

/// The log is compacted once it has this many files, or outweighs both this and its snapshot.
const MAX_FILES: u64 = 128;
const MIN_BYTES: usize = 16 << 20;

pub(super) struct Compactor {
    storage: Arc<dyn Storage>,
    snapshot_bytes: usize,
    tail: Tail,
    /// The numbers of the `Input` records that sealed batches have taken since the last compaction.
    /// They can be far larger than the state, so a compaction does not read them.
    taken_inputs: Vec<u64>,
    waiting_inputs: Vec<u64>,
    /// Returns the size of the new snapshot.
    running: Option<JoinHandle<Outcome<usize>>>,
}

impl Compactor {
    pub(super) fn new(storage: Arc<dyn Storage>, snapshot_bytes: usize, tail: Tail) -> Self {
        Self {
            storage,
            snapshot_bytes,
            tail,
            taken_inputs: Vec::new(),
            waiting_inputs: Vec::new(),
            running: None,
        }
    }

    /// Makes a compaction due, whatever the size of the log.
    pub(super) fn make_due(&mut self) {
        self.tail.files = MAX_FILES;
    }

    pub(super) fn note_written(&mut self, number: u64, record: &Record, bytes: usize) {
        self.tail.add(bytes);
        match record {
            Record::Input(_) => self.waiting_inputs.push(number),
            Record::Seal(seal) if seal.logged.is_some() => {
                self.taken_inputs.append(&mut self.waiting_inputs);
            }
            _ => {}
        }
    }

    /// Starts a compaction if one is due. The record numbered `last` must be a commit. If the one
    /// before is still running by then, this waits for it, which bounds the directory.
    pub(super) fn start_if_due(&mut self, last: u64) -> Outcome {
        if self.is_due() || self.running.as_ref().is_some_and(JoinHandle::is_finished) {
            self.wait()?;
        }
        if !self.is_due() {
            return Ok(());
        }
        let storage = self.storage.clone();
        let skipped = std::mem::take(&mut self.taken_inputs);
        self.waiting_inputs.clear();
        self.tail = Tail::default();
        let thread = thread::Builder::new()
            .name("microbeat-compactor".into())
            .spawn(move || compact(Folder::from(&storage), last, &skipped));
        self.running = Some(thread.map_err(|cause| self.failed(cause))?);
        Ok(())
    }

    pub(super) fn wait(&mut self) -> Outcome {
        let Some(thread) = self.running.take() else { return Ok(()) };
        match thread.join() {
            Ok(outcome) => self.snapshot_bytes = outcome?,
            Err(_) => return Err(self.failed(io::Error::other("the storage panicked"))),
        }
        Ok(())
    }

    fn is_due(&self) -> bool {
        self.tail.files >= MAX_FILES || self.tail.bytes > self.snapshot_bytes.max(MIN_BYTES)
    }

    fn failed(&self, cause: io::Error) -> crate::error::CheckpointError {
        Folder::from(&self.storage).failed("compact", cause)
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        // A compaction that fails loses nothing.
        let _ = self.wait();
    }
}

/// Folds all records up to `last` into a snapshot, and only then removes them.
fn compact(folder: Folder<'_>, last: u64, skipped: &[u64]) -> Outcome<usize> {
    let snapshot = FileName::Snapshot(last);
    let bytes = folder.write(snapshot, &reader::load_through(folder, last, skipped)?.image)?;
    for name in folder.list()? {
        if name.number() <= last && name != snapshot {
            folder.remove(name)?;
        }
    }
    Ok(bytes)
}
