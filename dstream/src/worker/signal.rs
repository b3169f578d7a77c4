//! A typed line from one node to later ones on the same worker.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

/// What a node tells its descendants beside its records, such as a watermark. It sets this as it
/// closes, and they close after it.
pub(crate) struct Signal<T>(pub(super) Rc<RefCell<T>>);

impl<T> Signal<T> {
    pub(crate) fn set(&self, value: T) {
        self.0.replace(value);
    }

    pub(crate) fn get(&self) -> Ref<'_, T> {
        self.0.borrow()
    }
}
