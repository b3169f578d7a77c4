use microbeat_dstream::{Text, Time};
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Headers};
use serde::{Deserialize, Serialize};

/// A Kafka record, borrowed while it is decoded.
pub struct Message<'a>(pub(crate) &'a BorrowedMessage<'a>);

impl Message<'_> {
    /// Its topic.
    pub fn topic(&self) -> &str {
        self.0.topic()
    }

    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    /// Its offset.
    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    /// Its timestamp.
    pub fn timestamp(&self) -> Option<Time> {
        self.0.timestamp().to_millis().map(Time::from_millis)
    }

    /// Its key.
    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    /// Its value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    /// Its headers, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let headers = self.0.headers().into_iter().flat_map(Headers::iter);
        headers.map(|header| (header.key, header.value))
    }
}

/// A Kafka record with all that it has. See [`Message`] for the fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each field is explained at its method of `Message`")]
pub struct KafkaRecord {
    pub topic: Text,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<Time>,
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Text, Option<Vec<u8>>)>,
}

impl From<&Message<'_>> for KafkaRecord {
    fn from(message: &Message<'_>) -> Self {
        Self {
            topic: message.topic().into(),
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp(),
            key: message.key().map(Vec::from),
            value: message.value().map(Vec::from),
            headers: message
                .headers()
                .map(|(name, value)| (name.into(), value.map(Vec::from)))
                .collect(),
        }
    }
}
