//! What runs once for a whole job, on the thread of worker 0: planning splits, dealing them out,
//! journalling them, and committing outputs.

mod catch_up;
mod committer;
mod cutoff;
mod engine;
mod feed;
mod frozen;
mod handover;
mod intake;
mod journal;
mod mailbox;
mod planner;
mod pool;
mod queues;
mod rate_limit;
mod side_inputs;
mod sink;
mod source;
mod split_size;
mod watermarks;

pub use engine::Engine;
pub use frozen::FrozenGraph;
pub(crate) use frozen::NodeCode;
pub use handover::{
    Closed, Ending, Look, Outline, Progress, Reading, Remains, Resume, SealedInput, TimeProgress,
};
pub(crate) use mailbox::Mailbox;
pub use mailbox::Notices;
pub use sink::{SavedBatch, Sink};
pub use source::{Demand, PartitionState, Source, SourceContext, StorageLevel, Supply};
