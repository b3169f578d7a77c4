//! A compressed file cannot be entered in the middle, so its content is cut here and travels in the
//! splits. A member's checksum comes last, so the file is first read through once to check it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use microbeat_formats::{Block, BlockInfo, Buffer, Cutter, Framing, SPLIT_BYTES};

use crate::compression::{Compression, Decoder};
use crate::cursor::{Cursor, CursorState};
use crate::hole::leading_zeros;
use crate::io::is_system_error;
use crate::split::{Content, LINE_WENT_ON, only_ends_a_line};
use crate::tracked::{Soundness, TrackedFile};

/// So much content is checked before other work gets a turn.
const CHECK_STEP_BYTES: u64 = 16 << 20;

pub(crate) struct CompressedFile {
    compression: Compression,
    file: Arc<File>,
    size: u64,
    framing: Framing,
    checker: Option<Decoder>,
    decoder: Decoder,
    buffer: Buffer,
    cutter: Cutter,
    /// How much of the content was used before the file was opened this time.
    already_used: u64,
    is_in_hole: bool,
    at_end: bool,
}

impl CompressedFile {
    pub(crate) fn new(
        compression: Compression,
        file: Arc<File>,
        size: u64,
        framing: Framing,
        already_used: u64,
    ) -> Self {
        Self {
            compression,
            decoder: Decoder::new(compression, file.clone(), size),
            file,
            size,
            framing,
            checker: None,
            buffer: Buffer::default(),
            cutter: Cutter::new(framing),
            already_used,
            is_in_hole: matches!(framing, Framing::Lines { .. }) && framing.unit() == 1,
            at_end: false,
        }
    }

    pub(crate) fn already_used(&self) -> u64 {
        self.already_used
    }

    pub(crate) fn skip_all(&self, cursor: &mut Cursor) -> io::Result<()> {
        cursor.cover(&self.file, self.size)?;
        cursor.offset = self.size;
        cursor.state = CursorState::Abandoned;
        Ok(())
    }

    pub(crate) fn cut(
        &mut self,
        tracked: &mut TrackedFile,
        is_final: bool,
        max_records: Option<u64>,
    ) -> io::Result<Option<Content>> {
        let cursor = &mut tracked.cursor;
        if cursor.state != CursorState::InsideArchive && cursor.covered == self.size {
            return Ok(None);
        }
        cursor.cover(&self.file, self.size)?;
        cursor.state = CursorState::InsideArchive;

        if tracked.soundness.as_ref().is_none_or(|checked| checked.size != self.size) {
            tracked.soundness = self.check_some()?.map(Box::new);
        }
        let Some(soundness) = &tracked.soundness else {
            return Ok(Some(Content::plain(0..0, BlockInfo::default())));
        };
        if let Some(content) = self.next_unused_content(soundness, max_records)? {
            cursor.offset = self.buffer.offset().max(self.already_used);
            return Ok(Some(content));
        }
        match &soundness.fault {
            None => {
                cursor.state = CursorState::BetweenRecords;
                Ok(None)
            }
            // The file may still be being copied.
            Some(fault) if fault.kind() == ErrorKind::UnexpectedEof && !is_final => {
                tracked.has_tail = tracked.size == self.size;
                Ok(None)
            }
            Some(fault) => {
                cursor.state = CursorState::Abandoned;
                let cause = format!(
                    "the {} data is damaged or cut short ({fault}), so the rest of the file cannot \
                     be read",
                    self.compression.name()
                );
                Ok(Some(Content::inflated(0, self.cutter.failure(cause))))
            }
        }
    }

    /// Gives `None` while there is more to check.
    fn check_some(&mut self) -> io::Result<Option<Soundness>> {
        let begin = || Decoder::new(self.compression, self.file.clone(), self.size);
        let mut checker = self.checker.take().unwrap_or_else(begin);
        let fault = match io::copy(&mut checker.by_ref().take(CHECK_STEP_BYTES), &mut io::sink()) {
            Ok(CHECK_STEP_BYTES) => {
                self.checker = Some(checker);
                return Ok(None);
            }
            Ok(_) => None,
            Err(error) if is_system_error(&error) => return Err(error),
            Err(error) => Some(error),
        };
        Ok(Some(Soundness { size: self.size, length: checker.sound_length(), fault }))
    }

    fn next_unused_content(
        &mut self,
        soundness: &Soundness,
        max_records: Option<u64>,
    ) -> io::Result<Option<Content>> {
        loop {
            // A cap on records would only slow the way, until a block may reach the first unused one.
            let is_catching_up =
                self.buffer.offset() + 2 * (SPLIT_BYTES as u64) < self.already_used;
            let max_records = if is_catching_up { None } else { max_records };
            let Some(mut block) = self.next_block(soundness, max_records)? else { return Ok(None) };
            if self.buffer.offset() <= self.already_used {
                continue;
            }
            let start = self.cutter.block_offset();
            if start >= self.already_used {
                return Ok(Some(Content::inflated(start, block)));
            }
            // A bad record that begins in the used part was reported then.
            if block.info.defect().is_some() {
                continue;
            }
            let framing = self.cutter.framing();
            let used = (self.already_used - start) as usize;
            let line_end =
                framing.ends(&block.bytes).find(|&end| end >= used).unwrap_or(block.bytes.len());
            block.records_before += framing.count(&block.bytes[..used]);
            if !only_ends_a_line(&block.bytes[used..line_end]) {
                let info = BlockInfo::defective(framing, LINE_WENT_ON.to_owned());
                let bytes = block.bytes[used..line_end].to_vec();
                let rest = Block { bytes, records_before: block.records_before, info };
                // The lines after it in the block must be cut again.
                let used = start + line_end as u64;
                *self =
                    Self::new(self.compression, self.file.clone(), self.size, self.framing, used);
                return Ok(Some(Content::inflated(used - rest.bytes.len() as u64, rest)));
            }
            block.records_before += framing.count(&block.bytes[used..line_end]);
            block.bytes.drain(..line_end);
            return Ok(Some(Content::inflated(start + line_end as u64, block)));
        }
    }

    fn next_block(
        &mut self,
        soundness: &Soundness,
        max_records: Option<u64>,
    ) -> io::Result<Option<Block>> {
        loop {
            let is_whole = self.at_end && soundness.fault.is_none();
            let block = self.cutter.cut(&mut self.buffer, max_records, is_whole);
            if block.is_some() || self.at_end {
                return Ok(block);
            }
            let sound = soundness.length - self.decoder.offset();
            self.at_end = self.buffer.fill(&mut self.decoder.by_ref().take(sound))? == 0;
            if self.is_in_hole {
                let zeros = leading_zeros(self.buffer.unused());
                self.buffer.consume(zeros);
                self.is_in_hole = self.buffer.unused().is_empty();
            }
        }
    }
}
