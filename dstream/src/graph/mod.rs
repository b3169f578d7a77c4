//! The shape of a job, as plain data: the builder that collects it, and the [`Plan`] that it becomes.
//!
//! A *stage* is one call that the user made, such as `distinct`. It is built from *nodes*, which
//! are what a worker runs. Names, errors and figures go by stage.

mod builder;
mod node;
mod plan;
mod resolve;
mod stage;
mod upstream;

pub(crate) use builder::GraphBuilder;
pub use node::Recovery;
pub(crate) use node::{
    BadRecordOptions, Edge, EventTimeRole, NodeId, NodeSpec, Order, SourceOptions, StamperOptions,
    Tap,
};
pub use plan::Plan;
pub(crate) use resolve::check_interval;
pub use stage::{Role, StageInfo};
pub(crate) use stage::{Stage, StageId};
