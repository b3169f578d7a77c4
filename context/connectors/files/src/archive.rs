//! A gzip file cannot be entered in the middle, so its content is cut here and travels inline.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use microbeat_formats::{Buffer, Cutter, Framing};

use crate::cursor::{Place, Tracked, fingerprint};
use crate::split::{Content, Inflated};

pub(crate) struct Archive {
    file: Arc<File>,
    size: u64,
    content: MultiGzDecoder<BufReader<io::Take<Arc<File>>>>,
    buffer: Buffer,
    cutter: Cutter,
    /// The content that earlier runs or looks have used.
    skip: u64,
    at_end: bool,
}

impl Archive {
    pub(crate) fn new(file: Arc<File>, size: u64, framing: Framing, skip: u64) -> Self {
        let content =
            MultiGzDecoder::new(BufReader::with_capacity(1 << 16, file.clone().take(size)));
        Self {
            file,
            size,
            content,
            buffer: Buffer::default(),
            cutter: Cutter::new(framing),
            skip,
            at_end: false,
        }
    }

    pub(crate) fn inflate(
        &mut self,
        tracked: &mut Tracked,
        is_final: bool,
        max_records: Option<u64>,
    ) -> io::Result<Option<Content>> {
        let Archive { content, buffer, cutter, skip, at_end, file, size } = self;
        let cursor = &mut tracked.cursor;
        if cursor.at == Place::Abandoned
            || cursor.at != Place::InsideArchive && cursor.covered == *size
        {
            return Ok(None);
        }
        (cursor.print, cursor.covered, cursor.at) =
            (fingerprint(file, *size)?, *size, Place::InsideArchive);
        loop {
            let is_used = buffer.offset() < *skip;
            let block = match cutter.cut(buffer, max_records.filter(|_| !is_used), *at_end) {
                Some(block) => block,
                None if *at_end => {
                    cursor.at = Place::BetweenRecords;
                    return Ok(None);
                }
                None => match buffer.fill(content) {
                    Ok(length) => {
                        *at_end = length == 0;
                        continue;
                    }
                    // It may be that the file is still being copied.
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof && !is_final => {
                        tracked.has_tail = tracked.size == *size;
                        return Ok(None);
                    }
                    Err(error) if error.raw_os_error().is_some() => return Err(error),
                    Err(error) => {
                        cursor.at = Place::Abandoned;
                        let block = cutter.failure(format!("the gzip data is damaged or cut short ({error}), so the rest of the file cannot be read"));
                        return Ok(Some(Content {
                            range: 0..0,
                            about: block.info,
                            inflated: Some(Inflated(block.records_before, Vec::new())),
                        }));
                    }
                },
            };
            if buffer.offset() <= *skip {
                continue;
            }
            let (mut block, mut start) = (block, cutter.block_offset());
            if block.info.defect().is_none() && start < *skip {
                let used: Vec<u8> = block.bytes.drain(..(*skip - start) as usize).collect();
                (start, block.records_before) =
                    (*skip, block.records_before + cutter.framing().count(&used));
            } else if start < *skip {
                continue;
            }
            cursor.offset = buffer.offset();
            let range = start..start + block.bytes.len() as u64;
            return Ok(Some(Content {
                range,
                about: block.info,
                inflated: Some(Inflated(block.records_before, block.bytes)),
            }));
        }
    }
}
