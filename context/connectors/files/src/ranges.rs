//! Reads ranges of files' content, in a replay and wherever else they are out of turn.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;
use microbeat_formats::SPLIT_BYTES;

use crate::compression::{Compression, Decoder};
use crate::file_id::Inode;
use crate::io::{is_system_error, none_if};

/// Remembers its place in each compressed file, so that files which took turns are still inflated
/// only once.
#[derive(Default)]
pub(crate) struct RangeReader {
    places: HashMap<Inode, Decoder>,
}

impl RangeReader {
    /// As much of `range` as the file's content has.
    pub(crate) fn read(
        &mut self,
        file: &Arc<File>,
        compression: Option<Compression>,
        range: Range<u64>,
    ) -> io::Result<Vec<u8>> {
        let metadata = file.metadata()?;
        let Some(compression) = compression else {
            let mut bytes =
                vec![0; range.end.min(metadata.len()).saturating_sub(range.start) as usize];
            let read =
                none_if(ErrorKind::UnexpectedEof, file.read_exact_at(&mut bytes, range.start))?;
            return Ok(if read.is_some() { bytes } else { Vec::new() });
        };

        let inode = Inode::of(&metadata);
        let mut decoder = match self.places.remove(&inode) {
            Some(decoder) if decoder.offset() <= range.start => decoder,
            _ => Decoder::new(compression, file.clone(), metadata.len()),
        };
        decoder.set_file(Some(file.clone()));
        let mut bytes = Vec::new();
        match read_range(&mut decoder, &range, &mut bytes) {
            Err(error) if is_system_error(&error) => return Err(error),
            // A place near the start is cheap to reach again, and a batch may have thousands of those.
            Ok(()) if range.end > SPLIT_BYTES as u64 => {
                decoder.set_file(None);
                self.places.insert(inode, decoder);
            }
            _ => {}
        }
        Ok(bytes)
    }

    pub(crate) fn forget_places(&mut self) {
        self.places.clear();
    }
}

fn read_range(decoder: &mut Decoder, range: &Range<u64>, bytes: &mut Vec<u8>) -> io::Result<()> {
    let before = range.start - decoder.offset();
    io::copy(&mut decoder.by_ref().take(before), &mut io::sink())?;
    decoder.take(range.end.saturating_sub(range.start)).read_to_end(bytes)?;
    Ok(())
}
