//! What the store needs of each kind of table.

use super::changes::{Changes, Entry, NamedChanges};
use crate::data::codec::CodecError;
use crate::exchange::Router;

pub(super) trait StateTable {
    /// Takes this worker's share of what was stored. It is called once, before anything else.
    fn load(&mut self, stored: &StoredViews<'_>) -> Result<(), CodecError>;

    /// Adds what has changed since the last call to `views`.
    fn save(&mut self, views: &mut NamedChanges) -> Result<(), CodecError>;

    /// How many keys or records it holds.
    fn len(&self) -> usize;
}

/// The stored views of one operator, as all the workers of earlier runs wrote them.
pub(super) struct StoredViews<'a> {
    pub(super) views: &'a NamedChanges,
    pub(super) router: Router,
    /// See [`StoredState::may_repeat_keys`](super::StoredState::may_repeat_keys).
    pub(super) may_repeat_keys: bool,
}

impl StoredViews<'_> {
    pub(super) fn entries(
        &self,
        view: &str,
    ) -> impl Iterator<Item = Result<Entry<'_>, CodecError>> {
        self.views.get(view).into_iter().flat_map(Changes::entries)
    }
}

/// Moves `changes` to the view `name`, unless there are none.
pub(super) fn hand_over(views: &mut NamedChanges, name: &str, changes: &mut Changes) {
    if !changes.is_empty() {
        views.entry(name.to_owned()).or_default().append(std::mem::take(changes));
    }
}

pub(super) fn equal_keys() -> CodecError {
    CodecError::new("two keys that were stored apart are now equal")
}
