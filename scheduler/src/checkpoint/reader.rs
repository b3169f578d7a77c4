//! Folds the files of a checkpoint into an image, for recovery and for compaction alike.

use std::io;

use serde::de::DeserializeOwned;

use super::Storage;
use super::file::{self, Flaw, Name};
use super::image::Image;
use crate::CheckpointError;

#[derive(Default)]
pub(super) struct Loaded {
    pub(super) image: Image,
    /// The number of the last record in the image.
    pub(super) last: u64,
    /// The size of the snapshot that it began from, and the number and size of the records since.
    pub(super) snapshot_size: usize,
    pub(super) tail: (u64, usize),
    /// Files that were being written at a crash.
    pub(super) torn: Vec<Name>,
}

pub(super) fn io_error<'a>(
    storage: &'a dyn Storage,
    action: &'static str,
    name: &'a str,
) -> impl FnOnce(io::Error) -> CheckpointError + 'a {
    move |cause| CheckpointError::Io { action, place: storage.locate(name), cause }
}

pub(super) fn list(storage: &dyn Storage) -> Result<Vec<Name>, CheckpointError> {
    let names = storage.list().map_err(io_error(storage, "list", ""))?;
    let mut names: Vec<_> = names.iter().filter_map(|name| Name::parse(name)).collect();
    names.sort_by_key(|name| name.number());
    Ok(names)
}

pub(super) fn flawed(storage: &dyn Storage, name: Name, flaw: Flaw) -> CheckpointError {
    let file = storage.locate(&name.to_string());
    match flaw {
        Flaw::Torn => CheckpointError::Damaged { file, problem: "is cut short".into() },
        Flaw::Damaged(problem) => CheckpointError::Damaged { file, problem },
        Flaw::Version(version) => CheckpointError::Version { file, version },
    }
}

fn read<T: DeserializeOwned>(
    storage: &dyn Storage,
    name: Name,
) -> Result<(Result<T, Flaw>, usize), CheckpointError> {
    let text = name.to_string();
    let bytes = storage.read(&text).map_err(io_error(storage, "read", &text))?;
    Ok((file::decode(name, &bytes), bytes.len()))
}

/// Reads all that is numbered up to `limit`, but for the records in the sorted list `skipped`.
pub(super) fn load(
    storage: &dyn Storage,
    limit: u64,
    skipped: &[u64],
) -> Result<Loaded, CheckpointError> {
    let mut names = list(storage)?;
    names.retain(|name| name.number() <= limit);
    let (mut loaded, mut newest_flaw) = (Loaded::default(), None);
    for &name in names.iter().rev().filter(|name| matches!(name, Name::Snapshot(_))) {
        match read(storage, name)? {
            (Ok(image), size) => {
                (loaded.image, loaded.last, loaded.snapshot_size) = (image, name.number(), size);
                break;
            }
            (Err(flaw @ Flaw::Version(_)), _) => return Err(flawed(storage, name, flaw)),
            // The files that it was made from may still be there.
            (Err(flaw), _) => {
                loaded.torn.push(name);
                newest_flaw = newest_flaw.or(Some(flawed(storage, name, flaw)));
            }
        }
    }
    let end = names.last().map_or(0, |name| name.number());
    let logs: std::collections::BTreeSet<_> = names
        .iter()
        .filter(|name| matches!(name, Name::Log(_)))
        .map(|name| name.number())
        .collect();
    while loaded.last < end {
        let name = Name::Log(loaded.last + 1);
        if skipped.binary_search(&name.number()).is_ok() {
            loaded.last += 1;
            continue;
        } else if !logs.contains(&name.number()) {
            let problem = "is missing, and no snapshot covers it".into();
            return Err(
                newest_flaw.unwrap_or_else(|| flawed(storage, name, Flaw::Damaged(problem)))
            );
        }
        match read(storage, name)? {
            (Ok(record), size) => {
                loaded.image.apply(record);
                (loaded.last, loaded.tail) =
                    (name.number(), (loaded.tail.0 + 1, loaded.tail.1 + size));
            }
            // Only the very last write can have been under way at a crash.
            (Err(Flaw::Torn), _)
                if name.number() == end && end < limit && !names.contains(&Name::Snapshot(end)) =>
            {
                loaded.torn.push(name);
                break;
            }
            (Err(flaw), _) => return Err(flawed(storage, name, flaw)),
        }
    }
    let unusable = |problem| CheckpointError::Damaged {
        file: storage.locate(&Name::Log(loaded.last).to_string()),
        problem,
    };
    loaded.image.merge().map_err(|error| {
        unusable(format!("or one before it holds state that cannot be decoded: {error}"))
    })?;
    Ok(loaded)
}
