//! A worker's share of a topic: one consumer, which keeps fetching between splits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_dstream::{BoxError, Data, Emitter, SplitReader};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::Message;
use crate::client::{Consumer, Settings};

const SPLIT_BYTES: usize = 256 << 10;
/// What a record weighs beyond its key and value.
const OVERHEAD: usize = 32;
/// How long a split waits for records that the brokers are known to have.
const WAIT: Duration = Duration::from_millis(100);
/// A replay cannot do without its records, so it waits much longer.
const REPLAY_WAIT: Duration = Duration::from_secs(300);

pub(crate) type Decode<T> = dyn Fn(&Message<'_>) -> Result<Option<T>, BoxError> + Send + Sync;

/// Offsets `from..until` of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct OffsetRange {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    pub until: i64,
    /// Fewer than the offsets, in a compacted or transactional topic.
    pub records: u64,
}

/// Goes out as an order to read on, and comes back as the ranges that were read.
#[derive(Serialize, Deserialize)]
pub struct KafkaSplit {
    pub(crate) topic: String,
    pub(crate) worker: usize,
    /// A replay has none.
    pub(crate) order: Option<Order>,
    pub(crate) ranges: Vec<OffsetRange>,
    /// The reader has lost its place, and needs an order of a new generation.
    pub(crate) is_lost: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    /// Within a generation a reader knows better than the planner where it stands.
    pub(crate) generation: u64,
    /// For each partition, the next offset and the end as far as it is known.
    pub(crate) partitions: BTreeMap<i32, (i64, i64)>,
    pub(crate) max_records: Option<u64>,
}

struct Place {
    next: i64,
    /// The end that was known when the consumer was assigned. Any end it reports is at least that.
    first_end: i64,
    is_at_end: bool,
}

struct TopicReader {
    consumer: Consumer,
    generation: Option<u64>,
    places: BTreeMap<i32, Place>,
}

pub(crate) struct KafkaReader<T> {
    pub(crate) settings: Settings,
    pub(crate) group: String,
    pub(crate) decode: Arc<Decode<T>>,
    pub(crate) tolerates_loss: bool,
    pub(crate) topics: Topics,
}

#[derive(Default)]
pub(crate) struct Topics(HashMap<String, TopicReader>);

/// What watermarks know a partition by.
pub(crate) fn lane(topic: &str, partition: i32) -> u64 {
    u64::from(crc32fast::hash(topic.as_bytes())) << 32 | u64::from(partition.cast_unsigned())
}

/// Returns the record's weight.
fn deliver<T: Data>(
    decode: &Decode<T>,
    record: &BorrowedMessage<'_>,
    out: &mut Emitter<'_, T>,
) -> Result<usize, BoxError> {
    match decode(&Message(record)) {
        Ok(decoded) => decoded.map_or(Ok(()), |decoded| out.emit(decoded))?,
        Err(cause) => {
            let position = format!(
                "offset {} of partition {} of the topic {:?}",
                record.offset(),
                record.partition(),
                record.topic()
            );
            out.reject(position, cause, record.payload().unwrap_or_default())?;
        }
    }
    let weight = OVERHEAD + record.key_len() + record.payload_len();
    out.weigh(weight);
    Ok(weight)
}

/// Whether the consumer's offset is out of range. It rides out what is transient by itself.
fn has_lost_place(error: KafkaError) -> Result<bool, BoxError> {
    use RDKafkaErrorCode::*;
    match error {
        KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange | LogTruncation) => {
            Ok(true)
        }
        KafkaError::MessageConsumptionFatal(_)
        | KafkaError::MessageConsumption(
            TopicAuthorizationFailed | BadCompression | BadMessage | NotImplemented,
        ) => Err(error.into()),
        _ => Ok(false),
    }
}

impl TopicReader {
    fn assign(
        &self,
        topic: &str,
        offsets: impl IntoIterator<Item = (i32, i64)>,
    ) -> Result<(), KafkaError> {
        let mut list = TopicPartitionList::new();
        offsets.into_iter().try_for_each(|(partition, next)| {
            list.add_partition_offset(topic, partition, Offset::Offset(next))
        })?;
        self.consumer.assign(&list)
    }

    fn read_on<T: Data>(
        &mut self,
        order: Order,
        split: &mut KafkaSplit,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        let KafkaSplit { topic, ranges, is_lost, .. } = split;
        if self.generation.replace(order.generation) != Some(order.generation) {
            self.places = order
                .partitions
                .iter()
                .map(|(&id, &(next, first_end))| (id, Place { next, first_end, is_at_end: false }))
                .collect();
            self.assign(topic, self.places.iter().map(|(&id, place)| (id, place.next)))?;
        }
        let is_behind = |id: &i32, place: &Place| {
            order.partitions.get(id).is_some_and(|&(_, end)| place.next < end)
        };
        let (began, mut bytes, mut left, mut lane_of) =
            (Instant::now(), 0, order.max_records.unwrap_or(u64::MAX), None);
        let mut reach = |place: &mut Place, partition, until, records| {
            match ranges.last_mut().filter(|range| range.partition == partition) {
                Some(range) => (range.until, range.records) = (until, range.records + records),
                None => ranges.push(OffsetRange {
                    topic: topic.clone(),
                    partition,
                    from: place.next,
                    until,
                    records,
                }),
            }
            place.next = until;
        };
        while bytes < SPLIT_BYTES && left > 0 && !*is_lost {
            let mut event = self.consumer.poll(Duration::ZERO);
            if event.is_none()
                && bytes == 0
                && self.places.iter().any(|(id, place)| is_behind(id, place))
            {
                event = self.consumer.poll(WAIT.saturating_sub(began.elapsed()));
                // At the end, yet short of it: the last offsets hold no record. Only a consumer
                // that is assigned after they were known can prove that.
                *is_lost = event.is_none()
                    && self
                        .places
                        .iter()
                        .any(|(id, place)| place.is_at_end && is_behind(id, place));
            }
            match event {
                None => break,
                Some(Ok(record)) => {
                    let Some(place) = self
                        .places
                        .get_mut(&record.partition())
                        .filter(|place| record.offset() >= place.next)
                    else {
                        continue;
                    };
                    if lane_of.replace(record.partition()) != lane_of {
                        out.set_partition(lane(topic, record.partition()))?;
                    }
                    (bytes, left, place.is_at_end) =
                        (bytes + deliver(decode, &record, out)?, left - 1, false);
                    reach(place, record.partition(), record.offset() + 1, 1);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    let Some(place) = self.places.get_mut(&partition) else { continue };
                    // The position has passed any markers of transactions. Before the first end it may be
                    // left over from an earlier assignment.
                    let position = self
                        .consumer
                        .position()?
                        .find_partition(topic, partition)
                        .and_then(|found| found.offset().to_raw());
                    let end = place
                        .first_end
                        .max(position.filter(|_| place.next >= place.first_end).unwrap_or(0));
                    place.is_at_end = true;
                    if end > place.next {
                        reach(place, partition, end, 0);
                    }
                }
                Some(Err(error)) => *is_lost = has_lost_place(error)?,
            }
        }
        Ok(())
    }

    /// Returns how many records the range still has.
    fn replay<T: Data>(
        &mut self,
        range: &OffsetRange,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<u64, BoxError> {
        self.generation = None;
        self.assign(&range.topic, [(range.partition, range.from)])?;
        out.set_partition(lane(&range.topic, range.partition))?;
        let (began, mut found) = (Instant::now(), 0);
        while found < range.records {
            match self.consumer.poll(REPLAY_WAIT.saturating_sub(began.elapsed())) {
                None if began.elapsed() < REPLAY_WAIT => {}
                None => {
                    return Err(
                        format!("Kafka gave nothing of {range:?} within {REPLAY_WAIT:?}").into()
                    );
                }
                Some(Ok(record)) if record.offset() < range.until => {
                    found += deliver(decode, &record, out).map(|_| 1)?
                }
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) => {
                    if has_lost_place(error)? {
                        break;
                    }
                }
            }
        }
        self.consumer.unassign()?;
        Ok(found)
    }
}

impl<T: Data> SplitReader<KafkaSplit, T> for KafkaReader<T> {
    fn read(&mut self, split: &mut KafkaSplit, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        if !self.topics.0.contains_key(&split.topic) {
            let reader = TopicReader {
                consumer: self.settings.consumer(&self.group)?,
                generation: None,
                places: BTreeMap::new(),
            };
            self.topics.0.insert(split.topic.clone(), reader);
        }
        let reader = self.topics.0.get_mut(&split.topic).expect("it was just made");
        if let Some(order) = split.order.take() {
            return reader.read_on(order, split, &*self.decode, out);
        }
        for range @ OffsetRange { topic, partition, from, until, records } in
            split.ranges.iter().filter(|range| range.records > 0)
        {
            let lost = records - reader.replay(range, &*self.decode, out)?;
            let loss = format!(
                "an uncommitted batch needs offsets {from}..{until} of partition {partition} of the topic {topic:?}, but {lost} of their records are gone"
            );
            match lost {
                0 => {}
                _ if self.tolerates_loss => log::warn!("{loss}"),
                _ => {
                    return Err(
                        format!("{loss}. To go on without them, use `skip_lost_offsets`").into()
                    );
                }
            }
        }
        Ok(())
    }
}
