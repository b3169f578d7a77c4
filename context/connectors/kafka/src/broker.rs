//! Asks the brokers what there is, and tells them what is done.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use microbeat_dstream::BoxError;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::{Metadata, MetadataTopic};
use regex_lite::Regex;

use crate::client::{ClientSettings, Consumer, REQUEST_TIMEOUT};
use crate::partition::{Offsets, TopicPartition, from_list, to_list};

const BACK_OFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(200)).without_max_times();
/// How long to wait for each error that librdkafka has queued, and how many of them to look at.
const QUEUED_ERROR_WAIT: Duration = Duration::from_millis(50);
const MAX_QUEUED_ERRORS: usize = 100;

/// Rides out the elections that follow a broker's start or a topic's creation.
pub(crate) fn retry_briefly<R>(
    request: impl FnMut() -> Result<R, BoxError>,
) -> Result<R, BoxError> {
    let began = Instant::now();
    request.retry(BACK_OFF).when(|_| began.elapsed() < REQUEST_TIMEOUT / 3).call()
}

#[derive(Clone)]
pub(crate) enum Topics {
    Named(Vec<String>),
    Matching(String),
}

impl Topics {
    pub(crate) fn has_name(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == topic),
            Self::Matching(_) => false,
        }
    }
}

/// The offsets at which each partition could be read, at some time after `asked_at`.
pub(crate) struct Survey {
    pub(crate) asked_at: Instant,
    pub(crate) valid_offsets: BTreeMap<TopicPartition, RangeInclusive<i64>>,
    /// Where each partition ends with its open transactions. It is empty unless those are watched.
    pub(crate) high_watermarks: Offsets,
}

#[derive(Clone, Copy, PartialEq)]
enum OnUnknownTopic {
    Fail,
    Skip,
}

pub(crate) struct Broker {
    pub(crate) consumer: Consumer,
    pub(crate) address: String,
    topics: Topics,
    /// librdkafka asks for offsets at its client's isolation level, so high watermarks need another.
    uncommitted_observer: Option<Consumer>,
}

impl Broker {
    pub(crate) fn new(
        client: &ClientSettings,
        group: &str,
        topics: Topics,
    ) -> Result<Self, BoxError> {
        Ok(Self {
            consumer: client.consumer(group)?,
            address: client.brokers.clone(),
            topics,
            uncommitted_observer: None,
        })
    }

    /// Makes surveys find the high watermarks too.
    pub(crate) fn watch_transactions(&mut self, client: &ClientSettings) -> Result<(), BoxError> {
        self.uncommitted_observer = Some(client.uncommitted_observer()?);
        Ok(())
    }

    /// The partitions of all topics. A topic that is unknown is an error.
    pub(crate) fn require_partitions(&self) -> Result<Vec<TopicPartition>, BoxError> {
        self.list_partitions(REQUEST_TIMEOUT, OnUnknownTopic::Fail)
    }

    /// The partitions of those topics that exist.
    pub(crate) fn existing_partitions(
        &self,
        timeout: Duration,
    ) -> Result<Vec<TopicPartition>, BoxError> {
        self.list_partitions(timeout, OnUnknownTopic::Skip)
    }

    fn list_partitions(
        &self,
        timeout: Duration,
        on_unknown: OnUnknownTopic,
    ) -> Result<Vec<TopicPartition>, BoxError> {
        let mut partitions = Vec::new();
        match &self.topics {
            Topics::Named(names) => {
                for name in names {
                    for topic in self.metadata(Some(name), timeout)?.topics() {
                        partitions.extend(self.partitions_of(topic, on_unknown)?);
                    }
                }
            }
            Topics::Matching(pattern) => {
                let whole_name = Regex::new(&format!("^(?:{pattern})$"))?;
                for topic in self.metadata(None, timeout)?.topics() {
                    let is_internal = topic.name().starts_with("__");
                    if whole_name.is_match(topic.name()) && !is_internal {
                        partitions.extend(self.partitions_of(topic, on_unknown)?);
                    }
                }
            }
        }
        Ok(partitions)
    }

    fn metadata(&self, topic: Option<&str>, timeout: Duration) -> Result<Metadata, BoxError> {
        self.consumer.fetch_metadata(topic, timeout).map_err(|error| self.no_answer(error))
    }

    fn partitions_of(
        &self,
        topic: &MetadataTopic,
        on_unknown: OnUnknownTopic,
    ) -> Result<Vec<TopicPartition>, BoxError> {
        let name = topic.name();
        match topic.error().map(RDKafkaErrorCode::from) {
            None => {}
            Some(RDKafkaErrorCode::UnknownTopicOrPartition)
                if on_unknown == OnUnknownTopic::Skip => {}
            Some(code) => {
                let address = &self.address;
                return Err(format!("cannot read the topic {name:?} at {address}: {code}").into());
            }
        }
        Ok(topic.partitions().iter().map(|each| TopicPartition::new(name, each.id())).collect())
    }

    /// Looks up the beginning, the end, or a timestamp that is given as an offset.
    pub(crate) fn look_up(
        &self,
        partitions: &[TopicPartition],
        at: Offset,
        timeout: Duration,
    ) -> Result<Offsets, BoxError> {
        self.look_up_with(&self.consumer, partitions, at, timeout)
    }

    fn look_up_with(
        &self,
        client: &Consumer,
        partitions: &[TopicPartition],
        at: Offset,
        timeout: Duration,
    ) -> Result<Offsets, BoxError> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let request = || {
            let asked = to_list(partitions.iter().map(|partition| (partition, at)))?;
            from_list(&client.offsets_for_times(asked, timeout)?)
        };
        request().map_err(|error| self.no_answer(error))
    }

    pub(crate) fn survey(
        &self,
        partitions: &[TopicPartition],
        timeout: Duration,
    ) -> Result<Survey, BoxError> {
        let asked_at = Instant::now();
        // These are asked for first, so that a plain write in between does not look uncommitted.
        let mut high_watermarks = Offsets::new();
        if let Some(observer) = &self.uncommitted_observer {
            // Its errors would pile up unread. The other client reports the same ones.
            while observer.poll(Duration::ZERO).is_some() {}
            high_watermarks = self.look_up_with(observer, partitions, Offset::End, timeout)?;
        }
        let beginnings = self.look_up(partitions, Offset::Beginning, timeout)?;
        let ends = self.look_up(partitions, Offset::End, timeout)?;
        let mut valid_offsets = BTreeMap::new();
        for (partition, beginning) in beginnings {
            if let Some(&end) = ends.get(&partition) {
                valid_offsets.insert(partition, beginning..=end);
            }
        }
        Ok(Survey { asked_at, valid_offsets, high_watermarks })
    }

    /// Lists the partitions anew, and surveys them.
    pub(crate) fn survey_all(&self) -> Result<Survey, BoxError> {
        self.survey(&self.existing_partitions(REQUEST_TIMEOUT)?, REQUEST_TIMEOUT)
    }

    /// The offsets that the consumer group has for any of `partitions`.
    pub(crate) fn group_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets, BoxError> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let request = || {
            let asked = to_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
            from_list(&self.consumer.committed_offsets(asked, REQUEST_TIMEOUT)?)
        };
        request().map_err(|error| self.no_answer(error))
    }

    pub(crate) fn commit_to_group(&self, offsets: &Offsets) -> KafkaResult<()> {
        let offsets = offsets.iter().map(|(partition, &next)| (partition, Offset::Offset(next)));
        self.consumer.commit(&to_list(offsets)?, CommitMode::Sync)
    }

    fn no_answer(&self, error: KafkaError) -> BoxError {
        let message = format!("no answer from Kafka at {}: {error}", self.address);
        match self.last_queued_error() {
            Some(cause) => format!("{message}, after {cause}").into(),
            None => message.into(),
        }
    }

    /// A queued error, such as a failed authentication, says more than the time-out that follows it.
    fn last_queued_error(&self) -> Option<RDKafkaErrorCode> {
        let mut last = None;
        for _ in 0..MAX_QUEUED_ERRORS {
            let Some(Err(error)) = self.consumer.poll(QUEUED_ERROR_WAIT) else { break };
            match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::AllBrokersDown) => {}
                Some(code) => last = Some(code),
                None => break,
            }
        }
        last
    }
}
