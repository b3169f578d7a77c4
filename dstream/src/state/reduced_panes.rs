//! The panes of a window that reduces: a value for each key in each, and each key's total over all.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use microbeat_clock::Time;

use super::changes::NamedChanges;
use super::pane_log::{Pane, PaneLog};
use super::table::{StateTable, StoredViews};
use super::window_totals::WindowTotals;
use crate::data::codec::{CodecError, FieldCheck};
use crate::data::{Key, Storable};

/// The panes of the keys that this worker owns.
pub(crate) struct ReducedPanes<K, V, F, G>(pub(super) Rc<RefCell<ReducedPaneTable<K, V, F, G>>>);

impl<K: Key, V: Storable, F: FnMut(V, V) -> V, G: FnMut(V, V) -> V> ReducedPanes<K, V, F, G> {
    /// Drains `pairs` into a pane that is later than all others.
    pub(crate) fn push(&mut self, time: Time, pairs: &mut Vec<(K, V)>) {
        if pairs.is_empty() {
            return;
        }
        let table = &mut *self.0.borrow_mut();
        table.totals.add_pane(time, pairs);
        match &mut table.unsaved {
            Some(unsaved) => {
                let items = std::mem::replace(pairs, Vec::with_capacity(pairs.len()));
                unsaved.push(Pane { time, items });
            }
            None => pairs.clear(),
        }
    }

    /// Drops the panes at or before `horizon`.
    pub(crate) fn drop_through(&mut self, horizon: Time) {
        let table = &mut *self.0.borrow_mut();
        table.log.horizon = horizon;
        table.totals.remove_through(horizon);
    }

    pub(crate) fn totals(&mut self) -> RefMut<'_, WindowTotals<K, V, F, G>> {
        RefMut::map(self.0.borrow_mut(), |table| &mut table.totals)
    }
}

pub(super) struct ReducedPaneTable<K, V, F, G> {
    pub(super) totals: WindowTotals<K, V, F, G>,
    pub(super) log: PaneLog,
    /// The panes that are not in the checkpoint. Absent without one.
    pub(super) unsaved: Option<Vec<Pane<(K, V)>>>,
}

impl<K: Key, V: Storable, F: FnMut(V, V) -> V, G: FnMut(V, V) -> V> StateTable
    for ReducedPaneTable<K, V, F, G>
{
    fn load(&mut self, stored: &StoredViews<'_>) -> Result<(), CodecError> {
        let mut check = FieldCheck::default();
        for pane in self.log.load(stored)? {
            let mut pairs: Vec<(K, V)> = check.decode(pane.items)?;
            pairs.retain(|(key, _)| stored.router.owns(key));
            self.totals.add_pane(pane.time, &pairs);
        }
        Ok(())
    }

    fn save(&mut self, views: &mut NamedChanges) -> Result<(), CodecError> {
        let Some(unsaved) = &mut self.unsaved else { return Ok(()) };
        self.log.save(&std::mem::take(unsaved), views)
    }

    fn len(&self) -> usize {
        self.totals.keys()
    }
}
