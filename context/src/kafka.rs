//! Kafka as a source and as a sink, exactly once. Needs the feature `kafka`, and `kafka-registry` for
//! Avro and a schema registry.
//!
//! ```no_run
//! use microbeat::kafka::{KafkaSink, KafkaSource};
//! use microbeat::prelude::*;
//!
//! let ssc = StreamingContext::new(StreamingConf::new(), Duration::from_secs(1))?;
//! ssc.checkpoint("checkpoint")?;
//! ssc.input(KafkaSource::new("localhost:9092", "word-count", ["lines"]).text())
//!     .flat_map(|line| line.words())
//!     .count_by_value()
//!     .map_values(|count| count.to_string())
//!     .output(KafkaSink::new("localhost:9092", "word-count", "counts"));
//! # Ok::<(), microbeat::Error>(())
//! ```

#[cfg(feature = "kafka-registry")]
pub use microbeat_kafka::SchemaRegistry;
pub use microbeat_kafka::{
    KafkaRecord, KafkaSink, KafkaSource, Message, OAuthToken, OffsetRange, OffsetRanges, Payload,
    ProducerRecord, StartAt, encoding,
};
