//! A gzip file cannot be entered in the middle, so its content is cut here and travels in the splits.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use microbeat_formats::{Block, Buffer, Cutter, Framing, SPLIT_BYTES};

use crate::cursor::{Cursor, CursorState};
use crate::split::Content;
use crate::tracked::TrackedFile;

const READ_BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct GzipFile {
    file: Arc<File>,
    size: u64,
    decoder: MultiGzDecoder<BufReader<io::Take<Arc<File>>>>,
    buffer: Buffer,
    cutter: Cutter,
    /// How much of the content was used before the file was opened this time.
    already_used: u64,
    at_end: bool,
}

impl GzipFile {
    pub(crate) fn new(file: Arc<File>, size: u64, framing: Framing, already_used: u64) -> Self {
        let compressed = BufReader::with_capacity(READ_BUFFER_BYTES, file.clone().take(size));
        Self {
            file,
            size,
            decoder: MultiGzDecoder::new(compressed),
            buffer: Buffer::default(),
            cutter: Cutter::new(framing),
            already_used,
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
        let is_done = match cursor.state {
            CursorState::Abandoned => true,
            CursorState::InsideGzip => false,
            _ => cursor.covered == self.size,
        };
        if is_done {
            return Ok(None);
        }
        cursor.cover(&self.file, self.size)?;
        cursor.state = CursorState::InsideGzip;

        match self.next_unused_content(max_records) {
            Ok(Some(content)) => {
                cursor.offset = self.buffer.offset();
                Ok(Some(content))
            }
            Ok(None) => {
                cursor.state = CursorState::BetweenRecords;
                Ok(None)
            }
            // The file may still be being copied.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && !is_final => {
                tracked.has_tail = tracked.size == self.size;
                Ok(None)
            }
            // The system has failed, and the data may be sound.
            Err(error) if error.raw_os_error().is_some() => Err(error),
            Err(error) => {
                cursor.state = CursorState::Abandoned;
                let cause = format!(
                    "the gzip data is damaged or cut short ({error}), so the rest of the file \
                     cannot be read"
                );
                Ok(Some(Content::inflated(0, self.cutter.failure(cause))))
            }
        }
    }

    fn next_unused_content(&mut self, max_records: Option<u64>) -> io::Result<Option<Content>> {
        loop {
            // A cap on records would only slow the way, until a block may reach the first unused one.
            let is_catching_up =
                self.buffer.offset() + 2 * (SPLIT_BYTES as u64) < self.already_used;
            let max_records = if is_catching_up { None } else { max_records };
            let Some(mut block) = self.next_block(max_records)? else { return Ok(None) };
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
            let used = (self.already_used - start) as usize;
            block.records_before += self.cutter.framing().count(&block.bytes[..used]);
            block.bytes.drain(..used);
            return Ok(Some(Content::inflated(self.already_used, block)));
        }
    }

    fn next_block(&mut self, max_records: Option<u64>) -> io::Result<Option<Block>> {
        loop {
            let block = self.cutter.cut(&mut self.buffer, max_records, self.at_end);
            if block.is_some() || self.at_end {
                return Ok(block);
            }
            self.at_end = self.buffer.fill(&mut self.decoder)? == 0;
        }
    }
}
