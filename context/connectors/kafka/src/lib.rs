//! Kafka as a source and as a sink, exactly once.
//!
//! This crate builds on `microbeat-dstream`. It is empty without its feature `librdkafka`, which needs
//! a C compiler. Programs get both through `microbeat`'s feature `kafka`.
//!
//! The `source` has three parts:
//!
//! - The `monitor`, on threads of its own, surveys each partition's offsets through a `broker`.
//! - The `planner` keeps each partition's position, and orders a worker to read when it has more.
//! - A `reader` on each worker obeys, and leaves the ranges that it read in the `split` for a replay.
//!
//! The `sink` encodes records on the workers, and writes each batch in a transaction that also commits
//! a marker. `native` has the calls of librdkafka that `rdkafka` does not wrap.

#![cfg(feature = "librdkafka")]

mod broker;
mod client;
mod framing;
mod native;
mod partition;
#[cfg(feature = "registry")]
mod registry;
mod sink;
mod source;

pub use client::OAuthToken;
#[cfg(feature = "registry")]
pub use registry::SchemaRegistry;
pub use sink::{KafkaSink, Payload, ProducerRecord, encoding};
pub use source::{KafkaRecord, KafkaSource, Message, OffsetRange, OffsetRanges, StartAt};
