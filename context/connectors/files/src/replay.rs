//! Finds the bytes of a split again after a crash, wherever rotations and moves have taken them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use microbeat_formats::Framing;

use crate::compression::Compression;
use crate::file_id::FileId;
use crate::io::{failed_to, is_unreadable, none_if};
use crate::listing::{self, OldDirs};
use crate::olddir::{self, file_name, folder_of};
use crate::pattern::Pattern;
use crate::ranges::RangeReader;
use crate::scan::is_among;
use crate::split::FileSplit;

#[derive(Default)]
pub(crate) struct Replay {
    ranges: RangeReader,
    /// Where the last split of each file that has moved was found.
    moved: HashMap<FileId, PathBuf>,
}

pub(crate) struct Found {
    pub(crate) bytes: Vec<u8>,
    /// Absent if it is compressed.
    pub(crate) file: Option<Arc<File>>,
}

impl Replay {
    /// The split's range of a file in which it has the `checksum`. `path` is where it was read.
    pub(crate) fn find(
        &mut self,
        split: &FileSplit,
        checksum: u32,
        path: &Path,
        pattern: &Pattern,
        framing: Framing,
    ) -> io::Result<Option<Found>> {
        let mut likely = Vec::from_iter(self.moved.get(&split.id).cloned());
        likely.extend([path.to_owned(), pattern.root.join(&split.name)]);
        for path in likely {
            if let Some(found) = self.read_at(&path, split, checksum, framing)? {
                return Ok(Some(found));
            }
        }
        // One listing can miss a file that is being rotated.
        for _ in 0..2 {
            for path in relatives(split, pattern)? {
                if let Some(found) = self.read_at(&path, split, checksum, framing)? {
                    self.moved.insert(split.id, path);
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    pub(crate) fn end(&mut self) {
        self.ranges.forget_places();
        self.moved.clear();
    }

    fn read_at(
        &mut self,
        path: &Path,
        split: &FileSplit,
        checksum: u32,
        framing: Framing,
    ) -> io::Result<Option<Found>> {
        let mut read = || -> io::Result<Found> {
            let file = Arc::new(File::open(path)?);
            let compression = Compression::of(&file, path, framing)?;
            let bytes = self.ranges.read(&file, compression, split.content.range.clone())?;
            Ok(Found { bytes, file: compression.is_none().then_some(file) })
        };
        match read() {
            Ok(found) => {
                let is_whole = found.bytes.len() as u64 == split.content.len();
                Ok((is_whole && crc32fast::hash(&found.bytes) == checksum).then_some(found))
            }
            Err(error) if error.kind() == ErrorKind::NotFound || is_unreadable(&error) => Ok(None),
            Err(error) => Err(failed_to("read", path)(error)),
        }
    }
}

/// The files that have the split's inode, or a rotated form of its name.
fn relatives(split: &FileSplit, pattern: &Pattern) -> io::Result<Vec<PathBuf>> {
    let inode = split.moved_to.unwrap_or(split.id.first_inode());
    let log = split.log.as_ref().unwrap_or(&split.name);
    let given = pattern.olddir.as_ref().map(|olddir| folder_of(log.as_ref()).join(olddir));
    let olddir = given.or(split.olddir.as_ref().map(PathBuf::from));
    let olddirs = OldDirs::from_iter(olddir.map(|olddir| (log.clone(), olddir)));
    let mut paths = Vec::new();
    let listed =
        listing::list(pattern, &olddirs, &|number| number == inode.number, &mut |listed| {
            let earlier = listed.earlier_names();
            let is_rotation =
                split.log.iter().chain([&split.name]).any(|name| is_among(name, &earlier));
            if is_rotation || listed.stat.inode.stored() == inode {
                paths.push(pattern.root.join(listed.name));
            }
        });
    none_if(ErrorKind::NotFound, listed)?;
    paths.sort();
    let names = HashSet::from_iter([file_name(log.as_ref())]);
    for listed in olddir::search(&pattern.root, folder_of(log.as_ref()), &names).rotations {
        paths.push(pattern.root.join(listed.name));
    }
    Ok(paths)
}
