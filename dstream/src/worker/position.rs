//! Where the records that a worker is handling come from.

use std::cell::{Cell, RefCell};

use microbeat_clock::Time;
use serde::{Deserialize, Serialize};

use crate::graph::NodeId;

/// One partition of one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(crate) source: NodeId,
    pub(crate) id: u64,
}

/// Set by the worker and by readers. Operators only look at it.
#[derive(Default)]
pub(crate) struct Position {
    pub(super) partition: Cell<Option<Partition>>,
    /// Where the split that is being read begins, in its reader's words.
    pub(super) place: RefCell<String>,
    pub(super) batch_time: Cell<Time>,
    pub(super) cutoff_time: Cell<Time>,
}

impl Position {
    /// The partition that is being read. There is none while a batch closes.
    pub(crate) fn partition(&self) -> Option<Partition> {
        self.partition.get()
    }

    /// What the clock read when the batch that is closing was first sealed.
    pub(crate) fn cutoff_time(&self) -> Time {
        self.cutoff_time.get()
    }

    /// The time of the batch that is closing. Records behind a shuffle arrive only then.
    pub(crate) fn batch_time(&self) -> Time {
        self.batch_time.get()
    }
}
