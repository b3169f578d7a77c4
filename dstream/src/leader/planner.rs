//! A [`Source`] without its types.

use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::source::{Demand, Offer, PartitionState, Source, SourceContext, Supply, Terms};
use crate::data::codec::{self, CodecError, ReadBack};
use crate::error::{BoxError, Flow};
use crate::exchange::{Mesh, Packed};
use crate::state::Changes;
use crate::worker::Backlog;

/// The half of a source that runs on the leader. See [`Source`] for the methods.
pub(super) trait Planner: Send + Sync {
    fn restore(&self, saved: Option<&Changes>) -> Flow;
    /// Does nothing if an earlier engine has started the source.
    fn start(&self, context: SourceContext) -> Flow;
    /// Adds to `answer` even if it then fails.
    fn plan(&self, terms: Terms, answer: &mut Answer) -> Result<Supply, BoxError>;
    /// Returns the split's encoding, if that is wanted.
    fn split_read(&self, split: Packed, encode: bool) -> Result<Option<Vec<u8>>, BoxError>;
    fn seal(&self) -> Backlog;
    fn amount_read(&self) -> Option<u64>;
    fn is_cut_off(&self) -> bool;
    fn partitions(&self) -> Vec<u64>;
    fn partition_state(&self, partition: u64) -> PartitionState;
    fn partition_name(&self, partition: u64) -> Option<String>;
    fn event_time_reached(&self, partition: u64, time: Time);
    fn save(&self, changes: &mut Changes) -> Flow;
    fn committed(&self, time: Time);
    fn stop(&self);
}

/// What a source made of a [`Demand`].
pub(super) struct Answer {
    pub(super) offers: Vec<Offer<Box<dyn AnySplit>>>,
    pub(super) poll_within: Duration,
}

pub(super) trait AnySplit {
    fn encode(&self, read_back: &mut ReadBack) -> Result<Vec<u8>, CodecError>;
    fn pack(
        self: Box<Self>,
        mesh: &Mesh,
        worker: usize,
        read_back: &mut ReadBack,
    ) -> Result<Packed, CodecError>;
}

impl<S: Serialize + DeserializeOwned + Send + 'static> AnySplit for S {
    fn encode(&self, read_back: &mut ReadBack) -> Result<Vec<u8>, CodecError> {
        let encoded = codec::to_vec(self)?;
        read_back.check::<S>(&encoded)?;
        Ok(encoded)
    }

    fn pack(
        self: Box<Self>,
        mesh: &Mesh,
        worker: usize,
        read_back: &mut ReadBack,
    ) -> Result<Packed, CodecError> {
        mesh.pack_checked(worker, *self, read_back)
    }
}

/// A source, which workers lock only to make their readers.
pub(super) struct SharedSource<S> {
    pub(super) source: Mutex<S>,
    is_started: Mutex<bool>,
    read_back: Mutex<ReadBack>,
}

impl<S> SharedSource<S> {
    pub(super) fn new(source: S) -> Arc<Self> {
        let source = Mutex::new(source);
        Arc::new(Self { source, is_started: Mutex::default(), read_back: Mutex::default() })
    }
}

impl<S: Source> Planner for SharedSource<S> {
    fn restore(&self, saved: Option<&Changes>) -> Flow {
        self.source.lock().restore(saved)
    }

    fn start(&self, context: SourceContext) -> Flow {
        let was_started = std::mem::replace(&mut *self.is_started.lock(), true);
        if was_started { Ok(()) } else { self.source.lock().start(context) }
    }

    fn plan(&self, terms: Terms, answer: &mut Answer) -> Result<Supply, BoxError> {
        let mut demand = Demand { offers: Vec::new(), terms, poll_within: &mut answer.poll_within };
        let supply = self.source.lock().plan(&mut demand);
        for Offer { split, partition, worker } in demand.offers {
            answer.offers.push(Offer { split: Box::new(split), partition, worker });
        }
        supply
    }

    fn split_read(&self, split: Packed, encode: bool) -> Result<Option<Vec<u8>>, BoxError> {
        let split: S::Split = split.unpack()?;
        let encoded = if encode { Some(split.encode(&mut self.read_back.lock())?) } else { None };
        self.source.lock().split_read(split);
        Ok(encoded)
    }

    fn seal(&self) -> Backlog {
        self.source.lock().seal()
    }

    fn amount_read(&self) -> Option<u64> {
        self.source.lock().amount_read()
    }

    fn is_cut_off(&self) -> bool {
        self.source.lock().is_cut_off()
    }

    fn partitions(&self) -> Vec<u64> {
        self.source.lock().partitions()
    }

    fn partition_state(&self, partition: u64) -> PartitionState {
        self.source.lock().partition_state(partition)
    }

    fn partition_name(&self, partition: u64) -> Option<String> {
        self.source.lock().partition_name(partition)
    }

    fn event_time_reached(&self, partition: u64, time: Time) {
        self.source.lock().event_time_reached(partition, time);
    }

    fn save(&self, changes: &mut Changes) -> Flow {
        self.source.lock().save(changes)
    }

    fn committed(&self, time: Time) {
        self.source.lock().committed(time);
    }

    fn stop(&self) {
        self.source.lock().stop();
    }
}
