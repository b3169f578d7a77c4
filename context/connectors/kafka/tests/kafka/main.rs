//! The source and the sink alone, against Apache Kafka itself. Run with `cargo xtask kafka-test`.
//!
//! Tests that need a checkpoint, a stop or a second process are in `examples/tests/kafka`.

mod bad_days;
mod broker;
mod event_time;
mod java;
mod registry;
mod rights;
mod sink;
mod source;
