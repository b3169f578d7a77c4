//! The panes of a window of batch time that keeps its records.

use std::cell::{Ref, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use microbeat_clock::Time;

use super::changes::NamedChanges;
use super::pane_log::{Pane, PaneLog};
use super::table::{StateTable, StoredViews};
use crate::data::Storable;
use crate::data::codec::{CodecError, FieldCheck};

/// This worker's panes, oldest first. After a restart, several may have the same time.
pub(crate) struct Panes<T>(pub(super) Rc<RefCell<PaneTable<T>>>);

impl<T> Panes<T> {
    /// Adds a pane that is later than all others.
    pub(crate) fn push(&mut self, pane: Pane<T>) {
        let table = &mut *self.0.borrow_mut();
        table.records += (table.count_records)(&pane.items);
        table.unsaved += 1;
        table.panes.push_back(pane);
    }

    /// Takes out the oldest pane, unless it is after `horizon`.
    pub(crate) fn pop_through(&mut self, horizon: Time) -> Option<Pane<T>> {
        let table = &mut *self.0.borrow_mut();
        table.log.horizon = horizon;
        let pane = table.panes.pop_front_if(|pane| pane.time <= horizon)?;
        table.records -= (table.count_records)(&pane.items);
        table.unsaved = table.unsaved.min(table.panes.len());
        Some(pane)
    }

    pub(crate) fn all(&self) -> Ref<'_, VecDeque<Pane<T>>> {
        Ref::map(self.0.borrow(), |table| &table.panes)
    }
}

pub(super) struct PaneTable<T> {
    count_records: fn(&[T]) -> usize,
    panes: VecDeque<Pane<T>>,
    records: usize,
    /// So many of the newest panes are not in the checkpoint.
    unsaved: usize,
    log: PaneLog,
}

impl<T> PaneTable<T> {
    pub(super) fn new(count_records: fn(&[T]) -> usize, log: PaneLog) -> Self {
        Self { count_records, panes: VecDeque::new(), records: 0, unsaved: 0, log }
    }
}

impl<T: Storable> StateTable for PaneTable<T> {
    fn load(&mut self, stored: &StoredViews<'_>) -> Result<(), CodecError> {
        let mut check = FieldCheck::default();
        for pane in self.log.load(stored)? {
            if pane.is_inherited {
                let items: Vec<T> = check.decode(pane.items)?;
                self.records += (self.count_records)(&items);
                self.panes.push_back(Pane { time: pane.time, items });
            }
        }
        Ok(())
    }

    fn save(&mut self, views: &mut NamedChanges) -> Result<(), CodecError> {
        let first_unsaved = self.panes.len() - std::mem::take(&mut self.unsaved);
        self.log.save(self.panes.range(first_unsaved..), views)
    }

    fn len(&self) -> usize {
        self.records
    }
}
