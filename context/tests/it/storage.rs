//! A checkpoint in memory, which can fail at any step.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use microbeat::prelude::*;
use microbeat::{CheckpointError, Error, Storage};
use parking_lot::Mutex;

/// The length of a checkpoint file's header.
pub(crate) const HEADER: usize = 36;

pub(crate) type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// This step and all later ones fail, and deletions that were not yet durable are undone.
    Crash,
    /// This step fails, as on a full disk.
    Error,
}

#[derive(Default)]
pub(crate) struct Simulated(Mutex<Disk>);

#[derive(Default)]
struct Disk {
    files: Files,
    unsynced_deletions: Vec<(String, Vec<u8>)>,
    steps: u64,
    /// The step that fails, counted from 1.
    fault: Option<(u64, Fault)>,
    is_dead: bool,
    /// Chooses how much of a failed write is left.
    seed: u64,
}

/// The files of a checkpoint in `tests/fixtures`.
pub(crate) fn fixture(name: &str) -> Files {
    crate::contents(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name))
}

pub(crate) fn format_version(file: &[u8]) -> u8 {
    file[8]
}

/// Each fault at the first step, then each at the second, and so on without end.
pub(crate) fn every_fault() -> impl Iterator<Item = (u64, Fault)> {
    (1..).flat_map(|step| [(step, Fault::Crash), (step, Fault::Error)])
}

/// Whether a job failed for a [`Fault`], and not for a failed assertion in one of its outputs.
pub(crate) fn is_injected(error: &Error) -> bool {
    match error.checkpoint_error() {
        Some(CheckpointError::Io { cause, .. }) => cause.kind() == io::ErrorKind::StorageFull,
        _ => false,
    }
}

impl Simulated {
    pub(crate) fn holding(files: Files) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Disk { files, ..Disk::default() })))
    }

    pub(crate) fn failing(files: Files, step: u64, fault: Fault) -> Arc<Self> {
        let seed = step + u64::from(fault == Fault::Error);
        let disk = Disk { files, fault: Some((step, fault)), seed, ..Disk::default() };
        Arc::new(Self(Mutex::new(disk)))
    }

    pub(crate) fn files(&self) -> Files {
        self.0.lock().files.clone()
    }

    pub(crate) fn has_failed(&self) -> bool {
        let disk = self.0.lock();
        disk.fault.is_some_and(|(step, _)| disk.steps >= step)
    }

    /// The second of the last seal that is whole, whether or not its write was acknowledged.
    ///
    /// Sources that go by the clock have given that batch its records, so a restarted clock must not
    /// begin before it.
    pub(crate) fn last_sealed_second(&self) -> Option<i64> {
        self.0.lock().files.values().filter_map(|file| sealed_second(file)).max()
    }
}

fn sealed_second(file: &[u8]) -> Option<i64> {
    #[derive(serde::Deserialize)]
    enum Record {
        Seal { time: Time },
    }
    let (header, body) = file.split_at_checked(HEADER)?;
    if header[20..28] != (body.len() as u64).to_le_bytes() {
        return None;
    }
    let Record::Seal { time } = microbeat_dstream::codec::decode(body).ok()?;
    Some(time.as_millis() / 1000)
}

impl Disk {
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        if self.fault == Some((self.steps, Fault::Crash)) {
            self.is_dead = true;
            self.files.extend(self.unsynced_deletions.drain(..).step_by(2));
        }
        if self.is_dead || self.fault == Some((self.steps, Fault::Error)) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// Leaves no file, the whole of it, or a beginning of it.
    fn leave_failed_write(&mut self, name: &str, content: &[u8]) {
        let length = match self.seed % 4 {
            0 => return,
            1 => content.len(),
            _ => self.seed as usize * 7919 % content.len(),
        };
        self.files.insert(name.to_owned(), content[..length].to_vec());
    }
}

impl Storage for Simulated {
    fn locate(&self, name: &str) -> String {
        format!("simulated/{name}")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut disk = self.0.lock();
        disk.step()?;
        Ok(disk.files.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut disk = self.0.lock();
        disk.step()?;
        disk.files.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn create(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut disk = self.0.lock();
        let was_dead = disk.is_dead;
        if let Err(error) = disk.step() {
            if !was_dead && !disk.files.contains_key(name) {
                disk.leave_failed_write(name, content);
            }
            return Err(error);
        }
        if disk.files.contains_key(name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        disk.files.insert(name.to_owned(), content.to_vec());
        disk.unsynced_deletions.clear();
        Ok(())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.step()?;
        let file = disk.files.remove_entry(name).ok_or(io::ErrorKind::NotFound)?;
        disk.unsynced_deletions.push(file);
        Ok(())
    }
}
