//! Panes in the checkpoint: one entry for each batch and worker, written once and removed when it
//! leaves the window.

use std::collections::VecDeque;

use microbeat_clock::Time;

use super::changes::{Entry, NamedChanges};
use super::table::{StoredViews, hand_over};
use super::view::ViewWriter;
use crate::data::Storable;
use crate::data::codec::{self, CodecError};

pub(super) const PANES_VIEW: &str = "panes";

pub(crate) struct Pane<T> {
    pub(crate) time: Time,
    pub(crate) items: Vec<T>,
}

pub(super) struct PaneLog {
    worker: usize,
    /// The stored panes that this worker must remove, oldest first.
    stored: VecDeque<PaneId>,
    /// Panes at or before this time have left.
    pub(super) horizon: Time,
    writer: ViewWriter,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PaneId {
    time: Time,
    writer: usize,
}

pub(super) struct StoredPane<'a> {
    pub(super) time: Time,
    /// Whether this worker stands in for the one that wrote it.
    pub(super) is_inherited: bool,
    pub(super) items: &'a [u8],
}

impl PaneLog {
    pub(super) fn new(worker: usize) -> Self {
        Self { worker, stored: VecDeque::new(), horizon: Time::MIN, writer: ViewWriter::default() }
    }

    /// The panes of all workers, oldest first.
    pub(super) fn load<'a>(
        &mut self,
        stored: &'a StoredViews<'_>,
    ) -> Result<Vec<StoredPane<'a>>, CodecError> {
        let mut entries = Vec::new();
        for entry in stored.entries(PANES_VIEW) {
            let Entry { key, value } = entry?;
            entries.push((PaneId::decode(key)?, value));
        }
        entries.sort_by_key(|(id, _)| *id);

        let mut panes = Vec::new();
        for (id, items) in entries {
            let is_inherited = id.writer % stored.router.workers == self.worker;
            if is_inherited {
                self.stored.push_back(id);
            }
            panes.push(StoredPane { time: id.time, is_inherited, items });
        }
        Ok(panes)
    }

    /// Removes the panes that have left, and adds those of `new` that have not.
    pub(super) fn save<'a, T: Storable>(
        &mut self,
        new: impl IntoIterator<Item = &'a Pane<T>>,
        views: &mut NamedChanges,
    ) -> Result<(), CodecError> {
        while let Some(id) = self.stored.pop_front_if(|id| id.time <= self.horizon) {
            self.writer.remove(&id.encode()?);
        }
        for pane in new {
            if pane.time > self.horizon {
                let id = PaneId { time: pane.time, writer: self.worker };
                self.writer.put(&id.encode()?, &pane.items)?;
                self.stored.push_back(id);
            }
        }
        hand_over(views, PANES_VIEW, &mut self.writer.changes);
        Ok(())
    }
}

impl PaneId {
    fn encode(self) -> Result<Vec<u8>, CodecError> {
        codec::to_vec(&(self.time, self.writer))
    }

    fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        let (time, writer) = codec::decode(bytes)?;
        Ok(Self { time, writer })
    }
}
