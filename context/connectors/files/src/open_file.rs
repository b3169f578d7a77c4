//! Cuts what is new in one file into splits.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::{NoticeKind, SourceContext};
use microbeat_formats::Framing;

use crate::compressed::CompressedFile;
use crate::compression::Compression;
use crate::cursor::{Cursor, Missed};
use crate::file_id::FileId;
use crate::io::failed_to;
use crate::plain::PlainFile;
use crate::ranges::RangeReader;
use crate::split::{Content, FILE_SPLIT_BYTES, FileSplit, Portion};
use crate::stat::Stat;
use crate::stranger::open_inode;
use crate::tracked::TrackedFile;

/// Two changes this close together may leave the same modification time.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

pub(crate) struct OpenFile {
    pub(crate) id: FileId,
    path: PathBuf,
    file: Arc<File>,
    /// The size when the file was opened. What comes later waits for the file's next turn.
    size: u64,
    framing: Framing,
    compression: Option<Compression>,
    kind: FileKind,
}

enum FileKind {
    Plain(PlainFile),
    Compressed(Box<CompressedFile>),
}

pub(crate) enum Opening {
    Opened(OpenFile),
    /// Its path no longer leads to it.
    Moved,
    /// It no longer begins with what was read of it.
    Rewritten,
}

impl OpenFile {
    pub(crate) fn open(
        id: FileId,
        path: &Path,
        tracked: &mut TrackedFile,
        framing: Framing,
    ) -> io::Result<Opening> {
        let file = match &tracked.held {
            Some(held) => Some(held.clone()),
            None => open_inode(path, tracked.inode)?,
        };
        let Some(file) = file else { return Ok(Opening::Moved) };
        tracked.observe(&Stat::of(&file.metadata()?));
        if !tracked.cursor.fits(&file)? {
            return Ok(Opening::Rewritten);
        }
        tracked.look_again();
        tracked.is_examined = tracked.unchanged_for() > CLOCK_GRAIN;
        tracked.is_unreadable = false;

        let size = tracked.size;
        tracked.cursor.size = size;
        let offset = tracked.cursor.offset;
        let compression = Compression::of(&file, path, framing)?;
        let kind = match compression {
            Some(compression) => {
                let compressed =
                    CompressedFile::new(compression, file.clone(), size, framing, offset);
                FileKind::Compressed(Box::new(compressed))
            }
            None => FileKind::Plain(PlainFile::new(file.clone(), size, framing, offset)?),
        };
        Ok(Opening::Opened(Self {
            id,
            path: path.to_owned(),
            file,
            size,
            framing,
            compression,
            kind,
        }))
    }

    /// Moves the cursor past all that the file holds.
    pub(crate) fn skip_all(&self, cursor: &mut Cursor) -> io::Result<()> {
        if self.size == 0 {
            return Ok(());
        }
        match &self.kind {
            FileKind::Plain(plain) => plain.skip_all(cursor),
            FileKind::Compressed(compressed) => compressed.skip_all(cursor),
        }
    }

    /// A compressed file is inflated from its start whenever it is opened. If each turn at least
    /// doubles its `offset`, all that repeated work stays in proportion to its size.
    pub(crate) fn has_repaid_opening(&self, offset: u64) -> bool {
        match &self.kind {
            FileKind::Plain(_) => true,
            FileKind::Compressed(compressed) => offset / 2 >= compressed.already_used(),
        }
    }

    /// Whether no more will be written, so that a last line counts without its newline.
    fn is_final(
        &self,
        tracked: &mut TrackedFile,
        settle_after: Option<Duration>,
        context: &SourceContext,
    ) -> io::Result<bool> {
        // With a checkpoint, the next drain can take a line whole that this one would tear.
        let may_go_on = settle_after.is_some() || tracked.ends_like_a_full_buffer();
        let is_torn = context.is_durable() && tracked.is_listed() && may_go_on;
        if context.is_draining() && !is_torn {
            return Ok(true);
        }
        if !tracked.has_settled(settle_after) {
            return Ok(false);
        }
        // The last look may be long ago, since reading up to the size that it saw can take long.
        tracked.observe(&Stat::of(&self.file.metadata()?));
        Ok(tracked.size == self.size && tracked.has_settled(settle_after))
    }

    /// Gives `None` once the file's turn is over.
    pub(crate) fn next_split(
        &mut self,
        tracked: &mut TrackedFile,
        settle_after: Option<Duration>,
        portion: Portion,
        context: &SourceContext,
    ) -> io::Result<Option<FileSplit>> {
        let cut = if tracked.cursor.missed.is_empty() {
            self.cut_next(tracked, settle_after, portion, context)
        } else {
            self.cut_missed(&mut tracked.cursor, context)
        };
        match cut {
            // The file has shrunk since it was opened, which its next turn finds out.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                tracked.look_again();
                Ok(None)
            }
            cut => cut.map_err(failed_to("read", &self.path)),
        }
    }

    fn cut_next(
        &mut self,
        tracked: &mut TrackedFile,
        settle_after: Option<Duration>,
        portion: Portion,
        context: &SourceContext,
    ) -> io::Result<Option<FileSplit>> {
        if tracked.cursor.is_closed() {
            return Ok(None);
        }
        let is_final = self.is_final(tracked, settle_after, context)?;
        let before = tracked.cursor.clone();
        let content = match &mut self.kind {
            FileKind::Plain(plain) => plain.cut(tracked, is_final, portion)?,
            FileKind::Compressed(compressed) => {
                compressed.cut(tracked, is_final, portion.max_records)?
            }
        };
        let Some(mut content) = content else {
            tracked.is_used_up = !tracked.has_tail && tracked.size == self.size;
            if tracked.has_tail && context.is_draining() {
                let message = format!(
                    "{} ends in the middle of a line, which is left for the next run",
                    self.path.display()
                );
                context.notify(NoticeKind::InputSkipped, message);
                tracked.is_examined = true;
            }
            return Ok(None);
        };

        // A file with no name cannot be found again, and the end of a log may be in no rotation of it.
        let is_near_end = self.size.saturating_sub(content.range.start) <= FILE_SPLIT_BYTES as u64;
        let is_end_of_log = tracked.is_live_log() && is_near_end && context.is_durable();
        if self.compression.is_none() && (is_end_of_log || !tracked.is_listed()) {
            content.keep(RangeReader::default().read(&self.file, None, content.range.clone())?);
        } else if !tracked.is_listed() {
            content.keep_inflated();
        }
        // This is checked last, so that the cursor never takes up new content in its middle.
        let is_whole = content.kept.as_ref().is_none_or(|kept| kept.len() as u64 == content.len());
        if !is_whole || !before.fingerprint().matches(&self.file)? {
            tracked.cursor = before;
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(Some(FileSplit::new(
            self.id,
            &tracked.cursor,
            content,
            Some(self.file.clone()),
            context,
        )))
    }

    /// A worker has not found these bytes, so they travel in the split.
    fn cut_missed(
        &self,
        cursor: &mut Cursor,
        context: &SourceContext,
    ) -> io::Result<Option<FileSplit>> {
        let Missed { range, info, witness } = cursor.missed[0].clone();
        let mut bytes = RangeReader::default().read(&self.file, self.compression, range.clone())?;
        if !witness.matches(&self.file)? {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        cursor.missed.remove(0);
        let length = range.end - range.start;
        if (bytes.len() as u64) < length {
            bytes.truncate(info.framing(self.framing).last_end(&bytes, None).unwrap_or(0));
            let message = format!(
                "{} lacks {} bytes that were written between its copy and the truncation",
                self.path.display(),
                length - bytes.len() as u64
            );
            context.notify(NoticeKind::FileTruncated, message);
        }
        let mut content = Content::plain(range.start..range.start + bytes.len() as u64, info);
        content.keep(bytes);
        Ok(Some(FileSplit::new(self.id, cursor, content, None, context)))
    }
}
