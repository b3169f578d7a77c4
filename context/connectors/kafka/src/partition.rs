//! Places in Kafka, as checkpoints hold them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One partition of one topic. Checkpoints hold it as a pair.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(String, i32)", into = "(String, i32)")]
pub(crate) struct TopicPartition {
    pub(crate) topic: String,
    pub(crate) id: i32,
}

/// Tells apart topics that have had the same name.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TopicId(pub(crate) [i64; 2]);

/// An offset, with what shows whether the log before it is still the one that was read.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) next: i64,
    /// The epoch of the leader that wrote the offset before `next`, if that is known.
    pub(crate) leader_epoch: Option<i32>,
    pub(crate) topic_id: Option<TopicId>,
}

impl Position {
    pub(crate) fn at(next: i64) -> Self {
        Self { next, leader_epoch: None, topic_id: None }
    }

    /// Whether it was a position in an earlier topic than the one that has `id`.
    pub(crate) fn is_from_before(&self, id: Option<TopicId>) -> bool {
        self.topic_id.zip(id).is_some_and(|(own, other)| own != other)
    }
}

impl TopicPartition {
    pub(crate) fn new(topic: &str, id: i32) -> Self {
        Self { topic: topic.to_owned(), id }
    }

    /// The number that watermarks know it by. Checkpoints hold it, so it must not change.
    pub(crate) fn watermark_id(&self) -> u64 {
        u64::from(crc32fast::hash(self.topic.as_bytes())) << 32 | u64::from(self.id.cast_unsigned())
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
