//! What runs on every worker: its instance of each node, the ports between them, and its figures.

mod assembly;
mod budget;
mod channel;
mod commands;
mod frontier;
mod gathered;
mod growth;
mod meter;
mod operator;
mod port;
mod position;
mod program;
mod protocol;
mod reader;
mod rejects;
mod report;
mod runs;
mod services;
mod settings;
mod side_input;
mod signal;
mod sink_context;
mod writer;

pub(crate) use assembly::Assembly;
pub(crate) use budget::{Budget, Load};
pub(crate) use channel::Channel;
pub(crate) use commands::Worker;
pub(crate) use frontier::{Frontier, Sighting, StamperCutoff};
pub use gathered::Gathered;
pub(crate) use growth::Growth;
pub(crate) use meter::Meter;
pub(crate) use operator::{Closing, Operator};
pub(crate) use port::Port;
pub(crate) use position::{Partition, Position};
pub(crate) use program::{Build, Program};
pub(crate) use protocol::{
    Alarm, Command, Cutoff, Failure, Format1Lane, LateRecord, RemoteError, Reply, SplitRead, Task,
};
pub use reader::{Emitter, SplitReader};
pub(crate) use rejects::Rejects;
pub use report::{Backlog, StageReport};
pub(crate) use runs::{Run, Runs};
pub(crate) use services::Services;
pub use settings::Settings;
pub(crate) use side_input::SideInput;
pub(crate) use signal::Signal;
pub use sink_context::SinkContext;
pub(crate) use sink_context::SinkLink;
pub use writer::{Delivery, SinkWriter};
