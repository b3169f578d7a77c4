//! Event time: operators that go by when things happened.
//!
//! `event_time` stamps records and notes the latest time in each partition. Each stateful operator
//! here sits behind a gate, which keeps its watermark and turns late records aside.

mod aggregate;
mod dedup;
mod gate;
mod grid;
mod join;
mod results;
mod sessions;
mod span;
mod stamp;
mod stream;
mod windows;

pub use aggregate::EventWindows;
pub use results::EventResults;
pub use span::Span;
pub use stream::EventStream;
