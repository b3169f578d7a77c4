//! A worker has one consumer, which keeps fetching all of its partitions between splits.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use microbeat_dstream::{BoxError, Data, Emitter, SplitReader};

use super::fetch_error::{Damage, FetchError};
use super::message::{Decode, Outcome, emit};
use super::options::SourceOptions;
use super::replay::Replay;
use super::split::{Assignment, KafkaSplit, ReadOrder, ReadRange, Wanted};
use crate::client::{Consumer, KafkaEvents, ServeEvents};
use crate::native::{Feed, FeedId, Queue};
use crate::partition::{Position, TopicPartition};

const SPLIT_BYTES: usize = 256 << 10;
/// How long a split waits for records that the brokers are known to have.
const FETCH_WAIT: Duration = Duration::from_millis(100);

pub(super) struct KafkaReader<T> {
    options: SourceOptions,
    decode: Arc<Decode<T>>,
    fetcher: Option<Fetcher>,
    replay: Option<Replay>,
}

impl<T> KafkaReader<T> {
    pub(super) fn new(options: SourceOptions, decode: Arc<Decode<T>>) -> Self {
        Self { options, decode, fetcher: None, replay: None }
    }
}

impl<T: Data> SplitReader<KafkaSplit, T> for KafkaReader<T> {
    fn read(&mut self, split: &mut KafkaSplit, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        let Some(mut order) = split.order.take() else {
            split.was_replayed = true;
            let replay = match &mut self.replay {
                Some(replay) => replay,
                none => none.insert(Replay::new(&self.options)?),
            };
            for range in &split.ranges {
                replay.read(range, &*self.decode, out)?;
            }
            return Ok(());
        };
        self.replay = None;
        if let Some(assignment) = order.assignment.take() {
            let fetcher = match self.fetcher.take() {
                Some(fetcher) if fetcher.suits(&assignment) => fetcher,
                _ => Fetcher::new(&self.options, &assignment)?,
            };
            self.fetcher.insert(fetcher).assign(assignment)?;
        }
        let fetcher = self.fetcher.as_mut().expect("a reader's first order has an assignment");
        fetcher.read(&order, split, &*self.decode, out)
    }
}

struct Fetcher {
    /// In the order of the assignment.
    slots: Vec<Slot>,
    slot_of: HashMap<FeedId, usize>,
    /// To choose which partition is read next, each needs a queue of its own. Otherwise all share one.
    queues: Vec<Queue<KafkaEvents>>,
    consumer: Rc<Consumer>,
    damage: Damage,
}

struct Slot {
    partition: TopicPartition,
    position: Position,
    /// It is gone after a setback.
    feed: Option<Feed<KafkaEvents>>,
}

/// How much more a split may hold.
struct Room {
    bytes: usize,
    records: u64,
}

impl Room {
    fn is_left(&self) -> bool {
        self.bytes > 0 && self.records > 0
    }
}

fn queues_for(assignment: &Assignment) -> usize {
    if assignment.is_in_step { assignment.partitions.len() } else { 1 }
}

impl Fetcher {
    fn new(options: &SourceOptions, assignment: &Assignment) -> Result<Self, BoxError> {
        let queues = queues_for(assignment);
        let consumer = Rc::new(options.client.consumer(queues)?);
        Ok(Self {
            slots: Vec::new(),
            slot_of: HashMap::default(),
            queues: (0..queues).map(|_| Queue::new(&consumer)).collect(),
            consumer,
            damage: Damage::default(),
        })
    }

    /// Whether the assignment has the same partitions, of topics that were not made anew.
    fn suits(&self, assignment: &Assignment) -> bool {
        let mut pairs = self.slots.iter().zip(&assignment.partitions);
        self.slots.len() == assignment.partitions.len()
            && pairs.all(|(slot, (partition, position))| {
                slot.partition == *partition && !slot.position.is_from_before(position.topic_id)
            })
    }

    fn queue_of(&self, slot: usize) -> usize {
        slot % self.queues.len()
    }

    /// A partition that already stands where it should keeps what it has fetched ahead.
    fn assign(&mut self, assignment: Assignment) -> Result<(), BoxError> {
        for (index, (partition, position)) in assignment.partitions.into_iter().enumerate() {
            if index == self.slots.len() {
                self.slots.push(Slot { partition, position, feed: None });
            } else if self.slots[index].position != position {
                self.stop(index);
            }
            let queue = &self.queues[self.queue_of(index)];
            let slot = &mut self.slots[index];
            slot.position = position;
            if slot.feed.is_none() {
                let feed = slot.feed.insert(Feed::start(queue, &slot.partition, &position)?);
                self.slot_of.insert(feed.id(), index);
            }
        }
        Ok(())
    }

    fn stop(&mut self, slot: usize) {
        if let Some(feed) = self.slots[slot].feed.take() {
            let queue = self.queue_of(slot);
            self.queues[queue].discard(feed.id());
            self.slot_of.remove(&feed.id());
        }
    }

    /// Reads a split's worth, and notes in `split` what that was.
    fn read<T: Data>(
        &mut self,
        order: &ReadOrder,
        split: &mut KafkaSplit,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        self.consumer.serve_events();
        let began = Instant::now();
        let mut room = Room { bytes: SPLIT_BYTES, records: order.max_records.unwrap_or(u64::MAX) };
        loop {
            for wanted in order.wanted.iter().take(self.queues.len()) {
                while room.is_left()
                    && self.read_run(self.queue_of(wanted.index), &mut room, split, decode, out)?
                {
                }
            }
            let wait = FETCH_WAIT.saturating_sub(began.elapsed());
            if split.waits_for.is_some() && split.ranges.is_empty() {
                out.control().sleep(wait);
                return Ok(());
            }
            if !split.ranges.is_empty() {
                return Ok(());
            }
            let Some(behind) = order.wanted.iter().find(|wanted| self.is_behind(wanted)) else {
                return Ok(());
            };
            let queue = self.queue_of(behind.index);
            if wait.is_zero() || self.queues[queue].peek(wait).is_none() {
                return Ok(());
            }
        }
    }

    fn is_behind(&self, wanted: &Wanted) -> bool {
        let slot = &self.slots[wanted.index];
        slot.feed.is_some() && slot.position.next < wanted.until
    }

    /// Reads on for as long as a queue gives records of one partition. Says whether to go on after that.
    fn read_run<T: Data>(
        &mut self,
        queue: usize,
        room: &mut Room,
        split: &mut KafkaSplit,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<bool, BoxError> {
        let queue = &mut self.queues[queue];
        let Some(first) = queue.peek(Duration::ZERO) else { return Ok(false) };
        let feed = first.feed();
        let Some(&index) = self.slot_of.get(&feed) else {
            queue.pop();
            return Ok(true);
        };
        let slot = &mut self.slots[index];
        let mut range = ReadRange::empty(&slot.partition, slot.position);
        let mut setback = None;
        out.set_partition(slot.partition.watermark_id())?;
        while room.is_left()
            && setback.is_none()
            && let Some(fetched) = queue.peek(Duration::ZERO)
            && fetched.feed() == feed
        {
            if let Some(code) = fetched.error() {
                match self.damage.judge(code, fetched, &slot.partition)? {
                    // The offsets on the way hold no record, but such as the ends of transactions.
                    FetchError::End { offset } if offset > range.until => {
                        let feed = slot.feed.as_ref().expect("only a running feed has a slot");
                        range.leader_epoch = feed.leader_epoch_before(offset)?;
                        range.until = offset;
                    }
                    FetchError::Setback(met) => setback = Some(met),
                    FetchError::End { .. } | FetchError::Transient => {}
                }
            } else if fetched.offset() >= range.until {
                match emit(decode, &slot.partition, fetched, out)? {
                    Outcome::Used { bytes } => room.bytes = room.bytes.saturating_sub(bytes),
                    Outcome::Postponed(reason) => {
                        split.waits_for = Some(reason);
                        room.records = 0;
                        break;
                    }
                }
                room.records -= 1;
                range.records += 1;
                range.until = fetched.offset() + 1;
                range.leader_epoch = fetched.leader_epoch();
            }
            queue.pop();
        }
        if range.until > range.from {
            slot.position = range.end();
            split.ranges.push(range);
        }
        if let Some(setback) = setback {
            split.setbacks.push((slot.partition.clone(), setback));
            self.stop(index);
        }
        Ok(true)
    }
}
