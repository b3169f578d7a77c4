//! The handles that a program builds its graph with.

mod draft;
mod dstream;
mod options;
mod output;
mod queue;

pub use draft::DStreamGraph;
pub use dstream::DStream;
pub use output::Output;
pub use queue::BatchQueue;
