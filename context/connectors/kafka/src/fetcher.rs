//! A consumer of one topic, and the queues that its records arrive in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::BoxError;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;

use crate::client::{Consumer, KafkaEvents};
use crate::options::SourceOptions;

/// To choose which partition is read next, each needs a queue of its own. Pausing the others would
/// not do, because librdkafka throws away what it has fetched for a partition that is paused.
pub(crate) struct Fetcher {
    /// These come first, since a queue must be dropped before its consumer.
    queues: BTreeMap<i32, PartitionQueue<KafkaEvents>>,
    pub(crate) consumer: Arc<Consumer>,
    /// The partitions that have their own queues. librdkafka never joins such a queue again.
    pub(crate) apart: Vec<i32>,
}

impl Fetcher {
    pub(crate) fn new(options: &SourceOptions, apart: Vec<i32>) -> Result<Self, BoxError> {
        let consumer = match apart.len() {
            0 => options.client.consumer(&options.group)?,
            queues => options.client.consumer_with_queues(&options.group, queues)?,
        };
        Ok(Self { queues: BTreeMap::new(), consumer: Arc::new(consumer), apart })
    }

    pub(crate) fn assign(
        &mut self,
        topic: &str,
        list: &TopicPartitionList,
    ) -> Result<(), BoxError> {
        // A queue that was split off after the assignment could be overtaken by the common one.
        for &partition in &self.apart {
            let queue = self.consumer.split_partition_queue(topic, partition);
            self.queues.insert(partition, queue.ok_or("librdkafka has no queue for a partition")?);
        }
        Ok(self.consumer.assign(list)?)
    }

    /// Polls a partition's own queue, or with `None` the common one.
    #[inline]
    pub(crate) fn poll(
        &self,
        partition: Option<i32>,
        wait: Duration,
    ) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        match partition {
            Some(partition) => self.queues.get(&partition)?.poll(wait),
            None => self.consumer.poll(wait),
        }
    }
}
