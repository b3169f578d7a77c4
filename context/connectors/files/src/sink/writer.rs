//! The half of the sink that runs on every worker.

use std::collections::BTreeMap;
use std::io;
use std::slice;
use std::sync::Arc;

use microbeat_dstream::{Batch, BoxError, Origin, SinkWriter};
use parking_lot::Mutex;

use super::part::{Part, PartPlace};
use crate::io::failed_to;

const WRITE_BUFFER_BYTES: usize = 128 << 10;

/// Moves records into a buffer until that is full. One call covers many, so that the encoding of a
/// record is inlined.
pub(super) type Fill<T> = fn(&mut slice::Iter<'_, T>, &mut Vec<u8>) -> Result<(), BoxError>;

/// The body of a [`Fill`] that gives each record a line.
#[inline]
pub(super) fn fill_with_lines<T>(
    records: &mut slice::Iter<'_, T>,
    buffer: &mut Vec<u8>,
    encode: impl Fn(&T, &mut Vec<u8>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    for record in records {
        encode(record, buffer)?;
        buffer.push(b'\n');
        if buffer.len() >= WRITE_BUFFER_BYTES {
            break;
        }
    }
    Ok(())
}

/// The parts that this process has finished and that wait for their commit, by worker.
pub(super) type FinishedParts = Arc<Mutex<BTreeMap<usize, Part>>>;

pub(super) struct PartWriter<T> {
    pub(super) worker: usize,
    pub(super) place: PartPlace,
    /// The part is made at the first flush, so that an empty share makes none.
    pub(super) part: Option<Part>,
    pub(super) buffer: Vec<u8>,
    pub(super) fill: Fill<T>,
    /// Only the process that commits has this.
    pub(super) finished: Option<FinishedParts>,
}

impl<T> PartWriter<T> {
    fn flush(&mut self) -> io::Result<()> {
        let part = match &mut self.part {
            Some(part) => part,
            None => self.part.insert(Part::create(&self.place)?),
        };
        part.write(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

impl<T: 'static> SinkWriter<T, bool> for PartWriter<T> {
    fn write(&mut self, _: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        let mut records = records.iter();
        while records.len() > 0 {
            (self.fill)(&mut records, &mut self.buffer)?;
            if self.buffer.len() >= WRITE_BUFFER_BYTES {
                self.flush().map_err(failed_to("write", &self.place.path))?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<bool, BoxError> {
        if !self.buffer.is_empty() {
            self.flush().map_err(failed_to("write", &self.place.path))?;
        }
        let Some(mut part) = self.part.take() else { return Ok(false) };
        part.finish().map_err(failed_to("write", &self.place.path))?;
        if let Some(finished) = &self.finished {
            finished.lock().insert(self.worker, part);
        }
        Ok(true)
    }
}
