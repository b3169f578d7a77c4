//! Folds the files of a checkpoint into an image, for recovery and for compaction alike.

use microbeat_dstream::codec::{self, CodecError};

use super::file::{self, FileName, Flaw, Format};
use super::folder::{Folder, Outcome};
use super::format_1;
use super::image::Image;
use crate::error::CheckpointError;

pub(super) struct Loaded {
    pub(super) image: Image,
    /// The format of the last file that was read.
    pub(super) format: Format,
    /// The number of the last record in the image.
    pub(super) last: u64,
    /// The size of the snapshot that it began from.
    pub(super) snapshot_bytes: usize,
    pub(super) tail: Tail,
    /// Files that were being written at a crash.
    pub(super) torn: Vec<FileName>,
}

/// The records since the last snapshot.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail {
    pub(super) files: u64,
    pub(super) bytes: usize,
}

impl Tail {
    pub(super) fn add(&mut self, bytes: usize) {
        self.files += 1;
        self.bytes += bytes;
    }
}

/// Reads all that there is.
pub(super) fn load(folder: Folder<'_>) -> Outcome<Loaded> {
    load_through(folder, u64::MAX, &[])
}

/// Reads all that is numbered up to `limit`, but for the records in the sorted list `skipped`.
pub(super) fn load_through(folder: Folder<'_>, limit: u64, skipped: &[u64]) -> Outcome<Loaded> {
    let mut names = folder.list()?;
    names.retain(|name| name.number() <= limit);
    let mut loaded = Loaded {
        image: Image::default(),
        format: Format::V1,
        last: 0,
        snapshot_bytes: 0,
        tail: Tail::default(),
        torn: Vec::new(),
    };
    let snapshot_error = loaded.start_from_snapshot(folder, &names)?;
    let has = |name: FileName| {
        let first = names.partition_point(|other| other.number() < name.number());
        names[first..].iter().take(2).any(|&other| other == name)
    };
    let end = names.last().map_or(0, |name| name.number());
    for number in loaded.last + 1..=end {
        let name = FileName::Log(number);
        if skipped.binary_search(&number).is_err() {
            if !has(name) {
                let missing = Flaw::Damaged("is missing, and no snapshot covers it".into());
                return Err(snapshot_error.unwrap_or_else(|| folder.flawed(name, missing)));
            }
            // Only the very last write can have been under way at a crash.
            let may_be_torn = number == end && end < limit && !has(FileName::Snapshot(end));
            match loaded.apply(name, &folder.read(name)?) {
                Ok(()) => {}
                Err(Flaw::Torn) if may_be_torn => {
                    loaded.torn.push(name);
                    break;
                }
                Err(flaw) => return Err(folder.flawed(name, flaw)),
            }
        }
        loaded.last = number;
    }
    let merged = match loaded.format {
        Format::V1 => format_1::upgrade(&mut loaded.image),
        Format::V2 => loaded.image.merge(),
    };
    merged.map_err(|error| folder.flawed(FileName::Log(loaded.last), undecodable_state(error)))?;
    Ok(loaded)
}

impl Loaded {
    /// Takes the newest snapshot that is whole. Returns what is wrong with a newer one, which only
    /// matters if the files that it was made from are gone.
    fn start_from_snapshot(
        &mut self,
        folder: Folder<'_>,
        names: &[FileName],
    ) -> Outcome<Option<CheckpointError>> {
        let mut newest_error = None;
        for &name in names.iter().rev().filter(|name| matches!(name, FileName::Snapshot(_))) {
            match self.take_snapshot(name, &folder.read(name)?) {
                Ok(()) => break,
                Err(flaw @ Flaw::Version(_)) => return Err(folder.flawed(name, flaw)),
                Err(flaw) => {
                    self.torn.push(name);
                    newest_error.get_or_insert(folder.flawed(name, flaw));
                }
            }
        }
        Ok(newest_error)
    }

    fn take_snapshot(&mut self, name: FileName, file: &[u8]) -> Result<(), Flaw> {
        let (format, body) = file::unframe(name, file)?;
        self.image = match format {
            Format::V1 => format_1::decode_snapshot(body)?,
            Format::V2 => codec::decode(body)?,
        };
        self.format = format;
        self.last = name.number();
        self.snapshot_bytes = file.len();
        Ok(())
    }

    fn apply(&mut self, name: FileName, file: &[u8]) -> Result<(), Flaw> {
        let (format, body) = file::unframe(name, file)?;
        let record = match (self.format, format) {
            (Format::V1, Format::V1) => format_1::decode_record(body)?,
            (Format::V1, Format::V2) => {
                let record = codec::decode(body)?;
                format_1::upgrade(&mut self.image).map_err(undecodable_state)?;
                record
            }
            (Format::V2, Format::V2) => codec::decode(body)?,
            (Format::V2, Format::V1) => {
                return Err(Flaw::Damaged("has an older format than the file before it".into()));
            }
        };
        self.format = format;
        self.image.apply(record);
        self.tail.add(file.len());
        Ok(())
    }
}

fn undecodable_state(error: CodecError) -> Flaw {
    Flaw::Damaged(format!("or one before it holds state that cannot be decoded: {error}"))
}
