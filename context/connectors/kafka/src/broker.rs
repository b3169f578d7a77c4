//! Asks the brokers what there is, and tells them what is done.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use microbeat_dstream::BoxError;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use regex_lite::Regex;

use crate::client::{ClientSettings, Consumer, REQUEST_TIMEOUT, ServeEvents};
use crate::native::{self, Isolation, TopicDescription};
use crate::partition::{Position, TopicPartition};

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(200);
pub(crate) const BACK_OFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(RETRY_PAUSE).without_max_times();

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NoAnswer(String);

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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnUnknownTopic {
    Fail,
    Skip,
}

/// What a consumer group holds for a partition.
pub(crate) struct Committed {
    pub(crate) position: Position,
    pub(crate) metadata: String,
}

/// A client with a consumer group, which it never joins.
pub(crate) struct Broker {
    pub(crate) client: Consumer,
    pub(crate) address: String,
}

impl Broker {
    pub(crate) fn new(settings: &ClientSettings, group: &str) -> Result<Self, BoxError> {
        Ok(Self { client: settings.group_client(group)?, address: settings.brokers.clone() })
    }

    pub(crate) fn describe(
        &self,
        topics: &Topics,
        on_unknown: OnUnknownTopic,
        timeout: Duration,
    ) -> Result<Vec<TopicDescription>, BoxError> {
        self.client.serve_events();
        let mut names = match topics {
            Topics::Named(names) => names.clone(),
            Topics::Matching(pattern) => self.names_matching(pattern, timeout)?,
        };
        names.sort();
        names.dedup();
        let described = native::describe_topics(self.client.client(), &names, timeout);
        let mut known = Vec::new();
        for topic in described.map_err(|error| self.no_answer(error))? {
            match topic.error {
                None => known.push(topic),
                Some(
                    RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::InvalidTopic,
                ) if on_unknown == OnUnknownTopic::Skip => {}
                Some(code) => {
                    let Self { address, .. } = self;
                    return Err(format!(
                        "cannot use the topic {:?} at {address}: {code}",
                        topic.name
                    )
                    .into());
                }
            }
        }
        Ok(known)
    }

    fn names_matching(&self, pattern: &str, timeout: Duration) -> Result<Vec<String>, BoxError> {
        let whole_name = Regex::new(&format!("^(?:{pattern})$"))?;
        let metadata = self.client.fetch_metadata(None, timeout);
        let mut names = Vec::new();
        for topic in metadata.map_err(|error| self.no_answer(error))?.topics() {
            let is_internal = topic.name().starts_with("__");
            if whole_name.is_match(topic.name()) && !is_internal {
                names.push(topic.name().to_owned());
            }
        }
        Ok(names)
    }

    /// See [`native::list_offsets`]. If no leader answers, all partitions are left out.
    pub(crate) fn look_up<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        at: Offset,
        isolation: Isolation,
        timeout: Duration,
    ) -> BTreeMap<TopicPartition, i64> {
        self.client.serve_events();
        let found = native::list_offsets(self.client.client(), partitions, at, isolation, timeout);
        found.into_iter().flatten().collect()
    }

    /// What the group holds for any of `partitions`.
    pub(crate) fn committed<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> KafkaResult<BTreeMap<TopicPartition, Committed>> {
        let mut asked = TopicPartitionList::new();
        for partition in partitions {
            asked.add_partition(&partition.topic, partition.id);
        }
        let mut committed = BTreeMap::new();
        if asked.count() == 0 {
            return Ok(committed);
        }
        self.client.serve_events();
        let list = self.client.committed_offsets(asked, REQUEST_TIMEOUT)?;
        for (element, leader_epoch) in list.elements().iter().zip(native::leader_epochs(&list)) {
            element.error()?;
            if let Offset::Offset(next) = element.offset() {
                let position = Position { leader_epoch, ..Position::at(next) };
                let partition = TopicPartition::new(element.topic(), element.partition());
                committed
                    .insert(partition, Committed { position, metadata: element.metadata().into() });
            }
        }
        Ok(committed)
    }

    pub(crate) fn commit(&self, offsets: &TopicPartitionList) -> KafkaResult<()> {
        self.client.serve_events();
        self.client.commit(offsets, CommitMode::Sync)
    }

    /// An earlier error, such as a failed authentication, says more than the time-out that follows it.
    pub(crate) fn no_answer(&self, error: KafkaError) -> BoxError {
        self.client.serve_events();
        let message = format!("no answer from Kafka at {}: {error}", self.address);
        match self.client.context().trouble.lock().take() {
            Some(cause) => NoAnswer(format!("{message}, after {cause}")).into(),
            None => NoAnswer(message).into(),
        }
    }
}
