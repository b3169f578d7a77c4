//! How chunks of records pass from one node to the next within a worker.

use std::rc::Rc;

use super::meter::Meter;
use super::services::Services;
use crate::batch::Origin;
use crate::data::{CHUNK, Data, Key};
use crate::error::Flow;
use crate::exchange::KeyOrder;
use crate::graph::{Edge, NodeId, Tap};

/// For records that own memory, which would otherwise leave the cache before they are used.
const SMALL_CHUNK: usize = 96;

/// Takes a chunk, and may leave anything in it.
type Take<T> = Box<dyn FnMut(&Origin, &mut Vec<T>) -> Flow>;

pub(super) struct Consumer<T> {
    pub(super) node: NodeId,
    pub(super) take: Take<T>,
}

/// One output of a node, with all who consume it. Whoever gives must flush before the origin changes.
pub(crate) struct Port<T> {
    chunk: Vec<T>,
    consumers: Vec<Consumer<T>>,
    meter: Rc<Meter>,
    edge: Edge,
    worker: usize,
    key_order: KeyOrder,
    /// Only a [collector](Self::collector) has this.
    collected: Option<Vec<T>>,
}

impl<T: Data> Port<T> {
    pub(super) fn new(
        services: &Services,
        edge: Edge,
        consumers: Vec<Consumer<T>>,
        key_order: KeyOrder,
    ) -> Self {
        let meter = services.meter.clone();
        Self {
            chunk: Vec::new(),
            consumers,
            meter,
            edge,
            worker: services.mesh.index,
            key_order,
            collected: None,
        }
    }

    /// A port of the same node that keeps what it is given, and counts none of it.
    pub(super) fn collector<U>(&self) -> Port<U> {
        Port {
            chunk: Vec::new(),
            consumers: Vec::new(),
            meter: self.meter.clone(),
            edge: self.edge,
            worker: self.worker,
            key_order: self.key_order,
            collected: Some(Vec::new()),
        }
    }

    /// All that a collector was given.
    pub(super) fn into_collected(mut self) -> Vec<T> {
        let mut records = self.collected.unwrap_or_default();
        records.append(&mut self.chunk);
        records
    }

    /// The origin of what the node emits as it closes: after all that it or its ancestors gave
    /// before, and by worker.
    pub(crate) fn closing_origin(&self) -> Origin {
        Origin::new(u64::MAX).piece(self.edge.node as u64).piece(self.worker as u64)
    }

    /// The order in which the node must go through its keys as it closes.
    pub(crate) fn key_order(&self) -> KeyOrder {
        self.key_order
    }

    pub(crate) fn is_connected(&self) -> bool {
        !self.consumers.is_empty()
    }

    #[inline(always)]
    pub(crate) fn give(&mut self, origin: &Origin, record: T) -> Flow {
        self.chunk.push(record);
        if self.chunk.len() >= CHUNK { self.flush(origin) } else { Ok(()) }
    }

    /// Like `give`, for a record that was just made from input.
    #[inline(always)]
    pub(crate) fn give_fresh(&mut self, origin: &Origin, record: T) -> Flow {
        self.chunk.push(record);
        let limit = if std::mem::needs_drop::<T>() { SMALL_CHUNK } else { CHUNK };
        if self.chunk.len() >= limit { self.flush(origin) } else { Ok(()) }
    }

    /// Gives the records of each group in turn, then flushes.
    #[inline]
    pub(crate) fn give_nested<I>(
        &mut self,
        origin: &Origin,
        groups: impl IntoIterator<Item = I>,
    ) -> Flow
    where
        I: IntoIterator<Item = T>,
    {
        // The chunk is a local whose address is never taken, so its length stays in a register.
        let mut chunk = std::mem::take(&mut self.chunk);
        chunk.reserve_exact(CHUNK.saturating_sub(chunk.len()));
        for group in groups {
            for record in group {
                if chunk.len() == chunk.capacity() {
                    std::hint::cold_path();
                    self.chunk = chunk;
                    self.flush(origin)?;
                    chunk = std::mem::take(&mut self.chunk);
                    chunk.reserve_exact(CHUNK);
                }
                chunk.push(record);
            }
        }
        self.chunk = chunk;
        self.flush(origin)
    }

    /// Gives the records, then flushes.
    #[inline]
    pub(crate) fn give_all(
        &mut self,
        origin: &Origin,
        records: impl IntoIterator<Item = T>,
    ) -> Flow {
        let mut records = records.into_iter();
        loop {
            self.chunk.extend(records.by_ref().take(CHUNK));
            let is_last = self.chunk.len() < CHUNK;
            self.flush(origin)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Gives the results that a node has for its keys at the close, in the order that it owes.
    #[inline]
    pub(crate) fn give_by_key<K: Key>(
        &mut self,
        records: impl IntoIterator<Item = T>,
        key_of: impl Fn(&T) -> &K,
    ) -> Flow {
        self.give_by_key_from(&self.closing_origin(), records, key_of)
    }

    /// Like `give_by_key`, for a node that goes through its keys more than once.
    #[inline]
    pub(crate) fn give_by_key_from<K: Key>(
        &mut self,
        origin: &Origin,
        records: impl IntoIterator<Item = T>,
        key_of: impl Fn(&T) -> &K,
    ) -> Flow {
        if self.key_order == KeyOrder::Any {
            return self.give_all(origin, records);
        }
        let mut records = Vec::from_iter(records);
        self.key_order.sort(&mut records, key_of);
        self.give_all(origin, records)
    }

    /// Like `give_all`, for no more than a chunk of records. It compiles to a tighter loop.
    #[inline]
    pub(crate) fn give_few(&mut self, origin: &Origin, records: impl Iterator<Item = T>) -> Flow {
        self.chunk.extend(records);
        self.flush(origin)
    }

    #[inline(never)]
    pub(crate) fn flush(&mut self, origin: &Origin) -> Flow {
        let mut chunk = std::mem::take(&mut self.chunk);
        self.forward(origin, &mut chunk)?;
        self.chunk = chunk;
        Ok(())
    }

    /// Passes on a whole chunk, and leaves it empty.
    pub(crate) fn forward(&mut self, origin: &Origin, chunk: &mut Vec<T>) -> Flow {
        let records = chunk.len() as u64;
        if records == 0 {
            return Ok(());
        }
        if let Some(collected) = &mut self.collected {
            collected.append(chunk);
            return Ok(());
        }
        if self.edge.tap == Tap::Main {
            self.meter.report(self.edge.node).records_out += records;
        }
        let consumers = self.consumers.len();
        for (number, Consumer { node, take }) in (1..).zip(&mut self.consumers) {
            self.meter.report(*node).records_in += records;
            let is_last = number == consumers;
            self.meter.charge(*node, || {
                if is_last { take(origin, chunk) } else { take(origin, &mut chunk.clone()) }
            })?;
        }
        chunk.clear();
        Ok(())
    }
}
