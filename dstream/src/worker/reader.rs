//! The half of a source that runs on every worker.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::port::Port;
use super::position::Partition;
use super::rejects::Rejects;
use super::services::Services;
use crate::batch::Origin;
use crate::control::Control;
use crate::data::Data;
use crate::data::codec::ReadBack;
use crate::error::BoxError;
use crate::exchange::Packed;

/// Turns splits into records, on one worker. Closures of the right shape are readers.
pub trait SplitReader<S, T>: 'static {
    /// Emits the split's records. It may complete the description, with a checksum or the offset
    /// reached: what it leaves in `split` is what a replay is given.
    fn read(&mut self, split: &mut S, out: &mut Emitter<'_, T>) -> Result<(), BoxError>;
}

impl<S, T, F> SplitReader<S, T> for F
where
    F: FnMut(&mut S, &mut Emitter<'_, T>) -> Result<(), BoxError> + 'static,
{
    fn read(&mut self, split: &mut S, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        self(split, out)
    }
}

/// Where a [`SplitReader`] puts its records. An error is from further down the graph: return it.
pub struct Emitter<'a, T> {
    port: &'a mut Port<T>,
    origin: &'a Origin,
    rejects: &'a mut Rejects,
    services: &'a Services,
}

impl<T: Data> Emitter<'_, T> {
    /// Passes on one record.
    #[inline]
    pub fn emit(&mut self, record: T) -> Result<(), BoxError> {
        self.port.give_fresh(self.origin, record)
    }

    /// Passes on many records.
    #[inline]
    pub fn emit_all(&mut self, records: impl IntoIterator<Item = T>) -> Result<(), BoxError> {
        self.port.give_all(self.origin, records)
    }

    /// Runs a reader of another type of record, and returns its records instead of passing them on.
    /// What it rejects goes to this stream's bad-record policy.
    pub fn collect<U: Data>(
        &mut self,
        read: impl FnOnce(&mut Emitter<'_, U>) -> Result<(), BoxError>,
    ) -> Result<Vec<U>, BoxError> {
        let mut port = self.port.collector();
        read(&mut Emitter {
            port: &mut port,
            origin: self.origin,
            rejects: self.rejects,
            services: self.services,
        })?;
        Ok(port.into_collected())
    }

    /// A reader that waits should give up once this [is aborted](Control::is_aborted).
    pub fn control(&self) -> &Control {
        &self.services.settings.control
    }

    /// Hands input that cannot become a record to the stream's bad-record policy.
    pub fn reject(
        &mut self,
        position: String,
        cause: impl fmt::Display,
        raw: &[u8],
    ) -> Result<(), BoxError> {
        self.rejects.reject(self.origin, position, cause.to_string(), raw.to_vec())
    }

    /// Says that the records from here on are of this partition, for a split that spans several.
    pub fn set_partition(&mut self, partition: u64) -> Result<(), BoxError> {
        self.port.flush(self.origin)?;
        let current = &self.services.position.partition;
        current.set(current.get().map(|current| Partition { id: partition, ..current }));
        Ok(())
    }

    /// Says where the split begins, for errors that operators further down find in its records.
    pub fn locate(&mut self, place: fmt::Arguments<'_>) {
        *self.services.position.place.borrow_mut() = place.to_string();
    }

    /// Says how many more bytes of input were read, so that records that own memory count in full
    /// against the budget while they are held.
    pub fn weigh(&mut self, bytes: usize) {
        self.services.budget.add_input(bytes);
    }
}

/// Reads a split of any type, and packs it for its way back to the leader.
pub(super) type ReadSplit = Box<dyn FnMut(&Origin, Packed) -> Result<Packed, BoxError>>;

pub(super) fn erase_reader<S, T>(
    mut reader: impl SplitReader<S, T>,
    services: &Services,
    mut port: Port<T>,
    mut rejects: Rejects,
) -> ReadSplit
where
    S: Serialize + DeserializeOwned + Send + 'static,
    T: Data,
{
    let services = services.clone();
    let mut read_back = ReadBack::default();
    Box::new(move |origin, split| {
        let mut split: S = split.unpack()?;
        let mut out =
            Emitter { port: &mut port, origin, rejects: &mut rejects, services: &services };
        reader.read(&mut split, &mut out)?;
        port.flush(origin)?;
        Ok(services.mesh.pack_checked(0, split, &mut read_back)?)
    })
}
