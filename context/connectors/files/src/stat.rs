use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use microbeat_dstream::Time;

use crate::file_id::Inode;

/// The little that is needed of a file's metadata, since a listing may hold that of very many.
#[derive(Clone, Copy)]
pub(crate) struct Stat {
    pub(crate) inode: Inode,
    pub(crate) size: u64,
    pub(crate) modified: Time,
    /// When its inode last changed, as it does at a write, a rename or a `chmod`.
    pub(crate) inode_changed: Time,
}

impl Stat {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let time = |seconds: i64, nanos: i64| {
            Time::from_micros(seconds.saturating_mul(1_000_000).saturating_add(nanos / 1000))
        };
        Self {
            inode: Inode::of(metadata),
            size: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            inode_changed: time(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// This goes by the system's clock, as the file system does, whatever clock the job has.
pub(crate) fn age(time: Time) -> Duration {
    Time::from(SystemTime::now()).since(time)
}
