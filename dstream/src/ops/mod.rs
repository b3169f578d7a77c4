//! The operators. Each file holds a primitive and the methods that are composed from it.

mod aggregate;
mod combine;
mod foreach;
mod group;
mod join;
mod lookup;
mod map;
mod map_with_state;
mod partitions;
mod print;
mod reduce_window;
mod shuffle;
mod side;
mod state_options;
mod top_k;
mod union;
mod update_state;
mod window;

pub(crate) use combine::Combiner;
pub use lookup::LookupTable;
pub use map_with_state::{MapWithStateDStream, State};
pub(crate) use reduce_window::common_divisor;
pub(crate) use side::Side;
pub use update_state::UpdateStateDStream;
