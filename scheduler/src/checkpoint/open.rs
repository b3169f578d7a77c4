//! A checkpoint that one run of a job has open.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::{Outline, OwnFiles, Settings, StateChanges, Storage};

use super::compaction::Compactor;
use super::file::{FileName, Flaw, Format};
use super::folder::{Folder, Outcome};
use super::image::Image;
use super::ownership::{self, Past};
use super::reader::{self, Loaded};
use super::record::{Program, Record};
use crate::error::CheckpointError;

/// A checkpoint that was locked and read, for one run of a job. Nothing is written before the run
/// has accepted all that it holds.
pub struct Checkpoint {
    storage: Arc<dyn Storage>,
    id: u64,
    /// What was read, until the run adopts it.
    image: Image,
    format: Format,
    /// Files that were being written at a crash.
    torn: Vec<FileName>,
    /// The run's program, once it has adopted the image.
    program: Program,
    discarded: Vec<String>,
    /// The number of the last record.
    last: u64,
    end: LogEnd,
    compactor: Compactor,
    /// It is dropped last, since it must outlive a running compaction.
    _lock: Box<dyn Send>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LogEnd {
    BetweenBatches,
    /// A batch is sealed and not committed.
    InBatch,
    /// A write failed.
    Unknown,
}

impl Checkpoint {
    /// Locks and reads `storage`, which may be empty. If another job has it, waits for up to `wait`.
    pub fn open(storage: Arc<dyn Storage>, wait: Duration) -> Outcome<Self> {
        let folder = Folder::from(&storage);
        let lock = folder.lock(wait)?;
        let Loaded { image, format, last, snapshot_bytes, tail, torn } = reader::load(folder)?;
        let mut compactor = Compactor::new(storage.clone(), snapshot_bytes, tail);
        if format == Format::V1 && last > 0 {
            compactor.make_due();
        }
        let stored_id = image.program.as_ref().and_then(|program| program.id);
        Ok(Self {
            id: stored_id.unwrap_or_else(Settings::random_seed),
            end: if image.sealed.is_some() { LogEnd::InBatch } else { LogEnd::BetweenBatches },
            storage,
            image,
            format,
            torn,
            program: Program::default(),
            discarded: Vec::new(),
            last,
            compactor,
            _lock: lock,
        })
    }

    /// Gives every file a name that begins with `prefix`, so that the checkpoint is empty.
    pub fn set_aside(storage: &dyn Storage, prefix: &str) -> Outcome {
        let folder = Folder(storage);
        let _lock = folder.lock(Duration::ZERO)?;
        let names = folder.list()?;
        for &name in &names {
            folder.copy_aside(name, prefix)?;
        }
        // The oldest goes first, so that what a crash leaves is still unreadable, not an earlier state.
        for name in names {
            folder.remove(name)?;
        }
        Ok(())
    }

    /// The batch interval that the checkpoint in `storage` was made with.
    ///
    /// # Errors
    /// [`CheckpointError::Missing`] if no job has run on it.
    pub fn stored_interval(storage: &dyn Storage, wait: Duration) -> Outcome<Duration> {
        let folder = Folder(storage);
        let missing = || CheckpointError::Missing { place: folder.place() };
        // This comes before the lock, which would make the directory.
        if folder.list()?.is_empty() {
            return Err(missing());
        }
        let _lock = folder.lock(wait)?;
        let program = reader::load(folder)?.image.program.ok_or_else(missing)?;
        Ok(program.interval)
    }

    /// Gives up the state of these names once the run has started.
    #[must_use]
    pub fn discarding(mut self, names: impl IntoIterator<Item = String>) -> Self {
        for name in names {
            if let Some(program) = &mut self.image.program
                && program.signatures.remove(&name).is_none()
            {
                log::warn!("the checkpoint has no state named {name:?} to discard");
            }
            self.image.retain(|other| *other != name);
            self.discarded.push(name);
        }
        self
    }

    /// The files that a checkpoint has in `storage`, if that is a local directory.
    pub fn own_files(storage: &dyn Storage) -> Option<OwnFiles> {
        Some(OwnFiles::files_in(storage.local_dir()?, |name| {
            let Some(name) = name.to_str() else { return false };
            // A file that was set aside has a prefix that ends in a dash.
            let original = name.rsplit('-').next().unwrap_or(name);
            let is_set_aside =
                name.starts_with("unreadable-") && FileName::parse(original).is_some();
            name == "lock" || is_set_aside || FileName::parse(name).is_some()
        }))
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// The batch that is sealed and not committed. Ask before `adopt`.
    pub(crate) fn pending_replay(&self) -> Option<Time> {
        self.image.sealed.as_ref().map(|sealed| sealed.time)
    }

    /// Checks that a program can take over all that is stored, and hands that over.
    pub(crate) fn adopt(&mut self, interval: Duration, outline: &Outline) -> Outcome<Option<Past>> {
        self.program = Program {
            id: Some(self.id),
            interval,
            zero: Time::EPOCH,
            signatures: outline.signatures.clone(),
        };
        self.check_torn_tail(outline.latest_output)?;
        self.check_not_behind(outline)?;
        let mut image = std::mem::take(&mut self.image);
        let Some(stored) = image.program.take() else { return Ok(None) };
        if stored.interval != interval {
            let place = self.folder().place();
            return Err(CheckpointError::Interval {
                place,
                stored: stored.interval,
                wanted: interval,
            });
        }
        ownership::hand_over(image, self.format, stored, &outline.signatures).map(Some)
    }

    /// A record that is cut short was never acknowledged, so no sink can hold its batch. If one
    /// does, the file was damaged later, and its input would be output twice.
    fn check_torn_tail(&self, latest_output: Option<Time>) -> Outcome {
        match self.torn.iter().find(|name| matches!(name, FileName::Log(2..))) {
            Some(&name) if latest_output > Some(self.image.last_batch()) => {
                Err(self.folder().flawed(name, Flaw::Torn))
            }
            _ => Ok(()),
        }
    }

    /// A batch is sealed before it is output. If a sink holds one that the log does not know, the
    /// log has lost its end, and that batch's input would be output twice.
    fn check_not_behind(&self, outline: &Outline) -> Outcome {
        match &outline.last_saved {
            Some(saved) if saved.time > self.image.last_batch() => Err(CheckpointError::Behind {
                place: self.folder().place(),
                known: self.image.last_batch(),
                saved: saved.time,
                marker: saved.marker.clone(),
            }),
            _ => Ok(()),
        }
    }

    /// The first write, which also shows that the storage can be written and deposes any other job.
    pub(crate) fn begin(
        &mut self,
        zero: Time,
        previous: Time,
        lead: Duration,
        changes: StateChanges,
    ) -> Outcome {
        for name in std::mem::take(&mut self.torn) {
            log::warn!(
                "dropping {}, which is incomplete and not needed",
                self.folder().locate(name)
            );
            self.folder().remove(name)?;
        }
        let program = Program { zero, ..self.program.clone() };
        let discarded = self.discarded.clone();
        self.append(&Record::Start { program, previous, lead, discarded, changes })
    }

    /// Makes `record` durable, unless another job has taken over.
    pub(crate) fn append(&mut self, record: &Record) -> Outcome {
        let end_before = std::mem::replace(&mut self.end, LogEnd::Unknown);
        if end_before == LogEnd::Unknown {
            return Err(self.folder().failed("write", io::Error::other("an earlier write failed")));
        }
        let bytes = self.write_next(record)?;
        self.last += 1;
        self.compactor.note_written(self.last, record, bytes);
        self.end = match record {
            Record::Seal(_) => LogEnd::InBatch,
            Record::Commit { .. } => LogEnd::BetweenBatches,
            _ => end_before,
        };
        Ok(())
    }

    fn write_next(&self, record: &Record) -> Outcome<usize> {
        let folder = self.folder();
        let name = FileName::Log(self.last + 1);
        let deposed = || CheckpointError::Deposed { file: folder.locate(name) };
        let bytes = folder.write(name, record).map_err(|error| match error {
            CheckpointError::Io { cause, .. } if cause.kind() == io::ErrorKind::AlreadyExists => {
                deposed()
            }
            error => error,
        })?;
        // The number may be free only because another job has used it and compacted it away.
        if folder.list()?.iter().any(|&other| other != name && other.number() >= name.number()) {
            return Err(deposed());
        }
        Ok(bytes)
    }

    /// Compacts the log if that is due. Call it after a commit.
    pub(crate) fn compact(&mut self, in_background: bool) -> Outcome {
        self.compactor.start_if_due(self.last)?;
        if in_background { Ok(()) } else { self.compactor.wait() }
    }

    /// Ends the run, whose last committed batch was at `previous`.
    pub(crate) fn close(mut self, previous: Time) -> Outcome {
        if self.end == LogEnd::BetweenBatches {
            self.append(&Record::Stop { previous })?;
        }
        self.compactor.wait()
    }

    fn folder(&self) -> Folder<'_> {
        Folder::from(&self.storage)
    }
}
