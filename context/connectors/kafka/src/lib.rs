//! Kafka as a source and as a sink, exactly once.
//!
//! This crate builds on `microbeat-dstream`. It is empty without its feature `librdkafka`, which needs
//! a C compiler. Programs get both through `microbeat`'s feature `kafka`.
//!
//! The source has three parts:
//!
//! - The `monitor`, on a thread of its own, surveys each partition's offsets through a `broker`.
//! - The `planner` keeps each partition's position, and orders a worker to read when it has more.
//! - A `reader` on each worker obeys, and leaves the ranges that it read in the `split` for a replay.
//!
//! The `sink` writes each batch in one transaction.

#![cfg(feature = "librdkafka")]

mod broker;
mod client;
mod fetcher;
mod message;
mod monitor;
mod options;
mod pace;
mod partition;
mod planner;
mod reader;
mod sink;
mod source;
mod split;

pub use message::{KafkaRecord, Message};
pub use options::StartAt;
pub use sink::{KafkaSink, Payload};
pub use source::KafkaSource;
pub use split::{OffsetRange, OffsetRanges};
