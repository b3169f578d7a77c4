//! A range of a file, and how a worker reads it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use microbeat_dstream::{BoxError, Data, Emitter, SplitReader};
use microbeat_formats::{BlockInfo, Framing, Parser};
use serde::{Deserialize, Serialize};

use crate::cursor::{Tracked, Witness};
use crate::io::{failed, unless};
use crate::listing::{FileId, Pattern};

/// Twice a receiver's, because to cut a split and check it takes eight system calls.
pub(crate) const SPLIT_BYTES: usize = 2 * microbeat_formats::SPLIT_BYTES;

/// Whole records in one file.
#[derive(Serialize, Deserialize)]
pub struct FileSplit {
    id: FileId,
    name: OsString,
    /// What `name` was under when it was read, since a replay may have another path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    root: Option<OsString>,
    content: Content,
    checksum: Checksum,
    /// The file as it was when this was cut. The reader takes it, unless the file has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cut_from: Option<Version>,
    /// Within a process, this keeps hold of a file that is renamed or removed meanwhile.
    #[serde(skip)]
    file: Option<Arc<File>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Version {
    witness: Witness,
    rewrites: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) range: Range<u64>,
    pub(crate) about: BlockInfo,
    /// For a gzip file: how many records come before, and the bytes until they have been read.
    pub(crate) inflated: Option<Inflated>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Inflated(pub(crate) u64, #[serde(with = "serde_bytes")] pub(crate) Vec<u8>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Checksum {
    Unwanted,
    Wanted,
    /// The split was read before, so this is a replay.
    Is(u32),
}

impl FileSplit {
    pub(crate) fn new(
        id: FileId,
        Tracked { cursor, rewrites, .. }: &Tracked,
        file: Arc<File>,
        content: Content,
        durable: bool,
    ) -> Self {
        Self {
            id,
            name: cursor.name.clone(),
            cut_from: Some(Version { witness: cursor.witness(), rewrites: *rewrites }),
            root: None,
            content,
            checksum: if durable { Checksum::Wanted } else { Checksum::Unwanted },
            file: Some(file),
        }
    }

    /// If the reader found the file changed: which it is, and its number of rewrites at the cut.
    pub(crate) fn spoiled(&self) -> Option<(FileId, u32)> {
        self.cut_from.map(|version| (self.id, version.rewrites))
    }
}

pub(crate) struct FileReader<T> {
    pattern: Pattern,
    format: Parser<T>,
    bytes: Vec<u8>,
    /// The last file that records were counted in, an offset, and the count up to there.
    counted: (FileId, u64, u64),
    /// The gzip file that was replayed last, and how far.
    replayed: Option<(FileId, u64, Box<dyn Read>)>,
}

impl<T: Data> FileReader<T> {
    pub(crate) fn new(pattern: Pattern, format: Parser<T>) -> Self {
        Self { pattern, format, bytes: Vec::new(), counted: Default::default(), replayed: None }
    }

    /// Finds the file under the name that it had, or else wherever it was renamed to.
    fn open(&self, id: FileId, path: &Path) -> io::Result<Option<Arc<File>>> {
        let open = |path: &Path| {
            let file = unless(ErrorKind::NotFound, File::open(path))?;
            Ok(file
                .filter(|file| file.metadata().is_ok_and(|metadata| FileId::of(&metadata) == id))
                .map(Arc::new))
        };
        if let found @ (Ok(Some(_)) | Err(_)) = open(path) {
            return found;
        }
        let mut renamed = None;
        self.pattern.list(&|inode| inode == id.inode, &mut |found| {
            if FileId::of(&found.metadata) == id {
                renamed = Some(self.pattern.root.join(found.name));
            }
        })?;
        renamed.map_or(Ok(None), |path| open(&path))
    }

    fn load(&mut self, id: FileId, file: &Arc<File>, content: &Content) -> io::Result<()> {
        let Range { start, end } = content.range;
        if content.inflated.is_none() {
            // Checked first, so that a length from a checkpoint is never taken on trust.
            if end < start || end - start > 2 * SPLIT_BYTES as u64 && end > file.metadata()?.len() {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.bytes.resize((end - start) as usize, 0);
            self.bytes.shrink_to(4 * SPLIT_BYTES);
            return file.read_exact_at(&mut self.bytes, start);
        }
        let resumed =
            self.replayed.take().filter(|(other, offset, _)| *other == id && *offset <= start);
        let (_, offset, mut content) = resumed.unwrap_or_else(|| {
            (id, 0, Box::new(MultiGzDecoder::new(BufReader::new(file.clone()))))
        });
        io::copy(&mut content.by_ref().take(start - offset), &mut io::sink())?;
        self.bytes.clear();
        content.by_ref().take(end.saturating_sub(start)).read_to_end(&mut self.bytes)?;
        self.replayed = Some((id, end, content));
        Ok(())
    }
}

/// Counts the records before `offset`. Only a bad record needs that, so it is done only then.
fn count_before(
    counted: &mut (FileId, u64, u64),
    id: FileId,
    file: &File,
    framing: Framing,
    offset: u64,
) -> io::Result<u64> {
    if counted.0 != id || counted.1 > offset {
        *counted = (id, 0, 0);
    }
    while counted.1 < offset {
        let mut bytes = vec![
            0;
            (offset - counted.1).min(SPLIT_BYTES.next_multiple_of(framing.unit()) as u64)
                as usize
        ];
        file.read_exact_at(&mut bytes, counted.1)?;
        *counted = (id, counted.1 + bytes.len() as u64, counted.2 + framing.count(&bytes));
    }
    Ok(counted.2)
}

impl<T: Data> SplitReader<FileSplit, T> for FileReader<T> {
    fn read(&mut self, split: &mut FileSplit, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        let FileSplit { id, name, root, content, checksum, cut_from, file } = split;
        let version = cut_from.take();
        if *checksum == Checksum::Wanted {
            *root = Some(self.pattern.root.clone().into());
        }
        let root = root.as_ref().map_or(&*self.pattern.root, Path::new);
        let (path, mut file, start) = (root.join(name), file.take(), content.range.start);
        let is_replay = matches!(checksum, Checksum::Is(_));
        let unusable = |what: &str| match is_replay {
            true => format!(
                "{} {what}, but an uncommitted batch must read it again. Put it back as it was, or give up this source's position and that input with `discard_state`",
                path.display()
            ),
            false => format!(
                "{} {what}. Every process of a cluster must see the same files",
                path.display()
            ),
        };
        match &mut content.inflated {
            _ if content.range.is_empty() => self.bytes.clear(),
            Some(Inflated(_, bytes)) if !is_replay => self.bytes = std::mem::take(bytes),
            _ => {
                if file.is_none() {
                    file = self.open(*id, &path).map_err(failed("read", &path))?;
                }
                let file = file.as_ref().ok_or_else(|| unusable("is gone"))?;
                let mut load =
                    || match unless(ErrorKind::UnexpectedEof, self.load(*id, file, content))? {
                        Some(()) => version.map_or(Ok(true), |cut| cut.witness.holds_for(file)),
                        None => Ok(false),
                    };
                if !load().map_err(failed("read", &path))? {
                    if is_replay {
                        return Err(unusable("has changed").into());
                    }
                    // It was truncated or rewritten just now, so the planner must start it anew.
                    (content.range, content.about, *cut_from) =
                        (0..0, BlockInfo::default(), version);
                    self.bytes.clear();
                }
            }
        }
        if *checksum != Checksum::Unwanted {
            let found = Checksum::Is(crc32fast::hash(&self.bytes));
            if std::mem::replace(checksum, found) != found && is_replay {
                return Err(unusable("has changed").into());
            }
        }
        let framing = self.format.framing_of(&content.about);
        let mut locate = |index: u64| {
            let before = match (&content.inflated, &file) {
                (Some(Inflated(before, _)), _) => Some(*before),
                (None, file) => file.as_ref().and_then(|file| {
                    count_before(&mut self.counted, *id, file, framing, start).ok()
                }),
            };
            let position = framing.position(before.unwrap_or(0) + index + 1);
            let from = if before.is_some() { String::new() } else { format!(" from byte {start}") };
            format!("{position}{from} of {}", path.display())
        };
        match start {
            0 => out.locate(format_args!("{}", path.display())),
            _ => out.locate(format_args!("those that begin at byte {start} of {}", path.display())),
        }
        self.format.parse(&content.about, &self.bytes, &mut locate, out)
    }
}
