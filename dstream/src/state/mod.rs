//! The store: all that operators keep from one batch to the next.
//!
//! Each worker has one [`Store`]. An operator asks it for a table when it is built, and from then
//! on only reads and changes that. The store alone knows what was loaded, what has changed, and how
//! that is saved.
//!
//! | Table | Holds |
//! |---|---|
//! | [`Keyed`] | For each key, a [`key_state!`] made of views: [`Value`], [`List`] and [`Timer`] |
//! | [`Panes`] | A list of whole batches, for windows of batch time |
//! | [`ReducedPanes`] | The same with one value for each key, and each key's total over all |
//! | [`KeyedPanes`] | A value for each pane and key, for windows of event time |
//! | [`Replicated`] | One value that is the same on all workers |
//!
//! Tables hand out keys a chunk at a time and never as a lasting reference, so the store is free to
//! keep entries somewhere else than in memory.

mod changes;
mod dirty_keys;
mod format_1;
mod keyed;
mod keyed_panes;
mod list;
mod merge;
mod pane_log;
mod panes;
mod reduced_panes;
mod replicated;
mod store;
mod table;
mod timer;
mod timer_queue;
mod value;
mod view;
mod window_totals;

pub(crate) use changes::Entry;
pub use changes::{Changes, NamedChanges, StateChanges};
pub use format_1::upgrade_format_1;
pub(crate) use keyed::Keyed;
pub(crate) use keyed_panes::KeyedPanes;
pub(crate) use list::List;
pub(crate) use pane_log::Pane;
pub(crate) use panes::Panes;
pub(crate) use reduced_panes::ReducedPanes;
pub(crate) use replicated::Replicated;
pub use store::StoredState;
pub(crate) use store::{NodeState, Store};
pub(crate) use timer::Timer;
pub(crate) use value::{Pending, Value};
pub(crate) use view::{KeyState, POSITION_VIEW, View, ViewWriter, key_state};
