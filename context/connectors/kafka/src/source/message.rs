use std::cell::Cell;

use microbeat_dstream::{BoxError, Data, Emitter, Text, Time};
use serde::{Deserialize, Serialize};

use crate::framing::RegistryError;
use crate::native::Fetched;
use crate::partition::TopicPartition;

/// What a record weighs beyond its key and value.
const RECORD_OVERHEAD_BYTES: usize = 32;

pub(super) type Decode<T> = dyn Fn(&Message<'_>) -> Result<Option<T>, BoxError> + Send + Sync;

/// A Kafka record, borrowed while it is decoded.
pub struct Message<'a> {
    partition: &'a TopicPartition,
    record: &'a Fetched,
    has_met_invalid_header: Cell<bool>,
}

impl Message<'_> {
    /// Its topic.
    pub fn topic(&self) -> &str {
        &self.partition.topic
    }

    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.partition.id
    }

    /// Its offset.
    pub fn offset(&self) -> i64 {
        self.record.offset()
    }

    /// Its timestamp.
    pub fn timestamp(&self) -> Option<Time> {
        self.record.timestamp_millis().map(Time::from_millis)
    }

    /// Its key.
    pub fn key(&self) -> Option<&[u8]> {
        self.record.key()
    }

    /// Its value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.record.value()
    }

    /// Its headers, in order. If the name of one is not UTF-8, the record becomes a bad record.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        (0..).map_while(|index| {
            let (name, value) = self.record.header(index)?;
            let name = name.to_str().inspect_err(|_| self.has_met_invalid_header.set(true));
            Some((name.ok()?, value))
        })
    }
}

/// What became of a record that was to be decoded.
pub(super) enum Outcome {
    /// It was passed on, passed over or rejected, and takes about so many bytes.
    Used { bytes: usize },
    /// It must be tried again, for this reason.
    Postponed(String),
}

#[inline]
pub(super) fn emit<T: Data>(
    decode: &Decode<T>,
    partition: &TopicPartition,
    record: &Fetched,
    out: &mut Emitter<'_, T>,
) -> Result<Outcome, BoxError> {
    let message = Message { partition, record, has_met_invalid_header: Cell::new(false) };
    let mut decoded = decode(&message);
    if message.has_met_invalid_header.get() {
        decoded = Err("the name of a header is not UTF-8".into());
    }
    let value = record.value().unwrap_or_default();
    match decoded {
        Ok(Some(decoded)) => out.emit(decoded)?,
        Ok(None) => {}
        Err(cause) => match cause.downcast_ref() {
            Some(RegistryError::Away(reason)) => return Ok(Outcome::Postponed(reason.clone())),
            Some(RegistryError::Denied(_)) => return Err(cause),
            None => {
                out.reject(format!("offset {} of {partition}", record.offset()), cause, value)?
            }
        },
    }
    let bytes = RECORD_OVERHEAD_BYTES + record.key().map_or(0, <[u8]>::len) + value.len();
    out.weigh(bytes);
    Ok(Outcome::Used { bytes })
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
