//! Kafka as a source and as a sink, exactly once.
//!
//! This crate builds on `microbeat-dstream`. It is empty without its feature `librdkafka`, which needs
//! a C compiler. Programs get both through `microbeat`'s feature `kafka`.

#![cfg(feature = "librdkafka")]

mod broker;
mod client;
mod message;
mod monitor;
mod planner;
mod reader;
mod sink;
mod source;

pub use message::{KafkaRecord, Message};
pub use reader::OffsetRange;
pub use sink::{KafkaSink, Payload};
pub use source::{KafkaSource, OffsetRanges, StartAt};
