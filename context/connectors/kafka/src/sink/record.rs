//! The records that a sink takes.

use microbeat_dstream::{Text, Time};
use serde::{Deserialize, Serialize};

use crate::source::KafkaRecord;

/// A key or a value of a Kafka record, as bytes. `None` and `()` are no key, or a tombstone.
pub trait Payload {
    /// The bytes.
    fn bytes(&self) -> Option<&[u8]>;
}

macro_rules! payloads {
    ($($type:ty),*) => {$(
        impl Payload for $type {
            #[inline]
            fn bytes(&self) -> Option<&[u8]> {
                Some(self.as_ref())
            }
        }
    )*};
}
payloads!(Text, String, Vec<u8>);

impl<P: Payload> Payload for Option<P> {
    fn bytes(&self) -> Option<&[u8]> {
        self.as_ref()?.bytes()
    }
}

impl Payload for () {
    fn bytes(&self) -> Option<&[u8]> {
        None
    }
}

/// A record for a [`KafkaSink`](crate::KafkaSink) that has more than a key and a value.
///
/// ```
/// use microbeat_dstream::Time;
/// use microbeat_kafka::ProducerRecord;
///
/// let record = ProducerRecord::new("order-7".to_owned(), "paid".to_owned())
///     .timestamp(Time::from_millis(1_800_000_000_000))
///     .header("trace", "a1b2")
///     .topic("payments");
/// assert_eq!(record.partition, None);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProducerRecord<K, V> {
    /// Its key.
    pub key: K,
    /// Its value.
    pub value: V,
    /// By default, the sink's.
    pub topic: Option<Text>,
    /// By default, the key chooses it.
    pub partition: Option<i32>,
    /// By default, the time at which it is sent.
    pub timestamp: Option<Time>,
    /// Its headers, in order.
    pub headers: Vec<(Text, Option<Vec<u8>>)>,
}

impl<K, V> ProducerRecord<K, V> {
    /// A record with nothing else set.
    pub fn new(key: K, value: V) -> Self {
        Self { key, value, topic: None, partition: None, timestamp: None, headers: Vec::new() }
    }

    /// Sends it to another topic than the sink's.
    pub fn topic(self, topic: impl Into<Text>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Sends it to this partition.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Gives it a timestamp, of which Kafka keeps the whole milliseconds.
    pub fn timestamp(self, timestamp: Time) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<Text>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }
}

/// A copy for the sink's topic, with the same partition, timestamp and headers.
impl From<KafkaRecord> for ProducerRecord<Option<Vec<u8>>, Option<Vec<u8>>> {
    fn from(record: KafkaRecord) -> Self {
        let KafkaRecord { partition, timestamp, key, value, headers, .. } = record;
        Self { key, value, topic: None, partition: Some(partition), timestamp, headers }
    }
}

/// All that a record has besides its key and value.
pub(super) type Attributes = ProducerRecord<(), ()>;

/// A pair of key and value, or a [`ProducerRecord`].
pub trait Produce {
    /// The type of its key.
    type Key;
    /// The type of its value.
    type Value;

    /// Takes it apart. A pair has nothing else.
    fn into_parts(self) -> (Self::Key, Self::Value, Option<ProducerRecord<(), ()>>);
}

impl<K, V> Produce for (K, V) {
    type Key = K;
    type Value = V;

    #[inline]
    fn into_parts(self) -> (K, V, Option<Attributes>) {
        (self.0, self.1, None)
    }
}

impl<K, V> Produce for ProducerRecord<K, V> {
    type Key = K;
    type Value = V;

    fn into_parts(self) -> (K, V, Option<Attributes>) {
        let Self { key, value, topic, partition, timestamp, headers } = self;
        (key, value, Some(Attributes { key: (), value: (), topic, partition, timestamp, headers }))
    }
}
