//! Follows the event time of each partition, and works out from that how far each `event_time`
//! node's stream has come.
//!
//! This runs on the leader, which alone knows which partitions have input waiting or have fallen
//! silent. What it decides is logged with the batch, so that a replay closes the same windows.

mod input;
mod track;
mod tracker;

pub(super) use input::SourceStatus;
pub(super) use tracker::{EVENT_TIME, Watermarks};
