//! Routing and barriers between workers. No other code names timely.

mod links;
mod mesh;
mod packed;
mod routing;

pub(crate) use links::{Endpoint, Network, NetworkThreads, connect};
pub use links::{Link, Peers};
pub(crate) use mesh::{Inbox, Mesh};
pub(crate) use packed::Packed;
pub(crate) use routing::{KeyOrder, Router};
