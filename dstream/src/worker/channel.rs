//! How the instances of one node talk to each other across workers.

use std::marker::PhantomData;
use std::rc::Rc;

use super::meter::Meter;
use super::services::Services;
use crate::data::Storable;
use crate::data::codec::ReadBack;
use crate::error::{BoxError, Flow};
use crate::exchange::{Inbox, Mesh};
use crate::graph::NodeId;

/// Sends values at any time, and receives them as the batch closes. To receive is a barrier, so a
/// node must do it on every worker or on none.
pub(crate) struct Channel<T> {
    inbox: Inbox,
    mesh: Rc<Mesh>,
    meter: Rc<Meter>,
    read_back: ReadBack,
    value: PhantomData<fn(T)>,
}

impl<T: Storable> Channel<T> {
    pub(super) fn new(services: &Services, node: NodeId) -> Self {
        Self {
            inbox: Inbox::Shuffle(node),
            mesh: services.mesh.clone(),
            meter: services.meter.clone(),
            read_back: ReadBack::default(),
            value: PhantomData,
        }
    }

    pub(crate) fn send(&mut self, worker: usize, value: T) -> Flow {
        let body = self.mesh.pack_checked(worker, value, &mut self.read_back)?;
        self.mesh.post(worker, self.inbox, body);
        Ok(())
    }

    pub(crate) fn send_to_all(&mut self, value: &T) -> Flow {
        for worker in 0..self.mesh.workers {
            self.send(worker, value.clone())?;
        }
        Ok(())
    }

    /// Waits until every worker has come here, and returns all that was sent to this one, in the
    /// order of the senders.
    pub(crate) fn receive(&mut self) -> Result<Vec<T>, BoxError> {
        let mut by_sender = Vec::new();
        self.receive_each(|sender, value| by_sender.push((sender, value)))?;
        by_sender.sort_by_key(|(sender, _)| *sender);
        Ok(by_sender.into_iter().map(|(_, value)| value).collect())
    }

    /// Like `receive`, but each value is taken as it arrives, with its sender.
    pub(crate) fn receive_each(&mut self, mut take: impl FnMut(usize, T)) -> Flow {
        self.mesh.end_round();
        while let Some(parcel) = self.meter.pause(|| self.mesh.next_of_round(self.inbox))? {
            take(parcel.from, parcel.body.unpack()?);
        }
        Ok(())
    }
}
