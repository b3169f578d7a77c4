//! The checkpoint: a log of numbered files, folded into a snapshot from time to time.
//! `docs/checkpoint-format.md` has the bytes.

mod compaction;
mod file;
mod folder;
mod format_1;
mod image;
mod open;
mod ownership;
mod reader;
mod record;

pub use open::Checkpoint;
pub(crate) use ownership::Past;
pub(crate) use record::{Record, Seal, SealedBatch};
