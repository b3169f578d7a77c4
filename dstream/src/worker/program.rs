use std::sync::Arc;

use parking_lot::Mutex;

use super::assembly::Assembly;
use super::side_input::SideInput;
use crate::error::Flow;
use crate::graph::{NodeId, Plan};

/// Adds a node to one worker.
pub(crate) type Build = Box<dyn Fn(&mut Assembly<'_>) -> Flow + Send>;

/// A plan, with the user's code that workers need to run it.
pub(crate) struct Program {
    pub(crate) plan: Arc<Plan>,
    /// By node. The locks are there because the user's closures need not be `Sync`.
    pub(crate) builds: Vec<Mutex<Build>>,
    /// Each with the first node that reads it.
    pub(crate) side_inputs: Vec<(NodeId, Arc<dyn SideInput>)>,
}
