//! The parts of a worker that its nodes may hold on to.

use std::rc::Rc;
use std::sync::Arc;

use super::budget::Budget;
use super::frontier::Sightings;
use super::meter::Meter;
use super::position::Position;
use super::protocol::Reply;
use super::settings::Settings;
use crate::data::TableHasher;
use crate::error::Flow;
use crate::exchange::{Endpoint, Inbox, Mesh, Router};
use crate::graph::Plan;

/// A node takes only those that it needs, as it is built.
#[derive(Clone)]
pub(crate) struct Services {
    pub(crate) plan: Arc<Plan>,
    pub(crate) settings: Settings,
    /// It is known by the time that nodes are built.
    pub(crate) checkpoint_id: Option<u64>,
    pub(crate) mesh: Rc<Mesh>,
    pub(crate) meter: Rc<Meter>,
    pub(crate) budget: Rc<Budget>,
    pub(crate) position: Rc<Position>,
    pub(crate) sightings: Rc<Sightings>,
}

impl Services {
    pub(super) fn new(plan: Arc<Plan>, settings: Settings, endpoint: Endpoint) -> Self {
        Self {
            mesh: Rc::new(Mesh::new(endpoint, settings.workers, settings.control.clone())),
            meter: Rc::new(Meter::new(plan.clone(), settings.control.clone())),
            budget: Rc::default(),
            position: Rc::default(),
            sightings: Rc::default(),
            checkpoint_id: None,
            plan,
            settings,
        }
    }

    pub(crate) fn router(&self) -> Router {
        Router { worker: self.mesh.index, workers: self.mesh.workers }
    }

    pub(crate) fn tell_leader(&self, reply: Reply) -> Flow {
        Ok(self.mesh.send(0, Inbox::Reply, reply)?)
    }

    pub(crate) fn hasher(&self) -> TableHasher {
        TableHasher::new(self.settings.seed)
    }
}
