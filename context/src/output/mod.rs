//! The built-in outputs, beyond those of [`DStream`] itself.

mod channel;
mod files;
mod text_line;

use std::ffi::OsStr;

use microbeat_dstream::{DStream, Data, Output, Storable};
use serde::Serialize;

pub use channel::Batches;
pub use text_line::{Field, Line, TextLine};

/// Adds outputs to [`DStream`]. It is in the prelude.
pub trait OutputExt<T> {
    /// Saves each batch as `PREFIX-<batch time in ms>/part-NNNNN`, one record a line.
    ///
    /// A batch appears whole or not at all, an empty one makes no files, and nothing is ever
    /// overwritten. With a checkpoint, each record is saved exactly once. [`TextLine`] says how
    /// records are written.
    #[track_caller]
    fn save_as_text_files(&self, prefix: impl AsRef<OsStr>) -> Output
    where
        T: TextLine;

    /// Like [`save_as_text_files`](Self::save_as_text_files), as JSON Lines.
    #[track_caller]
    fn save_as_json_lines(&self, prefix: impl AsRef<OsStr>) -> Output
    where
        T: Serialize;

    /// Hands each batch, empty ones too, to the host program. The job waits while `capacity`
    /// batches are unread, and fails if the receiver is dropped.
    #[track_caller]
    fn to_channel(&self, capacity: usize) -> Batches<T>
    where
        T: Storable;
}

impl<T: Data> OutputExt<T> for DStream<T> {
    fn save_as_text_files(&self, prefix: impl AsRef<OsStr>) -> Output
    where
        T: TextLine,
    {
        self.output(files::FileSink::new(
            "save_as_text_files",
            prefix.as_ref(),
            |record: &T, out: &mut Vec<u8>| {
                record.write_line(&mut Line::new(out));
                Ok(())
            },
        ))
    }

    fn save_as_json_lines(&self, prefix: impl AsRef<OsStr>) -> Output
    where
        T: Serialize,
    {
        let write = |record: &T, out: &mut Vec<u8>| Ok(serde_json::to_writer(out, record)?);
        self.output(files::FileSink::new("save_as_json_lines", prefix.as_ref(), write))
    }

    fn to_channel(&self, capacity: usize) -> Batches<T>
    where
        T: Storable,
    {
        channel::open(self, capacity)
    }
}
