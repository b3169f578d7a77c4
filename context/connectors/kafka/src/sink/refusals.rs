//! Finds the records of a batch that the brokers will never take.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use microbeat_dstream::{BoxError, SinkContext};

use super::encoded::Outgoing;
use crate::broker::{Broker, OnUnknownTopic, Topics};
use crate::client::REQUEST_TIMEOUT;

/// What is known of the records in one batch, each by its number.
#[derive(Default)]
pub(super) struct Refusals {
    refused: BTreeSet<usize>,
    /// For each topic, a size from which on it takes no record.
    too_large_from: BTreeMap<String, usize>,
    /// A topic that does not exist has none.
    partition_counts: HashMap<String, usize>,
}

impl Refusals {
    /// Says whether to send a record. One that is refused goes to the bad-record policy, once.
    #[inline]
    pub(super) fn admit(
        &mut self,
        number: usize,
        topic: &str,
        record: &Outgoing<'_>,
        broker: &Broker,
        context: &SinkContext,
    ) -> Result<bool, BoxError> {
        if self.refused.contains(&number) {
            return Ok(false);
        }
        if self.too_large_from.get(topic).is_some_and(|&size| record.size() >= size) {
            self.refuse_as_too_large(number, topic, record, context)?;
            return Ok(false);
        }
        if record.attributes.is_some()
            && let Some(cause) = self.fault_in_attributes(topic, record, broker)?
        {
            self.refused.insert(number);
            context.reject(record.describe(), cause)?;
            return Ok(false);
        }
        Ok(true)
    }

    pub(super) fn refuse_as_too_large(
        &mut self,
        number: usize,
        topic: &str,
        record: &Outgoing<'_>,
        context: &SinkContext,
    ) -> Result<(), BoxError> {
        self.refused.insert(number);
        let size = record.size();
        let cause = format!(
            "at {size} bytes it is too large for `max.message.bytes` of the topic {topic:?}"
        );
        context.reject(record.describe(), cause)
    }

    /// Spares the larger records of this batch an attempt of their own.
    pub(super) fn note_limit(&mut self, topic: &str, size: usize) {
        self.too_large_from.insert(topic.to_owned(), size);
    }

    fn fault_in_attributes(
        &mut self,
        topic: &str,
        record: &Outgoing<'_>,
        broker: &Broker,
    ) -> Result<Option<String>, BoxError> {
        let timestamp = record.attributes.and_then(|attributes| attributes.timestamp);
        // librdkafka would put the present time in place of 0.
        if let Some(time) = timestamp.filter(|time| time.as_millis() <= 0) {
            return Ok(Some(format!("its timestamp, {}, is not after the epoch", time.rfc3339())));
        }
        if record.topic().is_none() && record.partition().is_none() {
            return Ok(None);
        }
        if !self.partition_counts.contains_key(topic) {
            self.partition_counts.insert(topic.to_owned(), count_partitions(topic, broker)?);
        }
        Ok(match (self.partition_counts[topic], record.partition()) {
            (0, _) => Some(format!("there is no topic {topic:?}")),
            (count, Some(id)) if !(0..count as i32).contains(&id) => {
                Some(format!("the topic {topic:?} has {count} partitions, so none is number {id}"))
            }
            _ => None,
        })
    }
}

fn count_partitions(topic: &str, broker: &Broker) -> Result<usize, BoxError> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if topic.is_empty() || topic.len() > 249 || !topic.bytes().all(is_legal) {
        return Ok(0);
    }
    let described = broker.describe(
        &Topics::Named(vec![topic.into()]),
        OnUnknownTopic::Skip,
        REQUEST_TIMEOUT,
    )?;
    Ok(described.first().map_or(0, |topic| topic.partitions.len()))
}
