//! Cuts an uncompressed file into ranges. Only their ends are read here, and workers read the rest.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use microbeat_dstream::{NoticeKind, SourceContext};
use microbeat_formats::{BlockInfo, EXCERPT_BYTES, Framing};

use crate::cursor::{Cursor, CursorState};
use crate::split::{Content, FILE_SPLIT_BYTES, Portion};
use crate::tracked::TrackedFile;

/// Most lines end within this many bytes of any offset.
const PEEK_BYTES: u64 = 1024;

pub(crate) struct PlainFile {
    file: Arc<File>,
    size: u64,
    framing: Framing,
    bom_length: u64,
}

impl PlainFile {
    pub(crate) fn new(file: Arc<File>, size: u64, framing: Framing) -> io::Result<Self> {
        let mut head = [0; 3];
        let length = file.read_at(&mut head, 0)?;
        let (framing, bom_length) = framing.for_bom(&head[..length]).unwrap_or((framing, 0));
        Ok(Self { file, size, framing, bom_length: bom_length as u64 })
    }

    pub(crate) fn skip_all(&self, cursor: &mut Cursor) -> io::Result<()> {
        if let Framing::Fixed(_) = self.framing {
            return self.advance(cursor, self.whole_units(self.size), CursorState::BetweenRecords);
        }
        let last_unit = self.size.saturating_sub(self.unit());
        let has_no_tail =
            self.size == self.bom_length || self.last_end(last_unit, self.size, None)?.is_some();
        let state = if has_no_tail { CursorState::BetweenRecords } else { CursorState::Skipping };
        self.advance(cursor, self.size, state)
    }

    /// The next range, which is empty if the cursor has only passed over bytes.
    pub(crate) fn cut(
        &self,
        tracked: &mut TrackedFile,
        is_final: bool,
        portion: Portion,
        path: &Path,
        context: &SourceContext,
    ) -> io::Result<Option<Content>> {
        let before = tracked.cursor.clone();
        let start = before.offset.max(self.bom_length);
        if start >= self.size {
            return Ok(None);
        }
        let content = match before.state {
            CursorState::Skipping => self.skip_line(&mut tracked.cursor, start)?,
            CursorState::AfterUnendedLine => {
                Some(self.skip_late_newline(&mut tracked.cursor, start, path, context)?)
            }
            _ => self.cut_records(tracked, start, is_final, portion)?,
        };
        // This is checked after the cut, so that the cursor never takes up new content in its middle.
        if !before.fingerprint().matches(&self.file)? {
            tracked.cursor = before;
            return Ok(None);
        }
        Ok(content)
    }

    fn cut_records(
        &self,
        tracked: &mut TrackedFile,
        start: u64,
        is_final: bool,
        portion: Portion,
    ) -> io::Result<Option<Content>> {
        let too_far = start.saturating_add(self.framing.limit() as u64);
        let mut searched = self.limit(start, portion.max_bytes);
        let mut end = self.last_end(start, searched, portion.max_records)?;
        // A record that is longer than a split gets a split of its own.
        while end.is_none() && searched < self.size && searched <= too_far {
            let next = self.split_limit(searched);
            end = self.last_end(searched, next, Some(1))?;
            searched = next;
        }

        if let Some(end) = end {
            self.advance(&mut tracked.cursor, end, CursorState::BetweenRecords)?;
            return Ok(Some(self.content(start, end)));
        }
        if searched > too_far {
            let skipped_to = start + self.whole_units(searched - start);
            self.advance(&mut tracked.cursor, skipped_to, CursorState::Skipping)?;
            let excerpt = start..searched.min(start + EXCERPT_BYTES as u64);
            let info = BlockInfo::defective(self.framing, self.framing.too_long());
            return Ok(Some(Content::plain(excerpt, info)));
        }
        if is_final {
            let state = match self.framing {
                Framing::Lines { .. } => CursorState::AfterUnendedLine,
                Framing::Fixed(_) => CursorState::BetweenRecords,
            };
            self.advance(&mut tracked.cursor, self.size, state)?;
            return Ok(Some(self.content(start, self.size)));
        }
        tracked.has_tail = tracked.size == self.size;
        Ok(None)
    }

    /// Passes over the rest of a line, but no more than a split's worth at a time.
    fn skip_line(&self, cursor: &mut Cursor, start: u64) -> io::Result<Option<Content>> {
        let limit = self.split_limit(start);
        match self.last_end(start, limit, Some(1))? {
            Some(end) => self.advance(cursor, end, CursorState::BetweenRecords)?,
            None => {
                let end = start + self.whole_units(limit - start);
                self.advance(cursor, end, CursorState::Skipping)?;
            }
        }
        if cursor.offset == start {
            return Ok(None);
        }
        Ok(Some(self.content(cursor.offset, cursor.offset)))
    }

    /// Passes over the newline of a line that was taken without it, which would make an empty line.
    fn skip_late_newline(
        &self,
        cursor: &mut Cursor,
        start: u64,
        path: &Path,
        context: &SourceContext,
    ) -> io::Result<Content> {
        let next = self.read(start, self.size.min(start + 2 * self.unit()))?;
        let newline_length = match self.framing.ends(&next).next() {
            Some(end) if next[..end].iter().all(|byte| b"\r\n\0".contains(byte)) => end as u64,
            _ => {
                let message = format!(
                    "{} goes on after a line that was taken as complete, so the rest is a line of \
                     its own",
                    path.display()
                );
                context.notify(NoticeKind::InputSkipped, message);
                0
            }
        };
        self.advance(cursor, start + newline_length, CursorState::BetweenRecords)?;
        Ok(self.content(start, start))
    }

    /// The end of the last whole record in `from..to`, or of record `max_records` if that is sooner.
    fn last_end(&self, from: u64, to: u64, max_records: Option<u64>) -> io::Result<Option<u64>> {
        let search = |from: u64| -> io::Result<Option<u64>> {
            let end = self.framing.last_end(&self.read(from, to)?, max_records);
            Ok(end.map(|end| from + end as u64))
        };
        let near_the_end = from + self.whole_units((to - from).saturating_sub(PEEK_BYTES));
        if max_records.is_none()
            && near_the_end > from
            && let Some(end) = search(near_the_end)?
        {
            return Ok(Some(end));
        }
        search(from)
    }

    fn read(&self, from: u64, to: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (to - from) as usize];
        self.file.read_exact_at(&mut bytes, from)?;
        Ok(bytes)
    }

    fn advance(&self, cursor: &mut Cursor, offset: u64, state: CursorState) -> io::Result<()> {
        cursor.cover(&self.file, offset)?;
        cursor.offset = offset;
        cursor.state = state;
        Ok(())
    }

    fn content(&self, start: u64, end: u64) -> Content {
        Content::plain(start..end, BlockInfo::new(self.framing))
    }

    /// How far a split of the usual size reaches from `start`.
    fn split_limit(&self, start: u64) -> u64 {
        self.limit(start, FILE_SPLIT_BYTES as u64)
    }

    fn limit(&self, start: u64, length: u64) -> u64 {
        self.size.min(start + length.next_multiple_of(self.unit()))
    }

    fn whole_units(&self, length: u64) -> u64 {
        length - length % self.unit()
    }

    fn unit(&self) -> u64 {
        self.framing.unit() as u64
    }
}
