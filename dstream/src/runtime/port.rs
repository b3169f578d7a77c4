//! How chunks of records pass from one operator to the next within a worker.

use std::rc::Rc;

use super::{Context, Flow};
use crate::plan::NodeId;
use crate::{Data, Origin};

/// Small enough that a few chunks stay in the first-level cache.
pub(crate) const CHUNK: usize = 1024;

/// For records that own memory, which would otherwise leave the cache before they are used.
const SMALL_CHUNK: usize = 96;

/// Takes a chunk, and may leave anything in it.
pub(crate) type Consumer<T> = Box<dyn FnMut(&Origin, &mut Vec<T>) -> Flow>;

/// One output of a node, with all who consume it. Whoever gives must flush before the origin changes.
pub(crate) struct Port<T> {
    pub(crate) cx: Rc<Context>,
    /// The node that these records count for, unless they go to a side.
    pub(super) owner: Option<NodeId>,
    pub(super) consumers: Vec<(NodeId, Consumer<T>)>,
    pub(super) chunk: Vec<T>,
}

impl<T: Data> Port<T> {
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
        let (records, mut left) = (chunk.len() as u64, self.consumers.len());
        if records == 0 {
            return Ok(());
        }
        if let Some(owner) = self.owner {
            self.cx.report(owner).records_out += records;
        }
        for (node, consume) in &mut self.consumers {
            left -= 1;
            self.cx.report(*node).records_in += records;
            self.cx.within(*node, || {
                if left == 0 { consume(origin, chunk) } else { consume(origin, &mut chunk.clone()) }
            })?;
        }
        chunk.clear();
        Ok(())
    }
}
