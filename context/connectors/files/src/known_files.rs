//! All files that have a cursor, those that are gone included.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use microbeat_dstream::codec::CodecError;
use microbeat_dstream::{Changes, Time};

use crate::cursor::Cursor;
use crate::file_id::{FileId, Inode};
use crate::stat::Stat;
use crate::tracked::TrackedFile;

/// A file that is gone is remembered for this long, in case it comes back.
const MEMORY: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Beyond so many such files, the oldest are forgotten. Those that went together stay together.
const MAX_GONE: usize = 100_000;

#[derive(Default)]
pub(crate) struct KnownFiles {
    /// By partition. They are boxed, since a table has much room to spare.
    files: HashMap<u64, Box<Known>>,
    /// The files that an inode may still lead to.
    by_inode: HashMap<Inode, FileId>,
    /// The files that may have changed since the last save, each with its saved cursor if it has one.
    /// It is absent without a checkpoint.
    unsaved: Option<HashMap<FileId, Option<Box<Cursor>>>>,
}

struct Known {
    id: FileId,
    tracked: TrackedFile,
}

impl KnownFiles {
    pub(crate) fn new(saved: Vec<(FileId, Cursor)>) -> Self {
        let mut known = Self { unsaved: Some(HashMap::default()), ..Self::default() };
        for (id, cursor) in saved {
            let inode = cursor.moved_to.unwrap_or(id.first_inode());
            if cursor.gone_since.is_none() {
                known.by_inode.insert(inode, id);
            }
            let mut tracked = TrackedFile::new(cursor, inode);
            tracked.end_scan();
            known.files.insert(id.partition(), Box::new(Known { id, tracked }));
        }
        known
    }

    pub(crate) fn never_save(&mut self) {
        self.unsaved = None;
    }

    pub(crate) fn len(&self) -> usize {
        self.files.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (FileId, &TrackedFile)> {
        self.files.values().map(|known| (known.id, &known.tracked))
    }

    pub(crate) fn end_scan(&mut self) {
        for known in self.files.values_mut() {
            known.tracked.end_scan();
        }
    }

    pub(crate) fn get(&self, id: FileId) -> Option<&TrackedFile> {
        let known = self.files.get(&id.partition())?;
        (known.id == id).then_some(&known.tracked)
    }

    pub(crate) fn of_partition(&self, partition: u64) -> Option<&TrackedFile> {
        self.files.get(&partition).map(|known| &known.tracked)
    }

    pub(crate) fn at_inode(&self, inode: Inode) -> Option<FileId> {
        self.by_inode.get(&inode).or_else(|| self.by_inode.get(&inode.stored())).copied()
    }

    /// For what this run alone needs to know of a file.
    pub(crate) fn get_mut(&mut self, id: FileId) -> &mut TrackedFile {
        &mut self.files.get_mut(&id.partition()).expect("the file is known").tracked
    }

    /// For a change to the file's cursor.
    pub(crate) fn edit(&mut self, id: FileId) -> &mut TrackedFile {
        let tracked = &mut self.files.get_mut(&id.partition()).expect("the file is known").tracked;
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.entry(id).or_insert_with(|| Some(Box::new(tracked.cursor.clone())));
        }
        tracked
    }

    pub(crate) fn add(&mut self, mut cursor: Cursor, stat: &Stat) -> FileId {
        cursor.first_modified = Some(stat.modified);
        let inode = stat.inode;
        let mut ids = (0..).map(|generation| FileId::new(inode, generation));
        let id = ids.find(|id| !self.files.contains_key(&id.partition())).expect("one is free");
        let mut tracked = TrackedFile::new(cursor, inode);
        tracked.observe(stat);
        self.files.insert(id.partition(), Box::new(Known { id, tracked }));
        self.by_inode.insert(inode, id);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.entry(id).or_insert(None);
        }
        id
    }

    /// Notes that the file is now at `name`, and has this `inode` there.
    pub(crate) fn relocate(&mut self, id: FileId, name: OsString, inode: Inode) {
        self.unlink_inode(id);
        self.by_inode.insert(inode, id);
        let tracked = self.edit(id);
        if tracked.inode != inode {
            tracked.held = None;
        }
        tracked.inode = inode;
        tracked.detached_at = None;
        tracked.cursor.name = name;
        tracked.cursor.moved_to = (inode.stored() != id.first_inode()).then_some(inode.stored());
        tracked.cursor.gone_since = None;
        tracked.look_again();
    }

    /// Notes the device of a file from the checkpoint.
    pub(crate) fn complete_inode(&mut self, id: FileId, inode: Inode) {
        self.unlink_inode(id);
        self.by_inode.insert(inode, id);
        self.get_mut(id).inode = inode;
    }

    /// Keeps only the cursor, unless nothing was read and there is nothing to continue.
    pub(crate) fn mark_gone(&mut self, id: FileId, now: Time) {
        self.unlink_inode(id);
        let tracked = self.edit(id);
        tracked.cursor.gone_since = Some(now);
        tracked.held = None;
        tracked.detached_at = None;
        if tracked.cursor.covered == 0 {
            self.forget(id);
        }
    }

    pub(crate) fn forget(&mut self, id: FileId) {
        self.unlink_inode(id);
        self.edit(id);
        self.files.remove(&id.partition());
    }

    pub(crate) fn forget_long_gone(&mut self) {
        let mut gone: Vec<(Time, FileId)> = Vec::new();
        for (id, tracked) in self.iter() {
            gone.extend(tracked.cursor.gone_since.map(|since| (since, id)));
        }
        let mut keep_from = Time::from(SystemTime::now()) - MEMORY;
        if let Some(excess) = gone.len().checked_sub(MAX_GONE) {
            let (_, (oldest_kept, _), _) =
                gone.select_nth_unstable_by_key(excess, |(since, _)| *since);
            keep_from = keep_from.max(*oldest_kept);
        }
        for (since, id) in gone {
            if since < keep_from {
                self.forget(id);
            }
        }
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) -> Result<(), CodecError> {
        let unsaved = self.unsaved.as_mut().map(std::mem::take);
        for (id, saved) in unsaved.unwrap_or_default() {
            let current = self.get(id).map(|tracked| &tracked.cursor);
            if current == saved.as_deref() {
                continue;
            }
            match current {
                Some(cursor) => changes.put(&id, cursor)?,
                None => changes.remove(&id)?,
            }
        }
        Ok(())
    }

    fn unlink_inode(&mut self, id: FileId) {
        let inode = self.get_mut(id).inode;
        // A new file may have taken over the inode.
        if self.by_inode.get(&inode) == Some(&id) {
            self.by_inode.remove(&inode);
        }
    }
}

impl std::ops::Index<FileId> for KnownFiles {
    type Output = TrackedFile;

    fn index(&self, id: FileId) -> &TrackedFile {
        self.get(id).expect("the file is known")
    }
}
