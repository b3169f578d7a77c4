//! One worker's file of a batch. It stays open until the batch is published, so that it can be
//! written again if someone empties the directory meanwhile.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::PathBuf;

use microbeat_dstream::DirStorage;

use super::removals::{despite_removals, is_at};
use crate::io::none_if;

/// Where a part belongs.
#[derive(Clone)]
pub(super) struct PartPlace {
    /// The directory of the prefix.
    pub(super) output_dir: PathBuf,
    pub(super) path: PathBuf,
    pub(super) durable: bool,
}

pub(super) struct Part {
    place: PartPlace,
    file: File,
}

impl PartPlace {
    fn create_file(&self) -> io::Result<File> {
        despite_removals(|| {
            DirStorage::create_dir(&self.output_dir)?;
            fs::create_dir_all(self.path.parent().unwrap_or(&self.output_dir))?;
            File::options().read(true).write(true).create(true).truncate(true).open(&self.path)
        })
    }
}

impl Part {
    pub(super) fn create(place: &PartPlace) -> io::Result<Self> {
        Ok(Self { file: place.create_file()?, place: place.clone() })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    /// Ends the writing. The part is then in its place, and durable if it must be.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.sync()?;
        self.put_back()
    }

    /// Writes the part again if it is no longer in its place.
    pub(super) fn put_back(&mut self) -> io::Result<()> {
        if is_at(&self.file, &self.place.path)? {
            return Ok(());
        }
        none_if(ErrorKind::NotFound, fs::remove_file(&self.place.path))?;
        let mut copy = self.place.create_file()?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy)?;
        self.file = copy;
        self.sync()
    }

    fn sync(&self) -> io::Result<()> {
        if self.place.durable { self.file.sync_all() } else { Ok(()) }
    }
}
