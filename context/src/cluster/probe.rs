//! Shows that all processes share a checkpoint: process 0 writes a file, and the rest look for it.

use std::io;

use microbeat_scheduler::{Checkpoint, Storage};

const PREFIX: &str = "shared-probe-";

/// Only the holder of the lock may write in a checkpoint, and an open [`Checkpoint`] is the proof.
pub(super) fn write(storage: &dyn Storage, _locked: &Checkpoint, seed: u64) -> io::Result<()> {
    storage.create(&file_name(seed), &[])
}

/// Also removes the probes that earlier crashes have left.
pub(super) fn remove_all(storage: &dyn Storage, _locked: &Checkpoint) -> io::Result<()> {
    for name in storage.list()? {
        if name.starts_with(PREFIX) {
            storage.delete(&name)?;
        }
    }
    Ok(())
}

pub(super) fn is_visible(storage: &dyn Storage, seed: u64) -> bool {
    storage.read(&file_name(seed)).is_ok()
}

fn file_name(seed: u64) -> String {
    format!("{PREFIX}{seed}")
}
