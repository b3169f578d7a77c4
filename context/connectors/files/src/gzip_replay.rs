//! Inflates the splits of gzip files again in a replay, since a checkpoint holds only their ranges.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use foldhash::HashMap;
use microbeat_formats::SPLIT_BYTES;

use crate::file_id::FileId;

/// Remembers its place in each file, so that files which took turns are still inflated only once.
#[derive(Default)]
pub(crate) struct GzipReplay {
    places: HashMap<FileId, Place>,
}

struct Place {
    /// In the file's content.
    offset: u64,
    decoder: MultiGzDecoder<BufReader<Compressed>>,
}

/// It has its file only while a split is loaded, or each worker would keep every file open.
struct Compressed {
    file: Option<Arc<File>>,
    offset: u64,
}

impl Read for Compressed {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let file = self.file.as_ref().expect("a load lends its file");
        let length = file.read_at(bytes, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl GzipReplay {
    /// Replaces `bytes` with a `range` of the file's content.
    pub(crate) fn load(
        &mut self,
        id: FileId,
        file: &Arc<File>,
        range: Range<u64>,
        bytes: &mut Vec<u8>,
    ) -> io::Result<()> {
        let file = Some(file.clone());
        let Place { offset, mut decoder } = match self.places.remove(&id) {
            Some(mut place) if place.offset <= range.start => {
                place.decoder.get_mut().get_mut().file = file;
                place
            }
            _ => {
                let compressed = BufReader::new(Compressed { file, offset: 0 });
                Place { offset: 0, decoder: MultiGzDecoder::new(compressed) }
            }
        };
        io::copy(&mut decoder.by_ref().take(range.start - offset), &mut io::sink())?;
        bytes.clear();
        decoder.by_ref().take(range.end - range.start).read_to_end(bytes)?;
        // A place near the start is cheap to reach again, and a batch may have thousands of those.
        if range.end > SPLIT_BYTES as u64 {
            decoder.get_mut().get_mut().file = None;
            self.places.insert(id, Place { offset: range.end, decoder });
        }
        Ok(())
    }

    pub(crate) fn end(&mut self) {
        self.places.clear();
    }
}
