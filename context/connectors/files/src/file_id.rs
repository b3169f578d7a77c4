//! What the source calls a file, and what the file system does.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use microbeat_dstream::Time;
use serde::{Deserialize, Serialize};

/// Stands for a file through all its renames, copies and rotations. It is made from the inode that
/// the file had first, and is the key of its cursor in a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileId {
    inode: u64,
    born: Option<Time>,
    /// Tells apart files that began with the same inode number.
    #[serde(default, skip_serializing_if = "is_zero")]
    generation: u32,
}

fn is_zero(generation: &u32) -> bool {
    *generation == 0
}

impl FileId {
    pub(crate) fn new(inode: Inode, generation: u32) -> Self {
        Self { inode: inode.number, born: inode.born, generation }
    }

    pub(crate) fn partition(self) -> u64 {
        self.inode.wrapping_add(u64::from(self.generation) << 40)
    }

    pub(crate) fn first_inode(self) -> Inode {
        Inode { number: self.inode, born: self.born, device: None }
    }
}

/// A hint that two paths lead to one file. Any part of it may change while the file stays the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Inode {
    pub(crate) number: u64,
    /// Tells apart files that have had the same number, where the file system knows it.
    pub(crate) born: Option<Time>,
    /// It is not stored, because it can change at a reboot and differs between machines.
    #[serde(skip)]
    device: Option<u64>,
}

impl Inode {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let born = metadata.created().ok().map(Time::from);
        Self { number: metadata.ino(), born, device: Some(metadata.dev()) }
    }

    /// As it comes back from a checkpoint.
    pub(crate) fn stored(self) -> Self {
        Self { device: None, ..self }
    }
}
