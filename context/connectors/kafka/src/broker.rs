//! Asks the brokers what there is, and tells them what is done.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use microbeat_dstream::BoxError;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use crate::client::{Consumer, REQUEST};

const PAUSE: Duration = Duration::from_millis(50);

/// A topic, and one of its partitions.
pub(crate) type Partition = (String, i32);
pub(crate) type Offsets = BTreeMap<Partition, i64>;

#[derive(Clone)]
pub(crate) enum Topics {
    Named(Vec<String>),
    Matching(String),
}

/// The valid offsets of each partition, as they were after `asked`.
pub(crate) struct Survey {
    pub(crate) asked: Instant,
    pub(crate) ranges: BTreeMap<Partition, (i64, i64)>,
}

pub(crate) struct Broker {
    pub(crate) consumer: Consumer,
    pub(crate) address: String,
    pub(crate) topics: Topics,
}

pub(crate) fn list<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    offsets.into_iter().try_for_each(|((topic, partition), offset)| {
        list.add_partition_offset(topic, *partition, offset)
    })?;
    Ok(list)
}

/// The offsets in `list` that are numbers.
pub(crate) fn numbers(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert((element.topic().to_owned(), element.partition()), offset);
        }
    }
    Ok(offsets)
}

impl Broker {
    /// A topic that is unknown is an error.
    pub(crate) fn all_partitions(&self) -> Result<Vec<Partition>, BoxError> {
        self.list_partitions(REQUEST, |_| false)
    }

    /// A topic that is unknown is left out.
    pub(crate) fn partitions(&self, timeout: Duration) -> Result<Vec<Partition>, BoxError> {
        self.list_partitions(timeout, |code| code == RDKafkaErrorCode::UnknownTopicOrPartition)
    }

    fn list_partitions(
        &self,
        timeout: Duration,
        is_harmless: fn(RDKafkaErrorCode) -> bool,
    ) -> Result<Vec<Partition>, BoxError> {
        let (asked, pattern): (Vec<_>, _) = match &self.topics {
            Topics::Named(names) => (names.iter().map(|name| Some(&name[..])).collect(), None),
            Topics::Matching(pattern) => {
                (vec![None], Some(regex_lite::Regex::new(&format!("^(?:{pattern})$"))?))
            }
        };
        let mut partitions = Vec::new();
        for name in asked {
            let metadata = self
                .consumer
                .fetch_metadata(name, timeout)
                .map_err(|error| self.unreachable(error))?;
            let is_wanted = |name: &str| {
                pattern
                    .as_ref()
                    .is_none_or(|pattern| pattern.is_match(name) && !name.starts_with("__"))
            };
            for topic in metadata.topics().iter().filter(|topic| is_wanted(topic.name())) {
                if let Some(error) =
                    topic.error().map(RDKafkaErrorCode::from).filter(|&code| !is_harmless(code))
                {
                    return Err(format!(
                        "cannot read the topic {:?} at {}: {}",
                        topic.name(),
                        self.address,
                        error
                    )
                    .into());
                }
                partitions.extend(
                    topic
                        .partitions()
                        .iter()
                        .map(|partition| (topic.name().to_owned(), partition.id())),
                );
            }
        }
        Ok(partitions)
    }

    /// Looks up the beginning, the end, or a timestamp given as an offset.
    pub(crate) fn look_up(
        &self,
        partitions: &[Partition],
        at: Offset,
        timeout: Duration,
    ) -> Result<Offsets, BoxError> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let found = list(partitions.iter().map(|partition| (partition, at)))
            .and_then(|list| self.consumer.offsets_for_times(list, timeout));
        found.and_then(|found| numbers(&found)).map_err(|error| self.unreachable(error))
    }

    pub(crate) fn survey(
        &self,
        partitions: &[Partition],
        timeout: Duration,
    ) -> Result<Survey, BoxError> {
        let asked = Instant::now();
        let (low, high) = (
            self.look_up(partitions, Offset::Beginning, timeout)?,
            self.look_up(partitions, Offset::End, timeout)?,
        );
        Ok(Survey {
            asked,
            ranges: low
                .into_iter()
                .filter_map(|(partition, low)| {
                    high.get(&partition).map(|&high| (partition, (low, high)))
                })
                .collect(),
        })
    }

    /// Rides out the elections that follow a broker's start or a topic's creation.
    pub(crate) fn insist<R>(
        &self,
        ask: impl Fn(&Self) -> Result<R, BoxError>,
    ) -> Result<R, BoxError> {
        let began = Instant::now();
        loop {
            match ask(self) {
                Err(_) if began.elapsed() < REQUEST / 3 => std::thread::sleep(4 * PAUSE),
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn unreachable(&self, error: rdkafka::error::KafkaError) -> BoxError {
        // Such as a failed authentication, which says more than the time-out that follows it.
        let reported =
            std::iter::from_fn(|| self.consumer.poll(PAUSE)?.err()?.rdkafka_error_code());
        let detail = reported
            .take(100)
            .filter(|&code| code != RDKafkaErrorCode::AllBrokersDown)
            .last()
            .map(|code| format!(", after {code}"));
        format!("no answer from Kafka at {}: {error}{}", self.address, detail.unwrap_or_default())
            .into()
    }

    pub(crate) fn commit(&self, offsets: &Offsets) -> KafkaResult<()> {
        self.consumer.commit(
            &list(offsets.iter().map(|(partition, &offset)| (partition, Offset::Offset(offset))))?,
            CommitMode::Sync,
        )
    }
}
