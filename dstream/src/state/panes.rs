//! The list that a window of batch time keeps: one entry for each batch and worker, written once and
//! removed when it leaves the window.

use std::cell::{Ref, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use microbeat_clock::Time;

use super::changes::{Entry, NamedChanges};
use super::table::{StateTable, StoredViews, hand_over};
use super::view::ViewWriter;
use crate::data::Storable;
use crate::data::codec::{self, CodecError, FieldCheck};
use crate::exchange::Router;

pub(super) const PANES_VIEW: &str = "panes";

/// This worker's panes, oldest first. After a restart, several may have the same time.
pub(crate) struct Panes<T>(pub(super) Rc<RefCell<PaneTable<T>>>);

pub(crate) struct Pane<T> {
    pub(crate) time: Time,
    pub(crate) items: Vec<T>,
}

impl<T> Panes<T> {
    /// Adds a pane that is later than all others.
    pub(crate) fn push(&mut self, pane: Pane<T>) {
        let table = &mut *self.0.borrow_mut();
        table.records += (table.layout.count_records)(&pane.items);
        table.unsaved += 1;
        table.panes.push_back(pane);
    }

    /// Takes out the oldest pane, unless it is after `horizon`.
    pub(crate) fn pop_through(&mut self, horizon: Time) -> Option<Pane<T>> {
        let table = &mut *self.0.borrow_mut();
        table.horizon = horizon;
        let pane = table.panes.pop_front_if(|pane| pane.time <= horizon)?;
        table.records -= (table.layout.count_records)(&pane.items);
        table.unsaved = table.unsaved.min(table.panes.len());
        Some(pane)
    }

    pub(crate) fn all(&self) -> Ref<'_, VecDeque<Pane<T>>> {
        Ref::map(self.0.borrow(), |table| &table.panes)
    }
}

/// What the store must know about the items of a pane.
pub(super) struct PaneLayout<T> {
    pub(super) count_records: fn(&[T]) -> usize,
    /// Whether an item belongs on this worker. Without it, a stored pane goes to any one worker whole.
    pub(super) is_owned: Option<fn(Router, &T) -> bool>,
}

pub(super) struct PaneTable<T> {
    layout: PaneLayout<T>,
    worker: usize,
    panes: VecDeque<Pane<T>>,
    records: usize,
    /// So many of the newest panes are not in the checkpoint.
    unsaved: usize,
    /// The stored panes that this worker must remove, oldest first.
    stored: VecDeque<PaneId>,
    /// Panes at or before this time have left.
    horizon: Time,
    writer: ViewWriter,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PaneId {
    time: Time,
    writer: usize,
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

impl<T> PaneTable<T> {
    pub(super) fn new(layout: PaneLayout<T>, worker: usize) -> Self {
        Self {
            layout,
            worker,
            panes: VecDeque::new(),
            records: 0,
            unsaved: 0,
            stored: VecDeque::new(),
            horizon: Time::MIN,
            writer: ViewWriter::default(),
        }
    }
}

impl<T: Storable> StateTable for PaneTable<T> {
    fn load(&mut self, stored: &StoredViews<'_>) -> Result<(), CodecError> {
        let mut entries = Vec::new();
        for entry in stored.entries(PANES_VIEW) {
            let Entry { key, value } = entry?;
            entries.push((PaneId::decode(key)?, value));
        }
        entries.sort_by_key(|(id, _)| *id);

        let mut check = FieldCheck::default();
        for (id, value) in entries {
            let is_inherited = id.writer % stored.router.workers == self.worker;
            if is_inherited {
                self.stored.push_back(id);
            } else if self.layout.is_owned.is_none() {
                continue;
            }
            let mut items: Vec<T> = check.decode(value)?;
            if let Some(is_owned) = self.layout.is_owned {
                items.retain(|item| is_owned(stored.router, item));
                items.shrink_to_fit();
            }
            self.records += (self.layout.count_records)(&items);
            self.panes.push_back(Pane { time: id.time, items });
        }
        Ok(())
    }

    fn save(&mut self, views: &mut NamedChanges) -> Result<(), CodecError> {
        while let Some(id) = self.stored.pop_front_if(|id| id.time <= self.horizon) {
            self.writer.remove(&id.encode()?);
        }
        let first_unsaved = self.panes.len() - std::mem::take(&mut self.unsaved);
        for pane in self.panes.range(first_unsaved..) {
            let id = PaneId { time: pane.time, writer: self.worker };
            self.writer.put(&id.encode()?, &pane.items)?;
            self.stored.push_back(id);
        }
        hand_over(views, PANES_VIEW, &mut self.writer.changes);
        Ok(())
    }

    fn len(&self) -> usize {
        self.records
    }
}
