//! The source and the sink alone, against Apache Kafka itself. Run with `cargo xtask kafka-test`.
//!
//! Tests that need a checkpoint, a stop or a second process are in `examples/tests/kafka`.

mod broker;
mod event_time;
mod sink;
mod source;
