use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use microbeat_dstream::Time;
use serde::{Deserialize, Serialize};

use crate::io::none_if;

/// What a file is, whatever it is called. The device is left out, because its number can change at
/// a reboot and differs between machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileId {
    pub(crate) inode: u64,
    /// Tells apart files that have had the same inode, where the file system knows it.
    born: Option<Time>,
}

impl FileId {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), born: metadata.created().ok().map(Time::from) }
    }

    /// Opens `path`, or gives `None` if it does not lead to this file.
    pub(crate) fn open_at(self, path: &Path) -> io::Result<Option<(File, Metadata)>> {
        let Some(file) = none_if(ErrorKind::NotFound, File::open(path))? else { return Ok(None) };
        let metadata = file.metadata()?;
        if Self::of(&metadata) != self {
            return Ok(None);
        }
        Ok(Some((file, metadata)))
    }
}
