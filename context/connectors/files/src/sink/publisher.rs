//! The half of the sink that shows batches, each once.
//!
//! A consumer may take a batch away at once, so a replay cannot go by whether the batch is there. A
//! job with a checkpoint therefore publishes in three steps:
//!
//! 1. The whole, durable batch is renamed to a hidden *ready* name.
//! 2. An empty *marker* file is made, whose name has the batch time and the checkpoint's id.
//! 3. The ready directory is renamed to the batch's name.
//!
//! A batch was published if it has a marker and no ready directory. All three steps change one
//! directory, and a journaling file system keeps those in order, so one sync at the end serves all.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use microbeat_dstream::{Batch, DirStorage, SavedBatch, SinkContext, Time};

use super::layout::{BatchId, Entry, Layout};
use super::lock::PrefixLock;
use super::part::Part;
use super::removals::despite_removals;
use crate::io::none_if;

pub(super) struct Publisher {
    layout: Layout,
    context: SinkContext,
    lock: PrefixLock,
    /// The time of this checkpoint's marker, which is that of its last published batch.
    marked: Option<Time>,
    /// The latest marker of any other checkpoint.
    marked_by_others: Option<Time>,
}

impl Publisher {
    /// Locks the prefix. Call `take_over` next.
    pub(super) fn new(layout: Layout, context: SinkContext) -> io::Result<Self> {
        let lock = despite_removals(|| {
            PrefixLock::take(&layout, context.takeover_wait, &context.control)
        })?;
        Ok(Self { layout, context, lock, marked: None, marked_by_others: None })
    }

    /// Clears away what earlier runs left unfinished, and makes this run's staging directory. Returns
    /// the latest batch time that any job has used here.
    pub(super) fn take_over(&mut self, context: SinkContext) -> io::Result<Option<Time>> {
        // A cluster that rolls back still knows what it has published, even if the marker is gone.
        if context.checkpoint_id != self.context.checkpoint_id {
            self.marked = None;
        }
        self.context = context;
        self.keep_lock()?;
        let mut latest = None;
        let mut markers = Vec::new();
        for entry in fs::read_dir(&self.layout.dir)? {
            let entry = entry?;
            match self.layout.parse(&entry.file_name()) {
                Some(Entry::Batch(time)) => latest = latest.max(Some(time)),
                Some(Entry::Staging) => remove_dir(&entry.path())?,
                Some(Entry::Ready(id)) => self.withdraw(id)?,
                Some(Entry::Marker(id)) => markers.push(id),
                None => {}
            }
        }
        markers.sort_by_key(|id| id.time);
        for id in markers {
            // It may have been withdrawn since it was listed.
            if !self.layout.marker(id).try_exists()? {
                continue;
            }
            if Some(id.checkpoint) == self.context.checkpoint_id {
                self.advance_marker(id.time);
            } else {
                self.marked_by_others = Some(id.time);
            }
        }
        fs::create_dir_all(self.layout.staging_dir(self.context.run))?;
        Ok(latest.max(self.marked).max(self.marked_by_others))
    }

    pub(super) fn last_saved(&self) -> Option<SavedBatch> {
        let id = self.id_of(self.marked?)?;
        Some(SavedBatch { time: id.time, marker: self.layout.marker(id).display().to_string() })
    }

    /// Makes the lock and the marker again if the directory was emptied or removed.
    pub(super) fn keep_lock(&mut self) -> io::Result<()> {
        if self.lock.is_in_place()? {
            return Ok(());
        }
        despite_removals(|| {
            self.lock =
                PrefixLock::take(&self.layout, self.context.takeover_wait, &self.context.control)?;
            match self.marked {
                Some(time) => self.create_marker(time),
                None => Ok(()),
            }
        })
    }

    /// Shows the staged batch, unless it was shown before. It must have files of all these `names`,
    /// of which this process has the `local_parts` open.
    pub(super) fn publish(
        &mut self,
        batch: Batch,
        names: &[String],
        local_parts: &mut [Part],
    ) -> io::Result<()> {
        if self.was_published(batch)? {
            remove_dir(&self.layout.staged_batch_dir(self.context.run))?;
        } else {
            despite_removals(|| {
                self.keep_lock()?;
                self.complete_staged_batch(names, local_parts)?;
                self.reveal(batch.time)
            })?;
        }
        self.advance_marker(batch.time);
        self.sync()
    }

    fn was_published(&mut self, batch: Batch) -> io::Result<bool> {
        if self.marked == Some(batch.time) {
            return Ok(true);
        }
        if !self.layout.batch_dir(batch.time).try_exists()? {
            return Ok(false);
        }
        // Earlier releases made no markers, and a consumer may have removed this one.
        if batch.replayed && self.marked.is_none() && self.marked_by_others < Some(batch.time) {
            self.create_marker(batch.time)?;
            return Ok(true);
        }
        if self.marked.is_none() {
            // Without any marker, the replay would take the other job's batch for its own.
            self.create_marker(Time::EPOCH)?;
            self.advance_marker(Time::EPOCH);
            self.sync()?;
        }
        let cause = "it exists already, so another job must have used this prefix. Move it away, and start again";
        Err(io::Error::new(ErrorKind::AlreadyExists, cause))
    }

    fn complete_staged_batch(&self, names: &[String], local_parts: &mut [Part]) -> io::Result<()> {
        let staged = self.layout.staged_batch_dir(self.context.run);
        for part in local_parts {
            part.put_back()?;
        }
        File::create(staged.join("_SUCCESS"))?;
        if self.context.durable {
            DirStorage::sync_dir(&staged)?;
        }
        // Opening a file gets past what a network file system has cached of the directory.
        for name in names {
            if none_if(ErrorKind::NotFound, File::open(staged.join(name)))?.is_none() {
                let cause = format!(
                    "{name} was removed before it could be published. Leave the hidden files there alone"
                );
                return Err(io::Error::new(ErrorKind::NotFound, cause));
            }
        }
        Ok(())
    }

    fn reveal(&self, time: Time) -> io::Result<()> {
        let staged = self.layout.staged_batch_dir(self.context.run);
        let target = self.layout.batch_dir(time);
        let Some(id) = self.id_of(time) else { return fs::rename(staged, target) };
        let ready = self.layout.ready_dir(id);
        let steps = || {
            fs::rename(&staged, &ready)?;
            self.create_marker(time)?;
            fs::rename(&ready, &target)
        };
        let outcome = steps();
        if outcome.is_err() {
            self.withdraw(id)?;
        }
        outcome
    }

    /// Undoes a publication that did not reach its last step.
    fn withdraw(&self, id: BatchId) -> io::Result<()> {
        // The marker goes first, since alone it would say that the batch was published.
        none_if(ErrorKind::NotFound, fs::remove_file(self.layout.marker(id)))?;
        none_if(ErrorKind::NotFound, DirStorage::sync_dir(&self.layout.dir))?;
        remove_dir(&self.layout.ready_dir(id))
    }

    fn create_marker(&self, time: Time) -> io::Result<()> {
        if let Some(id) = self.id_of(time) {
            File::create(self.layout.marker(id))?;
        }
        Ok(())
    }

    /// Notes that the batch at `time` was published, and removes the marker of an earlier one.
    fn advance_marker(&mut self, time: Time) {
        let earlier = self.marked.filter(|&marked| marked < time);
        if let Some(id) = earlier.and_then(|marked| self.id_of(marked)) {
            // If this fails, the next start removes it.
            let _ = fs::remove_file(self.layout.marker(id));
        }
        self.marked = self.marked.max(Some(time));
    }

    /// A job with no checkpoint replays nothing, so its batches need no markers.
    fn id_of(&self, time: Time) -> Option<BatchId> {
        Some(BatchId { time, checkpoint: self.context.checkpoint_id? })
    }

    fn sync(&self) -> io::Result<()> {
        if self.context.durable {
            // A consumer may have taken the whole directory already.
            none_if(ErrorKind::NotFound, DirStorage::sync_dir(&self.layout.dir))?;
        }
        Ok(())
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        // If this fails, the next start removes the directory.
        let _ = remove_dir(&self.layout.staging_dir(self.context.run));
    }
}

fn remove_dir(dir: &Path) -> io::Result<()> {
    none_if(ErrorKind::NotFound, fs::remove_dir_all(dir))?;
    Ok(())
}
