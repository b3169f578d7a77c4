//! The checkpoint: a log of numbered files, folded into a snapshot from time to time.

mod file;
mod image;
mod reader;
mod storage;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use microbeat_clock::Time;
use microbeat_dstream::{NamedChanges, Resume, SealedInput};

use crate::CheckpointError;
use file::{Flaw, Name};
use image::Program;
pub(crate) use image::{Record, Seal};
use reader::{Loaded, io_error};
pub use storage::{DirStorage, Storage};

/// The log is compacted once it has this many files, or outweighs both this and its snapshot.
const MAX_FILES: u64 = 128;
const MIN_BYTES: usize = 16 << 20;
/// A killed process keeps its lock for as long as the system takes to free its memory.
const DYING_PROCESS: Duration = Duration::from_secs(2);

type Outcome<T = ()> = Result<T, CheckpointError>;

/// A checkpoint that was locked and read, for one run of a job. Nothing is written before the run
/// has accepted all that it holds.
pub struct Checkpoint {
    storage: Arc<dyn Storage>,
    loaded: Loaded,
    program: Program,
    discarded: Vec<String>,
    /// A batch is sealed and not committed.
    is_sealed: bool,
    /// The numbers of this run's `Input` records since the last compaction, and how many of them
    /// sealed batches have taken. They can be far larger than the state, so compaction skips those.
    inputs: (Vec<u64>, usize),
    /// A write failed, so what the log ends with is unknown.
    is_broken: bool,
    /// Returns the size of the new snapshot.
    compaction: Option<JoinHandle<Outcome<usize>>>,
    _lock: Box<dyn Send>,
}

/// What earlier runs left.
pub(crate) struct Past {
    pub(crate) resume: Resume,
    pub(crate) sealed: Option<(Time, SealedInput)>,
    pub(crate) lead: Duration,
}

impl Checkpoint {
    /// Locks and reads `storage`, which may be empty. If another job has it, waits for up to `wait`.
    pub fn open(storage: Arc<dyn Storage>, wait: Duration) -> Outcome<Self> {
        let lock = lock(&*storage, wait)?;
        Ok(Self {
            loaded: reader::load(&*storage, u64::MAX, &[])?,
            storage,
            program: Program::default(),
            discarded: Vec::new(),
            is_sealed: false,
            inputs: Default::default(),
            is_broken: false,
            compaction: None,
            _lock: lock,
        })
    }

    /// Gives every file a name that begins with `prefix`, so that the checkpoint is empty.
    pub fn set_aside(storage: &dyn Storage, prefix: &str) -> Outcome {
        let _lock = lock(storage, Duration::ZERO)?;
        let names: Vec<_> = reader::list(storage)?.iter().map(Name::to_string).collect();
        let copy = |name: &String| storage.create(&format!("{prefix}{name}"), &storage.read(name)?);
        names
            .iter()
            .try_for_each(|name| copy(name).map_err(io_error(storage, "set aside", name)))?;
        // Oldest first, so that what a crash leaves is still unreadable, not an earlier state.
        names
            .iter()
            .try_for_each(|name| storage.delete(name).map_err(io_error(storage, "remove", name)))
    }

    /// The batch interval that the checkpoint in `storage` was made with.
    ///
    /// # Errors
    /// [`CheckpointError::Missing`] if no job has run on it.
    pub fn stored_interval(storage: &dyn Storage, wait: Duration) -> Outcome<Duration> {
        let missing = || CheckpointError::Missing { place: storage.locate("") };
        // Before the lock, which would make the directory.
        reader::list(storage)?.first().ok_or_else(missing)?;
        let _lock = lock(storage, wait)?;
        reader::load(storage, u64::MAX, &[])?
            .image
            .program
            .map(|program| program.interval)
            .ok_or_else(missing)
    }

    /// Gives up the state of these names once the run has started.
    #[must_use]
    pub fn discarding(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.discarded
            .extend(names.into_iter().flat_map(|name| [format!("{name}/watermark"), name]));
        self
    }

    /// Checks that a program can take over all that is stored, and hands that over.
    pub(crate) fn adopt(
        &mut self,
        interval: Duration,
        signatures: BTreeMap<String, String>,
    ) -> Outcome<Option<Past>> {
        self.program = Program { interval, zero: Time::EPOCH, signatures };
        let image = &mut self.loaded.image;
        let Some(stored) = image.program.take() else { return Ok(None) };
        if stored.interval != interval {
            return Err(CheckpointError::Interval {
                place: self.storage.locate(""),
                stored: stored.interval,
                wanted: interval,
            });
        }
        image.retain(|name| !self.discarded.contains(name));
        let mut state = NamedChanges::new();
        for (name, stored) in
            stored.signatures.into_iter().filter(|(name, _)| !self.discarded.contains(name))
        {
            match self.program.signatures.get(&name).cloned() {
                Some(wanted) if wanted == stored => {
                    let merged = image.state.remove(&name).and_then(|mut history| history.pop());
                    state.insert(name, merged.unwrap_or_default());
                }
                _ if !image.holds(&name) => {}
                Some(wanted) => return Err(CheckpointError::Changed { name, stored, wanted }),
                None => return Err(CheckpointError::NoOwner { name, stored }),
            }
        }
        let resume = Resume {
            zero: stored.zero,
            previous: image.previous,
            state,
            logged: std::mem::take(&mut image.logged),
        };
        self.is_sealed = image.sealed.is_some();
        if let Some((time, _)) = image.sealed {
            image.previous = time;
        }
        Ok(Some(Past { resume, sealed: image.sealed.take(), lead: image.lead }))
    }

    /// A record that is cut short was never acknowledged, so no sink can hold its batch. If one
    /// does, the file was damaged later, and its input would be output twice.
    pub(crate) fn check_torn_tail(&self, in_sinks: Option<Time>) -> Outcome {
        match self.loaded.torn.iter().find(|name| matches!(name, Name::Log(2..))) {
            Some(&name) if in_sinks > Some(self.loaded.image.previous) => {
                Err(reader::flawed(&*self.storage, name, Flaw::Torn))
            }
            _ => Ok(()),
        }
    }

    /// The first write, which also shows that the storage can be written and deposes any other job.
    pub(crate) fn begin(
        &mut self,
        zero: Time,
        previous: Time,
        lead: Duration,
        changes: NamedChanges,
    ) -> Outcome {
        for name in std::mem::take(&mut self.loaded.torn).iter().map(Name::to_string) {
            log::warn!(
                "dropping {}, which is incomplete and not needed",
                self.storage.locate(&name)
            );
            self.storage.delete(&name).map_err(io_error(&*self.storage, "remove", &name))?;
        }
        let (program, discarded) =
            (Program { zero, ..self.program.clone() }, self.discarded.clone());
        self.append(&Record::Start { program, previous, lead, discarded, changes })
    }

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

fn lock(storage: &dyn Storage, wait: Duration) -> Outcome<Box<dyn Send>> {
    let began = Instant::now();
    loop {
        match storage.try_lock().map_err(io_error(storage, "lock the checkpoint", ""))? {
            Some(lock) => return Ok(lock),
            None if began.elapsed() >= wait.max(DYING_PROCESS) => {
                return Err(CheckpointError::InUse { place: storage.locate("") });
            }
            None => std::thread::sleep(Duration::from_millis(5)),
        }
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
