//! Cuts what is new in one file into splits.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::{NoticeKind, SourceContext};
use microbeat_formats::{BlockInfo, EXCERPT_BYTES, Framing};

use crate::archive::Archive;
use crate::cursor::{Cursor, Place, Tracked, fingerprint};
use crate::io::{failed, unless};
use crate::listing::{FileId, Pattern};
use crate::split::{Content, FileSplit, SPLIT_BYTES};

/// Two changes this close together may leave the same modification time.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);
/// Most lines end within this many bytes of any offset.
const PEEK: u64 = 1024;

pub(crate) struct OpenFile {
    pub(crate) id: FileId,
    path: PathBuf,
    file: Arc<File>,
    /// As it was when opened. What comes later waits for its turn.
    size: u64,
    framing: Framing,
    mark: u64,
    archive: Option<Archive>,
}

pub(crate) enum Step {
    Split(Box<FileSplit>),
    Done,
}

impl OpenFile {
    /// `None` if the name no longer leads to that file.
    pub(crate) fn open(
        pattern: &Pattern,
        id: FileId,
        tracked: &mut Tracked,
        framing: Framing,
        context: &SourceContext,
    ) -> io::Result<Option<Self>> {
        let path = pattern.root.join(&tracked.cursor.name);
        let open = |tracked: &mut Tracked| {
            let Some(file) = unless(ErrorKind::NotFound, File::open(&path))? else {
                return Ok(None);
            };
            let metadata = file.metadata()?;
            if FileId::of(&metadata) != id {
                return Ok(None);
            }
            tracked.observe(&metadata);
            (tracked.is_examined, tracked.has_tail) =
                (tracked.unchanged_for() > CLOCK_GRAIN, false);
            let cursor = &mut tracked.cursor;
            if !cursor.witness().holds_for(&file)? {
                let message = format_args!(
                    "{} was truncated or rewritten, and is read from its start",
                    path.display()
                );
                context.notify(NoticeKind::FileTruncated, message);
                tracked.rewrites += 1;
                *cursor = Cursor {
                    name: std::mem::take(&mut cursor.name),
                    has_grown: cursor.has_grown,
                    ..Cursor::default()
                };
            }
            let mut head = [0; 3];
            let length = file.read_at(&mut head, 0)?;
            let (file, size, (marked, mark)) = (
                Arc::new(file),
                tracked.size,
                framing.for_bom(&head[..length]).unwrap_or((framing, 0)),
            );
            let is_archive =
                path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
            let archive =
                is_archive.then(|| Archive::new(file.clone(), size, framing, cursor.offset));
            Ok(Some(Self {
                id,
                path: path.clone(),
                file,
                size,
                framing: marked,
                mark: mark as u64,
                archive,
            }))
        };
        open(tracked).map_err(failed("read", &path))
    }

    pub(crate) fn skip_all(&mut self, tracked: &mut Tracked) -> io::Result<()> {
        let last_unit = self.size.saturating_sub(self.framing.unit() as u64);
        let (offset, at) = match self.framing {
            _ if self.size == 0 => return Ok(()),
            _ if self.archive.is_some() => (self.size, Place::Abandoned),
            Framing::Fixed(length) => {
                (self.size - self.size % length as u64, Place::BetweenRecords)
            }
            _ if self.size == self.mark || self.last_end(last_unit, self.size, None)?.is_some() => {
                (self.size, Place::BetweenRecords)
            }
            _ => (self.size, Place::Skipping),
        };
        self.advance(&mut tracked.cursor, offset, at)
    }

    /// Looks again before it says yes, since reading up to the size that was seen can take long.
    pub(crate) fn has_settled(
        &self,
        tracked: &mut Tracked,
        settle: [Duration; 2],
    ) -> io::Result<bool> {
        if tracked.has_settled(settle) {
            tracked.observe(&self.file.metadata().map_err(failed("examine", &self.path))?);
        }
        Ok(tracked.size == self.size && tracked.has_settled(settle))
    }

    /// `is_final` says that no more is coming, so that an unended last line counts.
    pub(crate) fn step(
        &mut self,
        tracked: &mut Tracked,
        is_final: bool,
        max_records: Option<u64>,
        context: &SourceContext,
    ) -> io::Result<Step> {
        let content = match &mut self.archive {
            Some(archive) => archive.inflate(tracked, is_final, max_records),
            None => {
                let before = tracked.cursor.clone();
                self.cut(tracked, is_final, max_records, context).and_then(|content| {
                    // Only now, so that the cursor never takes up new content in its middle.
                    if before.witness().holds_for(&self.file)? {
                        return Ok(content);
                    }
                    tracked.cursor = before;
                    Ok(None)
                })
            }
        };
        // A file that shrinks or is rewritten under us is started anew at the next look.
        Ok(unless(ErrorKind::UnexpectedEof, content)
            .map_err(failed("read", &self.path))?
            .flatten()
            .map_or(Step::Done, |content| {
                let (file, durable) = (self.file.clone(), context.is_durable());
                Step::Split(Box::new(FileSplit::new(self.id, tracked, file, content, durable)))
            }))
    }

    fn cut(
        &self,
        tracked: &mut Tracked,
        is_final: bool,
        max_records: Option<u64>,
        context: &SourceContext,
    ) -> io::Result<Option<Content>> {
        let (cursor, unit) = (&mut tracked.cursor, self.framing.unit() as u64);
        let start = cursor.offset.max(self.mark);
        if start >= self.size {
            return Ok(None);
        }
        let plain = |range, defect| {
            let about = match defect {
                Some(cause) => BlockInfo::defective(self.framing, cause),
                None => BlockInfo::new(self.framing),
            };
            Some(Content { range, about, inflated: None })
        };
        let reach = self.size.min(start + (SPLIT_BYTES as u64).next_multiple_of(unit));
        if cursor.at == Place::Skipping {
            let (end, at) = match self.last_end(start, reach, Some(1))? {
                Some(end) => (end, Place::BetweenRecords),
                None => (reach - (reach - start) % unit, Place::Skipping),
            };
            self.advance(cursor, end, at)?;
            return Ok(plain(end..end, None).filter(|_| end > start));
        }
        if cursor.at == Place::AfterUnendedLine {
            let mut next = vec![0; (self.size - start).min(2 * unit) as usize];
            self.file.read_exact_at(&mut next, start)?;
            let is_bare = |end: &usize| next[..*end].iter().all(|byte| b"\r\n\0".contains(byte));
            let newline = self.framing.ends(&next).next().filter(is_bare).unwrap_or(0) as u64;
            if newline == 0 {
                let message = format_args!(
                    "{} goes on after a line that was taken as complete, so the rest is a line of its own",
                    self.path.display()
                );
                context.notify(NoticeKind::InputSkipped, message);
            }
            self.advance(cursor, start + newline, Place::BetweenRecords)?;
            return Ok(plain(start..start, None));
        }
        let too_far = start.saturating_add(self.framing.limit() as u64);
        let (mut end, mut searched) = (self.last_end(start, reach, max_records)?, reach);
        while end.is_none() && searched < self.size && searched <= too_far {
            let next = self.size.min(searched + (reach - start));
            (end, searched) = (self.last_end(searched, next, Some(1))?, next);
        }
        match end {
            Some(end) => {
                self.advance(cursor, end, Place::BetweenRecords).map(|()| plain(start..end, None))
            }
            None if searched > too_far => {
                self.advance(cursor, searched - (searched - start) % unit, Place::Skipping)?;
                Ok(plain(
                    start..searched.min(start + EXCERPT_BYTES as u64),
                    Some(self.framing.too_long()),
                ))
            }
            None if is_final => {
                let at = if let Framing::Fixed(_) = self.framing {
                    Place::BetweenRecords
                } else {
                    Place::AfterUnendedLine
                };
                self.advance(cursor, self.size, at).map(|()| plain(start..self.size, None))
            }
            None => {
                tracked.has_tail = tracked.size == self.size;
                Ok(None)
            }
        }
    }

    /// The end of the last whole record in `from..to`, or of record `max_records` if that is sooner.
    fn last_end(&self, from: u64, to: u64, max_records: Option<u64>) -> io::Result<Option<u64>> {
        let search = |from: u64| {
            let mut bytes = vec![0; (to - from) as usize];
            self.file.read_exact_at(&mut bytes, from)?;
            Ok(self.framing.last_end(&bytes, max_records).map(|end| from + end as u64))
        };
        let unit = self.framing.unit() as u64;
        let near_the_end = from + (to - from).saturating_sub(PEEK) / unit * unit;
        match max_records {
            None if near_the_end > from => {
                search(near_the_end)?.map_or_else(|| search(from), |end| Ok(Some(end)))
            }
            _ => search(from),
        }
    }

    fn advance(&self, cursor: &mut Cursor, offset: u64, at: Place) -> io::Result<()> {
        let covered = if self.archive.is_some() { self.size } else { offset };
        cursor.print = fingerprint(&self.file, covered)?;
        (cursor.offset, cursor.covered, cursor.at) = (offset, covered, at);
        Ok(())
    }
}
