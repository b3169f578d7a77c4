//! Runs a plan. `ARCHITECTURE.md` traces a batch through these files.

mod context;
mod control;
mod crew;
mod engine;
mod handover;
mod intake;
mod links;
mod mesh;
mod operator;
mod port;
mod protocol;
mod reading;
mod rejects;
mod report;
mod router;
mod runs;
mod settings;
mod worker;
mod writing;

pub(crate) use context::{Context, Lane};
pub use control::Control;
pub use engine::Engine;
pub use handover::{Closed, Resume, SealedInput};
pub use intake::{Look, Progress};
pub use links::{Link, Peers};
pub(crate) use operator::{Assembly, Flow, Operator, Restore};
pub(crate) use port::{CHUNK, Port};
pub(crate) use reading::{AnySource, source_parts};
pub(crate) use rejects::Rejects;
pub use report::StageReport;
pub(crate) use router::Router;
pub(crate) use runs::Runs;
pub use settings::Settings;
pub(crate) use writing::{AnySink, sink_parts};
