//! The interface of operators.

use microbeat_clock::Time;

use super::port::Port;
use super::protocol::Cutoff;
use crate::batch::Origin;
use crate::data::Data;
use crate::error::Flow;
use crate::graph::NodeId;

/// One worker's instance of a node with one parent.
pub(crate) trait Operator<T>: 'static {
    type Out: Data;

    /// Takes a chunk: while the batch is open, or as a node before this one closes it. Records that
    /// it gives to `out` now keep the chunk's `origin`, and must be flushed before it returns.
    fn push(&mut self, origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<Self::Out>) -> Flow;

    /// The parent has pushed all of its batch. Every worker closes the same nodes in the same order.
    fn close(&mut self, _closing: &Closing<'_>, _out: &mut Port<Self::Out>) -> Flow {
        Ok(())
    }
}

/// The batch that is closing, as one node sees it.
pub(crate) struct Closing<'a> {
    pub(crate) cutoff: &'a Cutoff,
    /// The time that slides are counted from.
    pub(crate) zero: Time,
    /// Whether the node has a batch at this time. A window also closes between its slides.
    pub(crate) is_due: bool,
}

impl Closing<'_> {
    pub(crate) fn time(&self) -> Time {
        self.cutoff.batch.time
    }

    /// The batch time as far as timeouts go: all input from `sources` that was waiting then has been read.
    pub(crate) fn caught_up(&self, sources: &[NodeId]) -> Time {
        sources.iter().map(|source| self.cutoff.caught_up[source]).fold(self.time(), Time::min)
    }
}
