//! The checkpoint: a log of numbered files, folded into a snapshot from time to time.

mod file;
mod image;
mod reader;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use microbeat_clock::Time;
use microbeat_dstream::{NamedChanges, Resume, SealedInput, Storage, stored_names};

use crate::CheckpointError;
use file::{Flaw, Name};
use image::Program;
pub(crate) use image::{Record, Seal};
use reader::{Loaded, io_error};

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
        for name in names {
            let program = self.loaded.image.program.as_ref();
            if program.is_some_and(|program| !program.signatures.contains_key(&name)) {
                log::warn!("the checkpoint has no state named {name:?} to discard");
            }
            self.discarded.extend(stored_names(&name));
        }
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
