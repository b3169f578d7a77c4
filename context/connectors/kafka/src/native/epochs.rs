//! Leader epochs in lists of offsets.

use rdkafka::bindings as c;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::partition::{Position, TopicPartition};

pub(crate) fn position_list<'a>(
    positions: impl IntoIterator<Item = (&'a TopicPartition, &'a Position)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, position) in positions {
        let index = list.count();
        list.add_partition(&partition.topic, partition.id)
            .set_offset(Offset::Offset(position.next))?;
        // SAFETY: The list has an element at `index`, and is not borrowed.
        unsafe {
            let element = (*list.ptr()).elems.add(index);
            c::rd_kafka_topic_partition_set_leader_epoch(
                element,
                position.leader_epoch.unwrap_or(-1),
            );
        }
    }
    Ok(list)
}

/// One for each element, in order.
pub(crate) fn leader_epochs(list: &TopicPartitionList) -> impl Iterator<Item = Option<i32>> {
    (0..list.count()).map(|index| {
        // SAFETY: The list has an element at `index`.
        known(unsafe {
            c::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index))
        })
    })
}

pub(super) fn known(epoch: i32) -> Option<i32> {
    (epoch >= 0).then_some(epoch)
}
