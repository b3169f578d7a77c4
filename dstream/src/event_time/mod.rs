//! Event time: operators that go by when things happened.
//!
//! A watermark travels along each edge. An `event_time` node stamps records, and publishes the
//! frontier that the leader has worked out from its partitions. Each stateful operator here sits
//! behind a gate, which takes the least of the frontiers before it as its watermark and turns late
//! records aside. The operator then publishes that, held back by what it may still emit.

mod aggregate;
mod as_of;
mod calendar;
mod dedup;
mod format_1;
mod gate;
mod grid;
mod join;
mod lateness;
mod process;
mod results;
mod sessions;
mod span;
mod stage;
mod stamp;
mod stream;
mod watermark;
mod windows;

pub use aggregate::EventWindows;
pub use join::Within;
pub use process::{Call, KeyContext};
pub use results::{EventResults, Firing};
pub use span::Span;
pub use stream::EventStream;
