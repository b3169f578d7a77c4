//! The built-in outputs, beyond those of [`DStream`] itself.

use std::ffi::OsStr;

use microbeat_dstream::{DStream, Data, Output, Storable};
pub use microbeat_files::{FileSink, json_sink, text_sink};
pub use microbeat_formats::{Field, Line, TextLine, write_json};
pub use microbeat_live::Batches;
use serde::Serialize;

/// Adds outputs to [`DStream`]. It is in the prelude.
pub trait OutputExt<T> {
    /// Saves each batch as `PREFIX-<batch time in ms>/part-NNNNN`, one record a line.
    ///
    /// A batch appears whole or not at all, an empty one makes no files, and nothing is ever
    /// overwritten. With a checkpoint, each record is saved exactly once. [`TextLine`] says how
    /// records are written. One job at a time can use a prefix. For a suffix, see [`FileSink`].
    #[track_caller]
    fn save_as_text_files(&self, prefix: impl AsRef<OsStr>) -> Output
    where
        T: TextLine;

    /// Like [`save_as_text_files`](Self::save_as_text_files), as JSON Lines. NaN or infinity in a
    /// record stops the job, since JSON has no such number.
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
        self.output(text_sink(prefix))
    }

    fn save_as_json_lines(&self, prefix: impl AsRef<OsStr>) -> Output
    where
        T: Serialize,
    {
        self.output(json_sink(prefix))
    }

    fn to_channel(&self, capacity: usize) -> Batches<T>
    where
        T: Storable,
    {
        microbeat_live::to_channel(self, capacity)
    }
}
