//! The operators. Each file holds a primitive and the methods that are composed from it.

mod aggregate;
mod combine;
mod foreach;
mod join;
mod keyed;
mod lookup;
mod map;
mod map_with_state;
mod panes;
mod partitions;
mod reduce_window;
mod shuffle;
mod union;
mod update_state;
mod window;

pub(crate) use combine::Combiner;
pub(crate) use join::Side;
pub(crate) use keyed::Keyed;
pub use lookup::LookupTable;
pub use map_with_state::{MapWithStateDStream, State};
pub(crate) use reduce_window::common_divisor;
pub use update_state::UpdateStateDStream;
