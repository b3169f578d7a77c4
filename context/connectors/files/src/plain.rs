//! Cuts an uncompressed file into ranges. Only their ends are read here, and workers read the rest.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use microbeat_formats::{BlockInfo, EXCERPT_BYTES, Framing};

use crate::cursor::{Cursor, CursorState};
use crate::hole::hole_length;
use crate::split::{Content, FILE_SPLIT_BYTES, LINE_WENT_ON, Portion, only_ends_a_line};
use crate::tracked::TrackedFile;

/// Most lines end within this many bytes of any offset.
const PEEK_BYTES: u64 = 1024;

pub(crate) struct PlainFile {
    file: Arc<File>,
    size: u64,
    framing: Framing,
    /// After a byte-order mark or a hole.
    data_start: u64,
}

impl PlainFile {
    /// `offset` is how much of the file has been used.
    pub(crate) fn new(
        file: Arc<File>,
        size: u64,
        framing: Framing,
        offset: u64,
    ) -> io::Result<Self> {
        let mut head = [0; 3];
        let length = file.read_at(&mut head, 0)?;
        let (framing, bom_length) = framing.for_bom(&head[..length]).unwrap_or((framing, 0));
        let mut plain = Self { file, size, framing, data_start: bom_length as u64 };
        if offset == 0 && head[0] == 0 && matches!(framing, Framing::Lines { .. }) {
            plain.data_start = plain.whole_units(hole_length(&plain.file, size)?);
        }
        Ok(plain)
    }

    pub(crate) fn skip_all(&self, cursor: &mut Cursor) -> io::Result<()> {
        if let Framing::Fixed(_) = self.framing {
            return self.advance(cursor, self.whole_units(self.size), CursorState::BetweenRecords);
        }
        let last_unit = self.size.saturating_sub(self.unit());
        let has_no_tail =
            self.size == self.data_start || self.last_end(last_unit, self.size, None)?.is_some();
        let state = if has_no_tail { CursorState::BetweenRecords } else { CursorState::Skipping };
        self.advance(cursor, self.size, state)
    }

    /// The next range, which is empty if the cursor has only passed over bytes.
    pub(crate) fn cut(
        &self,
        tracked: &mut TrackedFile,
        is_final: bool,
        portion: Portion,
    ) -> io::Result<Option<Content>> {
        let start = tracked.cursor.offset.max(self.data_start);
        if start >= self.size {
            return Ok(None);
        }
        match tracked.cursor.state {
            CursorState::Skipping => self.skip_line(&mut tracked.cursor, start),
            CursorState::AfterUnendedLine => {
                self.finish_unended_line(&mut tracked.cursor, start).map(Some)
            }
            _ => self.cut_records(tracked, start, is_final, portion),
        }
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

    /// Passes over the newline of a line that was taken without it. Anything else is a bad record.
    fn finish_unended_line(&self, cursor: &mut Cursor, start: u64) -> io::Result<Content> {
        let next = self.read(start, self.limit(start, EXCERPT_BYTES as u64))?;
        let line_end = self.framing.ends(&next).next();
        let rest = &next[..line_end.unwrap_or(self.whole_units(next.len() as u64) as usize)];
        let end = start + rest.len() as u64;
        let is_blank = only_ends_a_line(rest);
        let state = match line_end {
            Some(_) => CursorState::BetweenRecords,
            None if is_blank && !rest.is_empty() => CursorState::AfterUnendedLine,
            None => CursorState::Skipping,
        };
        self.advance(cursor, end, state)?;
        if is_blank {
            return Ok(self.content(start, start));
        }
        Ok(Content::plain(start..end, BlockInfo::defective(self.framing, LINE_WENT_ON.to_owned())))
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
