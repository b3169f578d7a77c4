//! Cuts what is new in one file into splits.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::{NoticeKind, SourceContext};
use microbeat_formats::Framing;

use crate::cursor::Cursor;
use crate::file_id::FileId;
use crate::gzip::GzipFile;
use crate::io::failed_to;
use crate::plain::PlainFile;
use crate::split::{Checksum, FileSplit, FileVersion, Portion};
use crate::tracked::{SettleTimes, TrackedFile};

/// Two changes this close together may leave the same modification time.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

pub(crate) struct OpenFile {
    pub(crate) id: FileId,
    path: PathBuf,
    file: Arc<File>,
    /// The size when the file was opened. What comes later waits for the file's next turn.
    size: u64,
    kind: FileKind,
}

enum FileKind {
    Plain(PlainFile),
    Gzip(Box<GzipFile>),
}

impl OpenFile {
    /// Gives `None` if `path` no longer leads to the file.
    pub(crate) fn open(
        id: FileId,
        path: &Path,
        tracked: &mut TrackedFile,
        framing: Framing,
        context: &SourceContext,
    ) -> io::Result<Option<Self>> {
        let Some((file, metadata)) = id.open_at(path)? else { return Ok(None) };
        tracked.observe(&metadata);
        tracked.is_examined = tracked.unchanged_for() > CLOCK_GRAIN;
        tracked.has_tail = false;
        tracked.is_used_up = false;
        if !tracked.cursor.fingerprint().matches(&file)? {
            let message = format!(
                "{} was truncated or rewritten, and is read from its start",
                path.display()
            );
            context.notify(NoticeKind::FileTruncated, message);
            tracked.rewrites += 1;
            tracked.cursor.rewind();
        }

        let file = Arc::new(file);
        let size = tracked.size;
        let kind = if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz")) {
            let gzip = GzipFile::new(file.clone(), size, framing, tracked.cursor.offset);
            FileKind::Gzip(Box::new(gzip))
        } else {
            FileKind::Plain(PlainFile::new(file.clone(), size, framing)?)
        };
        Ok(Some(Self { id, path: path.to_owned(), file, size, kind }))
    }

    /// Moves the cursor past all that the file holds.
    pub(crate) fn skip_all(&self, cursor: &mut Cursor) -> io::Result<()> {
        if self.size == 0 {
            return Ok(());
        }
        match &self.kind {
            FileKind::Plain(plain) => plain.skip_all(cursor),
            FileKind::Gzip(gzip) => gzip.skip_all(cursor),
        }
    }

    /// A gzip file is inflated from its start whenever it is opened. If each turn at least doubles
    /// its `offset`, all that repeated work stays in proportion to its size.
    pub(crate) fn has_repaid_opening(&self, offset: u64) -> bool {
        match &self.kind {
            FileKind::Plain(_) => true,
            FileKind::Gzip(gzip) => offset / 2 >= gzip.already_used(),
        }
    }

    pub(crate) fn has_settled(
        &self,
        tracked: &mut TrackedFile,
        times: SettleTimes,
    ) -> io::Result<bool> {
        if !tracked.has_settled(times) {
            return Ok(false);
        }
        // The last look may be long ago, since reading up to the size that it saw can take long.
        tracked.observe(&self.file.metadata().map_err(failed_to("examine", &self.path))?);
        Ok(tracked.size == self.size && tracked.has_settled(times))
    }

    /// Gives `None` once the file's turn is over. `is_final` says that no more will be written, so
    /// that a last line counts without its newline.
    pub(crate) fn next_split(
        &mut self,
        tracked: &mut TrackedFile,
        is_final: bool,
        portion: Portion,
        context: &SourceContext,
    ) -> io::Result<Option<FileSplit>> {
        let cut = match &mut self.kind {
            FileKind::Plain(plain) => plain.cut(tracked, is_final, portion, &self.path, context),
            FileKind::Gzip(gzip) => gzip.cut(tracked, is_final, portion.max_records),
        };
        let content = match cut {
            Ok(Some(content)) => content,
            Ok(None) => {
                tracked.is_used_up = !tracked.has_tail && tracked.size == self.size;
                return Ok(None);
            }
            // The file has shrunk since it was opened, and the next look starts it anew.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            Err(error) => return Err(failed_to("read", &self.path)(error)),
        };
        let version =
            FileVersion { fingerprint: tracked.cursor.fingerprint(), rewrites: tracked.rewrites };
        Ok(Some(FileSplit {
            id: self.id,
            name: tracked.cursor.name.clone(),
            root: None,
            content,
            checksum: if context.is_durable() { Checksum::Wanted } else { Checksum::Unwanted },
            cut_from: Some(version),
            file: Some(self.file.clone()),
        }))
    }
}
