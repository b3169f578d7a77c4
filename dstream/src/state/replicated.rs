//! State without a key.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use super::changes::NamedChanges;
use super::table::{StateTable, StoredViews, hand_over};
use super::view::ViewWriter;
use crate::data::Storable;
use crate::data::codec::{self, CodecError, FieldCheck};

/// A value that all workers set alike. Each loads it, and worker 0 saves it.
pub(crate) struct Replicated<T>(pub(super) Rc<RefCell<ReplicatedTable<T>>>);

impl<T: PartialEq> Replicated<T> {
    pub(crate) fn get(&self) -> Ref<'_, T> {
        Ref::map(self.0.borrow(), |table| &table.value)
    }

    pub(crate) fn set(&mut self, value: T) {
        let table = &mut *self.0.borrow_mut();
        table.is_changed |= table.value != value;
        table.value = value;
    }
}

pub(super) struct ReplicatedTable<T> {
    view: &'static str,
    value: T,
    is_changed: bool,
    /// Only worker 0 has one.
    writer: Option<ViewWriter>,
}

impl<T> ReplicatedTable<T> {
    pub(super) fn new(view: &'static str, value: T, worker: usize) -> Self {
        Self { view, value, is_changed: false, writer: (worker == 0).then(ViewWriter::default) }
    }
}

impl<T: Storable> StateTable for ReplicatedTable<T> {
    fn load(&mut self, stored: &StoredViews<'_>) -> Result<(), CodecError> {
        if let Some(entry) = stored.entries(self.view).next() {
            self.value = FieldCheck::default().decode(entry?.value)?;
        }
        Ok(())
    }

    fn save(&mut self, views: &mut NamedChanges) -> Result<(), CodecError> {
        if let Some(writer) = &mut self.writer
            && std::mem::take(&mut self.is_changed)
        {
            writer.put(&codec::to_vec(&())?, &self.value)?;
            hand_over(views, self.view, &mut writer.changes);
        }
        Ok(())
    }

    fn len(&self) -> usize {
        0
    }
}
