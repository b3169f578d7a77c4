//! A worker has one consumer for each topic, which keeps fetching between splits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_dstream::{BoxError, Data, Emitter, SplitReader};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use crate::client::Consumer;
use crate::fetcher::Fetcher;
use crate::message::Message;
use crate::options::SourceOptions;
use crate::partition::{TopicPartition, watermark_id};
use crate::split::{KafkaSplit, OffsetRange, ReadOrder};

const SPLIT_BYTES: usize = 256 << 10;
/// What a record weighs beyond its key and value.
const RECORD_OVERHEAD_BYTES: usize = 32;
/// How long a split waits for records that the brokers are known to have.
const FETCH_WAIT: Duration = Duration::from_millis(100);
/// A replay cannot do without its records, so it waits much longer.
const REPLAY_WAIT: Duration = Duration::from_secs(300);

pub(crate) type Decode<T> = dyn Fn(&Message<'_>) -> Result<Option<T>, BoxError> + Send + Sync;

pub(crate) struct KafkaReader<T> {
    options: SourceOptions,
    decode: Arc<Decode<T>>,
    topics: HashMap<String, TopicReader>,
}

impl<T> KafkaReader<T> {
    pub(crate) fn new(options: SourceOptions, decode: Arc<Decode<T>>) -> Self {
        Self { options, decode, topics: HashMap::new() }
    }
}

impl<T: Data> SplitReader<KafkaSplit, T> for KafkaReader<T> {
    fn read(&mut self, split: &mut KafkaSplit, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        let apart = match &split.order {
            Some(order) if order.in_step.is_some() => order.unread.keys().copied().collect(),
            _ => Vec::new(),
        };
        if self.topics.get(&split.topic).is_none_or(|reader| reader.fetcher.apart != apart) {
            let fetcher = Fetcher::new(&self.options, apart)?;
            let reader = TopicReader { fetcher, generation: None, positions: BTreeMap::new() };
            self.topics.insert(split.topic.clone(), reader);
        }
        let reader = self.topics.get_mut(&split.topic).expect("it was just made");
        if let Some(order) = split.order.take() {
            return reader.read_on(&order, split, &*self.decode, out);
        }
        for range in split.ranges.iter().filter(|range| range.records > 0) {
            let lost = range.records - reader.replay(range, &*self.decode, out)?;
            if lost == 0 {
                continue;
            }
            let partition = TopicPartition::new(&range.topic, range.partition);
            let problem = format!(
                "an uncommitted batch needs offsets {}..{} of {partition}, but {lost} of their \
                 records are gone",
                range.from, range.until
            );
            if !self.options.skip_lost_offsets {
                let advice = "To go on without them, use `skip_lost_offsets`";
                return Err(format!("{problem}. {advice}").into());
            }
            log::warn!("{problem}");
        }
        Ok(())
    }
}

struct TopicReader {
    fetcher: Fetcher,
    /// The generation of the order that the consumer was assigned by.
    generation: Option<u64>,
    positions: BTreeMap<i32, Position>,
}

struct Position {
    partition: i32,
    next: i64,
    /// The end that was known when the consumer was assigned. Any end it reports is at least that.
    end_when_assigned: i64,
    is_at_end: bool,
}

impl Position {
    fn is_behind(&self, order: &ReadOrder) -> bool {
        order.unread.get(&self.partition).is_some_and(|unread| self.next < unread.end)
    }

    /// Moves on to `until`, and adds the offsets on the way to the split's ranges.
    #[inline]
    fn advance(&mut self, until: i64, records: u64, split: &mut KafkaSplit) {
        match split.ranges.last_mut() {
            Some(range) if range.partition == self.partition => {
                range.until = until;
                range.records += records;
            }
            _ => split.ranges.push(OffsetRange {
                topic: split.topic.clone(),
                partition: self.partition,
                from: self.next,
                until,
                records,
            }),
        }
        self.next = until;
    }

    /// Moves past offsets at the end that hold no record, such as the markers of transactions.
    fn reach_end(&mut self, consumer: &Consumer, split: &mut KafkaSplit) -> KafkaResult<()> {
        self.is_at_end = true;
        let mut end = self.end_when_assigned;
        // Before that end, the consumer's position may be left over from an earlier assignment.
        if self.next >= self.end_when_assigned
            && let Some(found) = consumer.position()?.find_partition(&split.topic, self.partition)
            && let Offset::Offset(position) = found.offset()
        {
            end = end.max(position);
        }
        if end > self.next {
            self.advance(end, 0, split);
        }
        Ok(())
    }
}

impl TopicReader {
    fn assign(&mut self, topic: &str, order: &ReadOrder) -> Result<(), BoxError> {
        self.generation = Some(order.generation);
        self.positions.clear();
        let mut list = TopicPartitionList::new();
        for (&partition, unread) in &order.unread {
            list.add_partition_offset(topic, partition, Offset::Offset(unread.start))?;
            let position = Position {
                partition,
                next: unread.start,
                end_when_assigned: unread.end,
                is_at_end: false,
            };
            self.positions.insert(partition, position);
        }
        self.fetcher.assign(topic, &list)
    }

    /// Reads a split's worth, and notes in `split` what that was.
    fn read_on<T: Data>(
        &mut self,
        order: &ReadOrder,
        split: &mut KafkaSplit,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        if self.generation != Some(order.generation) {
            self.assign(&split.topic, order)?;
        }
        let began = Instant::now();
        let mut bytes = 0;
        let mut records_left = order.max_records.unwrap_or(u64::MAX);
        let mut current_partition = None;
        // The common queue comes first, because errors arrive there even if no records do.
        let mut queue = None;
        let mut later_queues = order.in_step.iter().flatten().copied();
        while bytes < SPLIT_BYTES && records_left > 0 && !split.has_lost_position {
            let mut event = self.fetcher.poll(queue, Duration::ZERO);
            if event.is_none()
                && let Some(next) = later_queues.next()
            {
                queue = Some(next);
                continue;
            }
            if event.is_none()
                && bytes == 0
                && let Some(behind) = self.first_behind(order)
            {
                queue = order.in_step.is_some().then_some(behind);
                event = self.fetcher.poll(queue, FETCH_WAIT.saturating_sub(began.elapsed()));
                split.has_lost_position = event.is_none() && self.is_stuck(order, queue);
            }
            match event {
                None => break,
                Some(Ok(record)) => {
                    let partition = record.partition();
                    let Some(position) = self.positions.get_mut(&partition) else { continue };
                    if record.offset() < position.next {
                        continue;
                    }
                    if current_partition != Some(partition) {
                        current_partition = Some(partition);
                        out.set_partition(watermark_id(&split.topic, partition))?;
                    }
                    bytes += emit_record(decode, &record, out)?;
                    records_left -= 1;
                    position.is_at_end = false;
                    position.advance(record.offset() + 1, 1, split);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    if let Some(position) = self.positions.get_mut(&partition) {
                        position.reach_end(&self.fetcher.consumer, split)?;
                    }
                }
                Some(Err(error)) => split.has_lost_position = is_out_of_range(error)?,
            }
        }
        Ok(())
    }

    /// The first of the partitions to be read that the brokers are known to have more of.
    fn first_behind(&self, order: &ReadOrder) -> Option<i32> {
        let is_behind =
            |id: &i32| self.positions.get(id).is_some_and(|position| position.is_behind(order));
        match &order.in_step {
            Some(ids) => ids.iter().copied().find(is_behind),
            None => self.positions.keys().copied().find(is_behind),
        }
    }

    /// Whether a partition of an empty `queue` is at its end, yet short of the order's. Then its last
    /// offsets hold no record, but only a consumer that is assigned after they were known can prove
    /// that.
    fn is_stuck(&self, order: &ReadOrder, queue: Option<i32>) -> bool {
        self.positions.values().any(|position| {
            let is_in_queue = queue.is_none_or(|id| id == position.partition);
            is_in_queue && position.is_at_end && position.is_behind(order)
        })
    }

    /// Returns how many records the range still has.
    fn replay<T: Data>(
        &mut self,
        range: &OffsetRange,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<u64, BoxError> {
        self.generation = None;
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&range.topic, range.partition, Offset::Offset(range.from))?;
        self.fetcher.assign(&range.topic, &list)?;
        out.set_partition(watermark_id(&range.topic, range.partition))?;

        let began = Instant::now();
        let mut found = 0;
        while found < range.records {
            match self.fetcher.poll(None, REPLAY_WAIT.saturating_sub(began.elapsed())) {
                None if began.elapsed() < REPLAY_WAIT => {}
                None => {
                    let message = format!("Kafka gave nothing of {range:?} within {REPLAY_WAIT:?}");
                    return Err(message.into());
                }
                Some(Ok(record)) if record.offset() < range.until => {
                    emit_record(decode, &record, out)?;
                    found += 1;
                }
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) => {
                    if is_out_of_range(error)? {
                        break;
                    }
                }
            }
        }
        self.fetcher.consumer.unassign()?;
        Ok(found)
    }
}

/// Returns about how many bytes the record takes.
fn emit_record<T: Data>(
    decode: &Decode<T>,
    record: &BorrowedMessage<'_>,
    out: &mut Emitter<'_, T>,
) -> Result<usize, BoxError> {
    match decode(&Message(record)) {
        Ok(Some(decoded)) => out.emit(decoded)?,
        Ok(None) => {}
        Err(cause) => {
            let partition = TopicPartition::new(record.topic(), record.partition());
            let position = format!("offset {} of {partition}", record.offset());
            out.reject(position, cause, record.payload().unwrap_or_default())?;
        }
    }
    let bytes = RECORD_OVERHEAD_BYTES + record.key_len() + record.payload_len();
    out.weigh(bytes);
    Ok(bytes)
}

/// Fails for an error that will not pass. The consumer rides out the transient ones by itself.
fn is_out_of_range(error: KafkaError) -> Result<bool, BoxError> {
    use RDKafkaErrorCode as Code;
    match error {
        KafkaError::MessageConsumption(
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation,
        ) => Ok(true),
        KafkaError::MessageConsumptionFatal(_)
        | KafkaError::MessageConsumption(
            Code::TopicAuthorizationFailed
            | Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented,
        ) => Err(error.into()),
        _ => Ok(false),
    }
}
