//! How a worker reads a split.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use microbeat_dstream::{BoxError, Data, Emitter, SplitReader};
use microbeat_formats::{BlockInfo, Framing, Parser};

use crate::cursor::Missed;
use crate::file_id::FileId;
use crate::fingerprint::Fingerprint;
use crate::io::{failed_to, is_unreadable};
use crate::pattern::Pattern;
use crate::replay::Replay;
use crate::split::{Checksum, FILE_SPLIT_BYTES, FileSplit};

pub(crate) struct FileReader<T> {
    pattern: Pattern,
    parser: Parser<T>,
    /// The bytes of the current split.
    bytes: Vec<u8>,
    counter: RecordCounter,
    replay: Replay,
}

impl<T: Data> SplitReader<FileSplit, T> for FileReader<T> {
    fn read(&mut self, split: &mut FileSplit, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        if split.checksum == Checksum::Wanted {
            split.root = Some(self.pattern.root.clone().into());
        }
        let path = self.path_of(split);
        let start = split.content.range.start;
        match split.checksum {
            Checksum::Is(checksum) => self.load_again(split, checksum, &path)?,
            _ => self.load(split, &path).map_err(failed_to("read", &path))?,
        }
        if split.checksum == Checksum::Wanted {
            split.checksum = Checksum::Is(crc32fast::hash(&self.bytes));
        }

        match start {
            0 => out.locate(format_args!("{}", path.display())),
            _ => out.locate(format_args!("those that begin at byte {start} of {}", path.display())),
        }
        let file = split.file.take();
        let framing = self.parser.framing_of(&split.content.info);
        let mut locate = |index: u64| {
            let records_before = match (&split.content.inflated, &file) {
                (Some(inflated), _) => Some(inflated.records_before),
                (None, Some(file)) => self.counter.count(split.id, file, framing, start).ok(),
                (None, None) if start == 0 => Some(0),
                (None, None) => None,
            };
            let position = match records_before {
                Some(before) => framing.position(before + index + 1),
                None => format!("{} from byte {start}", framing.position(index + 1)),
            };
            format!("{position} of {}", path.display())
        };
        self.parser.parse_named(&path.display(), &split.content.info, &self.bytes, &mut locate, out)
    }
}

impl<T: Data> FileReader<T> {
    pub(crate) fn new(pattern: Pattern, parser: Parser<T>) -> Self {
        let counter = RecordCounter::default();
        Self { pattern, parser, bytes: Vec::new(), counter, replay: Replay::default() }
    }

    fn path_of(&self, split: &FileSplit) -> PathBuf {
        match &split.root {
            Some(root) => Path::new(root).join(&split.name),
            None => self.pattern.root.join(&split.name),
        }
    }

    /// Fills `self.bytes`. If the file has changed or gone since the cut, the split becomes empty, and
    /// the planner cuts its range again.
    fn load(&mut self, split: &mut FileSplit, path: &Path) -> io::Result<()> {
        self.replay.end();
        let witness = split.witness.take().unwrap_or_default();
        if self.load_carried(split) {
            return Ok(());
        }
        if let Some(inflated) = &mut split.content.inflated {
            self.bytes = std::mem::take(&mut inflated.bytes);
            return Ok(());
        }
        let is_loaded = match self.load_range(split, witness, path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                false
            }
            Err(error) if is_unreadable(&error) => false,
            loaded => loaded?,
        };
        if !is_loaded {
            let range = std::mem::take(&mut split.content.range);
            split.missed =
                Some(Missed { range, info: std::mem::take(&mut split.content.info), witness });
            self.bytes.clear();
        }
        Ok(())
    }

    /// Says whether the split needs no file.
    fn load_carried(&mut self, split: &FileSplit) -> bool {
        match &split.content.kept {
            Some(kept) => kept[..].clone_into(&mut self.bytes),
            None if split.content.range.is_empty() => self.bytes.clear(),
            None => return false,
        }
        true
    }

    /// Says whether the file is still the one that `witness` stands for.
    fn load_range(
        &mut self,
        split: &mut FileSplit,
        witness: Fingerprint,
        path: &Path,
    ) -> io::Result<bool> {
        let file = match &split.file {
            Some(file) => file,
            None => split.file.insert(Arc::new(File::open(path)?)),
        };
        self.bytes.resize(split.content.len() as usize, 0);
        self.bytes.shrink_to(4 * FILE_SPLIT_BYTES);
        file.read_exact_at(&mut self.bytes, split.content.range.start)?;
        witness.matches(file)
    }

    fn load_again(
        &mut self,
        split: &mut FileSplit,
        checksum: u32,
        path: &Path,
    ) -> Result<(), BoxError> {
        // The cursor in the checkpoint knows of that already.
        split.missed = None;
        if self.load_carried(split) {
            return Ok(());
        }
        let framing = self.parser.framing();
        let Some(found) = self.replay.find(split, checksum, path, &self.pattern, framing)? else {
            let is_gone = !path.exists();
            let message = format!(
                "{} {}, and no rotation of it has the bytes that an uncommitted batch must read again. \
                 Put it back as it was, or give up this source's position with `discard_state`, which \
                 reads all files anew",
                path.display(),
                if is_gone { "is gone" } else { "has changed" }
            );
            if is_gone {
                return Err(message.into());
            }
            // What was written between a copy and a truncation is nowhere, so there must be a way on.
            split.content.info = BlockInfo::defective(framing, message);
            self.bytes.clear();
            return Ok(());
        };
        self.bytes = found.bytes;
        split.file = found.file;
        Ok(())
    }
}

/// A counter that has its place in this many files forgets them all.
const MAX_COUNTED_FILES: usize = 4096;

/// Finds the numbers of bad records. It goes on from its last count in each file, so a file is
/// counted only once even if it takes turns with others.
#[derive(Default)]
struct RecordCounter {
    counts: HashMap<FileId, Count>,
}

#[derive(Default)]
struct Count {
    offset: u64,
    records: u64,
}

impl RecordCounter {
    /// How many records of the file end at or before `offset`.
    fn count(&mut self, id: FileId, file: &File, framing: Framing, offset: u64) -> io::Result<u64> {
        if self.counts.len() == MAX_COUNTED_FILES {
            self.counts.clear();
        }
        let count = self.counts.entry(id).or_default();
        if count.offset > offset {
            *count = Count::default();
        }
        let step = FILE_SPLIT_BYTES.next_multiple_of(framing.unit()) as u64;
        while count.offset < offset {
            let length = step.min(offset - count.offset);
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, count.offset)?;
            count.offset += length;
            count.records += framing.count(&bytes);
        }
        Ok(count.records)
    }
}
