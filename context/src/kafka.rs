//! Kafka as a source and as a sink, exactly once. Needs the feature `kafka`.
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

pub use microbeat_kafka::{
    KafkaRecord, KafkaSink, KafkaSource, Message, OffsetRange, OffsetRanges, Payload, StartAt,
};
