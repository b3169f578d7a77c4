//! One worker's file of a batch. It stays open until the batch is published, so that it can be
//! written again if someone empties the directory meanwhile.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use microbeat_dstream::DirStorage;

use crate::io::none_if;

/// A step is tried so many times if what it has just made is removed under it.
const MAX_ATTEMPTS: usize = 16;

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

/// Whether `path` still leads to `file`.
pub(super) fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let Some(there) = none_if(ErrorKind::NotFound, fs::metadata(path))? else { return Ok(false) };
    let open = file.metadata()?;
    Ok(there.dev() == open.dev() && there.ino() == open.ino())
}

/// Runs `step` again while it fails because a file or a directory has vanished.
pub(super) fn despite_removals<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        if let Some(value) = none_if(ErrorKind::NotFound, step())? {
            return Ok(value);
        }
    }
    step()
}
