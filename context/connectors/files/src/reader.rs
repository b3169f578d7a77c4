//! How a worker reads a split.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use microbeat_dstream::{BoxError, Data, Emitter, SplitReader};
use microbeat_formats::{BlockInfo, Framing, Parser};

use crate::file_id::FileId;
use crate::gzip_replay::GzipReplay;
use crate::io::failed_to;
use crate::pattern::Pattern;
use crate::split::{Checksum, FILE_SPLIT_BYTES, FileSplit};

pub(crate) struct FileReader<T> {
    pattern: Pattern,
    parser: Parser<T>,
    /// The bytes of the current split.
    bytes: Vec<u8>,
    counter: RecordCounter,
    gzip_replay: GzipReplay,
}

/// How the loading of a split's bytes ended.
enum Load {
    Done,
    FileChanged,
    FileGone,
}

impl<T: Data> SplitReader<FileSplit, T> for FileReader<T> {
    fn read(&mut self, split: &mut FileSplit, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        if split.checksum == Checksum::Wanted {
            split.root = Some(self.pattern.root.clone().into());
        }
        let path = self.path_of(split);
        let start = split.content.range.start;
        self.load_and_check(split, &path)?;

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
                (None, None) => None,
            };
            let position = match records_before {
                Some(before) => framing.position(before + index + 1),
                None => format!("{} from byte {start}", framing.position(index + 1)),
            };
            format!("{position} of {}", path.display())
        };
        self.parser.parse(&split.content.info, &self.bytes, &mut locate, out)
    }
}

impl<T> FileReader<T> {
    pub(crate) fn new(pattern: Pattern, parser: Parser<T>) -> Self {
        let counter = RecordCounter::default();
        Self { pattern, parser, bytes: Vec::new(), counter, gzip_replay: GzipReplay::default() }
    }

    fn path_of(&self, split: &FileSplit) -> PathBuf {
        match &split.root {
            Some(root) => Path::new(root).join(&split.name),
            None => self.pattern.root.join(&split.name),
        }
    }

    /// Fills `self.bytes`, and leaves in `split` what the planner and a replay must know.
    fn load_and_check(&mut self, split: &mut FileSplit, path: &Path) -> Result<(), BoxError> {
        let is_replay = matches!(split.checksum, Checksum::Is(_));
        if !is_replay {
            self.gzip_replay.end();
        }
        match self.load(split, path, is_replay).map_err(failed_to("read", path))? {
            Load::Done => split.cut_from = None,
            Load::FileGone if is_replay => return Err(cannot_replay(path, "is gone")),
            Load::FileChanged if is_replay => return Err(cannot_replay(path, "has changed")),
            Load::FileGone => {
                let rule = "Every process of a cluster must see the same files";
                return Err(format!("{} is gone. {rule}", path.display()).into());
            }
            // The split becomes empty. It keeps `cut_from`, so the planner starts the file anew.
            Load::FileChanged => {
                split.content.range = 0..0;
                split.content.info = BlockInfo::default();
                self.bytes.clear();
            }
        }
        match split.checksum {
            Checksum::Unwanted => {}
            Checksum::Wanted => split.checksum = Checksum::Is(crc32fast::hash(&self.bytes)),
            Checksum::Is(expected) if crc32fast::hash(&self.bytes) == expected => {}
            Checksum::Is(_) => return Err(cannot_replay(path, "has changed")),
        }
        Ok(())
    }

    fn load(&mut self, split: &mut FileSplit, path: &Path, is_replay: bool) -> io::Result<Load> {
        let range = split.content.range.clone();
        if range.is_empty() {
            self.bytes.clear();
            return Ok(Load::Done);
        }
        if !is_replay && let Some(inflated) = &mut split.content.inflated {
            self.bytes = std::mem::take(&mut inflated.bytes);
            return Ok(Load::Done);
        }

        if split.file.is_none() {
            split.file = self.find_file(split.id, path)?.map(Arc::new);
        }
        let Some(file) = &split.file else { return Ok(Load::FileGone) };
        let loaded = match split.content.inflated {
            Some(_) => self.gzip_replay.load(split.id, file, range, &mut self.bytes),
            None => self.load_plain(file, range),
        };
        match loaded {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(Load::FileChanged),
            Err(error) => return Err(error),
        }
        if let Some(version) = split.cut_from
            && !version.fingerprint.matches(file)?
        {
            return Ok(Load::FileChanged);
        }
        Ok(Load::Done)
    }

    /// Opens the file under the name that it had, or else wherever it was renamed to.
    fn find_file(&self, id: FileId, old_path: &Path) -> io::Result<Option<File>> {
        if let Some((file, _)) = id.open_at(old_path)? {
            return Ok(Some(file));
        }
        let mut new_name = None;
        self.pattern.list(
            |inode| inode == id.inode,
            |listed| {
                if FileId::of(&listed.metadata) == id {
                    new_name = Some(listed.name);
                }
            },
        )?;
        let Some(new_name) = new_name else { return Ok(None) };
        Ok(id.open_at(&self.pattern.root.join(new_name))?.map(|(file, _)| file))
    }

    fn load_plain(&mut self, file: &File, range: Range<u64>) -> io::Result<()> {
        let length = range.end - range.start;
        // A length from a damaged checkpoint must not decide how much is allocated.
        if length > 2 * FILE_SPLIT_BYTES as u64 && range.end > file.metadata()?.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.bytes.resize(length as usize, 0);
        self.bytes.shrink_to(4 * FILE_SPLIT_BYTES);
        file.read_exact_at(&mut self.bytes, range.start)
    }
}

fn cannot_replay(path: &Path, problem: &str) -> BoxError {
    let message = format!(
        "{} {problem}, but an uncommitted batch must read it again. Put it back as it was, or give \
         up this source's position and that input with `discard_state`",
        path.display()
    );
    message.into()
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
