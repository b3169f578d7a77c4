use std::collections::BTreeMap;
use std::fmt;

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

/// One partition of one topic. Checkpoints hold it as a pair.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(String, i32)", into = "(String, i32)")]
pub(crate) struct TopicPartition {
    pub(crate) topic: String,
    pub(crate) id: i32,
}

pub(crate) type Offsets = BTreeMap<TopicPartition, i64>;

impl TopicPartition {
    pub(crate) fn new(topic: &str, id: i32) -> Self {
        Self { topic: topic.to_owned(), id }
    }

    pub(crate) fn watermark_id(&self) -> u64 {
        watermark_id(&self.topic, self.id)
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of the topic {:?}", self.id, self.topic)
    }
}

impl From<(String, i32)> for TopicPartition {
    fn from((topic, id): (String, i32)) -> Self {
        Self { topic, id }
    }
}

impl From<TopicPartition> for (String, i32) {
    fn from(partition: TopicPartition) -> Self {
        (partition.topic, partition.id)
    }
}

/// The number that watermarks know a partition by. Checkpoints hold it, so it must not change.
pub(crate) fn watermark_id(topic: &str, id: i32) -> u64 {
    u64::from(crc32fast::hash(topic.as_bytes())) << 32 | u64::from(id.cast_unsigned())
}

pub(crate) fn to_list<'a>(
    offsets: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(&partition.topic, partition.id, offset)?;
    }
    Ok(list)
}

/// Leaves out the partitions whose offset is not a number.
pub(crate) fn from_list(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(TopicPartition::new(element.topic(), element.partition()), offset);
        }
    }
    Ok(offsets)
}
