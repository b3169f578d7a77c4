//! A transaction cannot be resumed after a crash. So each also commits a marker, which is its batch
//! time as an offset of a group of the sink's own, and a replay looks there to see what is done.
//!
//! Brokers forget old offsets. Markers are therefore set before the first batch and renewed while
//! the job runs, so that one that is missing in a replay is known to have expired.
//!
//! A marker also names its writer. That shows up a second job with the same id, and a checkpoint that
//! is behind its own output.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use microbeat_dstream::{BoxError, SinkContext, Time};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::options::SinkOptions;
use crate::broker::Broker;
use crate::partition::TopicPartition;

/// Brokers keep offsets for a minute at the least.
const RENEW_AFTER: Duration = Duration::from_secs(30);

/// What a marker vouches for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Scope {
    /// The whole batch. It stands at the first partition of the sink's topic.
    #[default]
    Batch,
    /// The batch's records for the partition that it stands at.
    Partition,
}

#[derive(Clone, Copy)]
pub(super) struct Marker {
    /// The epoch stands for no batch.
    pub(super) time: Time,
    pub(super) scope: Scope,
    pub(super) writer: Option<Writer>,
}

impl Marker {
    pub(super) fn of_no_batch(scope: Scope) -> Self {
        Self { time: Time::EPOCH, scope, writer: None }
    }

    /// The checkpoint of the job that wrote the batch.
    pub(super) fn checkpoint(&self) -> Option<u64> {
        self.writer?.checkpoint
    }
}

/// One sink, in one run of a job.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Writer {
    checkpoint: Option<u64>,
    nonce: u64,
}

impl Writer {
    pub(super) fn new(context: &SinkContext) -> Self {
        Self { checkpoint: context.checkpoint_id, nonce: RandomState::new().hash_one(context.run) }
    }
}

/// What is stored beside the offset, as JSON. Release 0.1.0 stored nothing there.
#[derive(Default, Serialize, Deserialize)]
struct Metadata {
    scope: Scope,
    writer: Option<Writer>,
}

pub(super) struct Markers {
    pub(super) broker: Broker,
    renewed_at: Instant,
}

impl Markers {
    pub(super) fn new(options: &SinkOptions) -> Result<Self, BoxError> {
        let broker = Broker::new(&options.client, &options.marker_group())?;
        Ok(Self { broker, renewed_at: Instant::now() })
    }

    pub(super) fn read<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> KafkaResult<BTreeMap<TopicPartition, Marker>> {
        let mut markers = BTreeMap::new();
        for (partition, committed) in self.broker.committed(partitions)? {
            let time = Time::from_millis(committed.position.next);
            let Metadata { scope, writer } =
                serde_json::from_str(&committed.metadata).unwrap_or_default();
            markers.insert(partition, Marker { time, scope, writer });
        }
        Ok(markers)
    }

    /// No transaction may be open that has any of these markers.
    pub(super) fn write(&self, markers: &BTreeMap<TopicPartition, Marker>) -> KafkaResult<()> {
        if markers.is_empty() {
            return Ok(());
        }
        self.broker
            .commit(&to_list(markers.iter().map(|(partition, &marker)| (partition, marker)))?)
    }

    pub(super) fn is_renewal_due(&self) -> bool {
        self.renewed_at.elapsed() >= RENEW_AFTER
    }

    /// Call it between batches, when no replay is pending. A failure is left to the next renewal.
    pub(super) fn renew(&mut self, partitions: &[TopicPartition], scope: Scope) {
        let renewed = self.read(partitions).and_then(|mut markers| {
            for partition in partitions {
                markers.entry(partition.clone()).or_insert(Marker::of_no_batch(scope));
            }
            self.write(&markers)
        });
        match renewed {
            Ok(()) => self.renewed_at = Instant::now(),
            Err(error) => self.postpone_renewal(&error),
        }
    }

    pub(super) fn postpone_renewal(&mut self, cause: &dyn Display) {
        log::warn!("cannot renew the Kafka sink's markers: {cause}");
        self.renewed_at = Instant::now();
    }
}

pub(super) fn to_list<'a>(
    markers: impl IntoIterator<Item = (&'a TopicPartition, Marker)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, Marker { time, scope, writer }) in markers {
        let mut element = list.add_partition(&partition.topic, partition.id);
        element.set_offset(Offset::Offset(time.as_millis()))?;
        let metadata = serde_json::to_string(&Metadata { scope, writer });
        element.set_metadata(metadata.expect("it has only names and integers"));
    }
    Ok(list)
}
