//! Reads the ranges of an uncommitted batch again.

use std::ops::Range;
use std::rc::Rc;
use std::slice;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use microbeat_dstream::{BoxError, Data, Emitter};
use rdkafka::consumer::Consumer as _;

use super::fetch_error::{Damage, FetchError};
use super::message::{Decode, Outcome, emit};
use super::options::SourceOptions;
use super::split::{ReadRange, Setback};
use crate::client::{Consumer, KafkaEvents, REQUEST_TIMEOUT, ServeEvents};
use crate::native::{self, Feed, Queue};
use crate::partition::{Position, TopicId, TopicPartition};

/// A replay cannot do without its records, so it waits this long for each.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL_WAIT: Duration = Duration::from_millis(100);
/// So many partitions keep fetching between their ranges.
const MAX_FEEDS: usize = 32;

pub(super) struct Replay {
    feeds: HashMap<TopicPartition, Fetching>,
    /// A topic that is gone has no entry.
    topic_ids: HashMap<String, Option<TopicId>>,
    consumer: Rc<Consumer>,
    damage: Damage,
    skip_lost_offsets: bool,
}

struct Fetching {
    _feed: Feed<KafkaEvents>,
    queue: Queue<KafkaEvents>,
    next: i64,
}

/// Fails once it has been asked for too long, or the job is aborted.
struct Patience {
    since: Instant,
}

impl Patience {
    fn check<T: Data>(&self, awaited: &str, out: &Emitter<'_, T>) -> Result<(), BoxError> {
        if self.since.elapsed() > PATIENCE || out.control().is_aborted() {
            return Err(format!("an uncommitted batch must be read again, but {awaited}").into());
        }
        Ok(())
    }
}

impl Replay {
    pub(super) fn new(options: &SourceOptions) -> Result<Self, BoxError> {
        Ok(Self {
            feeds: HashMap::default(),
            topic_ids: HashMap::default(),
            consumer: Rc::new(options.client.consumer(MAX_FEEDS)?),
            damage: Damage::default(),
            skip_lost_offsets: options.skip_lost_offsets,
        })
    }

    pub(super) fn read<T: Data>(
        &mut self,
        range: &ReadRange,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        let mut found = 0;
        if range.records > 0 && self.has_topic(range, out)? {
            found = self.read_what_is_left(range, decode, out)?;
        }
        if found == range.records {
            return Ok(());
        }
        let problem = format!(
            "an uncommitted batch needs offsets {}..{} of {}, but {} of their records are gone",
            range.from,
            range.until,
            range.partition(),
            range.records - found
        );
        if !self.skip_lost_offsets {
            return Err(format!("{problem}. To go on without them, use `skip_lost_offsets`").into());
        }
        log::warn!("{problem}");
        Ok(())
    }

    /// Whether the range's topic is still the one that it was read from.
    fn has_topic<T: Data>(
        &mut self,
        range: &ReadRange,
        out: &Emitter<'_, T>,
    ) -> Result<bool, BoxError> {
        let patience = Patience { since: Instant::now() };
        while !self.topic_ids.contains_key(&range.topic) {
            self.consumer.serve_events();
            let names = slice::from_ref(&range.topic);
            match native::describe_topics(self.consumer.client(), names, REQUEST_TIMEOUT).as_deref()
            {
                Ok([topic]) if topic.partitions.is_empty() => return Ok(false),
                Ok([topic]) => drop(self.topic_ids.insert(range.topic.clone(), topic.id)),
                _ => patience.check("Kafka does not answer", out)?,
            }
        }
        Ok(!range.end().is_from_before(self.topic_ids[&range.topic]))
    }

    fn fetch_from(&mut self, partition: &TopicPartition, next: i64) -> Result<Fetching, BoxError> {
        if let Some(fetching) = self.feeds.remove(partition)
            && fetching.next == next
        {
            return Ok(fetching);
        }
        if self.feeds.len() >= MAX_FEEDS {
            self.feeds.clear();
        }
        let queue = Queue::new(&self.consumer);
        Ok(Fetching { _feed: Feed::start(&queue, partition, &Position::at(next))?, queue, next })
    }

    /// Returns how many records the range still has.
    fn read_what_is_left<T: Data>(
        &mut self,
        range: &ReadRange,
        decode: &Decode<T>,
        out: &mut Emitter<'_, T>,
    ) -> Result<u64, BoxError> {
        let partition = range.partition();
        out.set_partition(partition.watermark_id())?;
        let mut fetching = self.fetch_from(&partition, range.from)?;
        let mut patience = Patience { since: Instant::now() };
        let mut found = 0;
        while found < range.records {
            if fetching.queue.peek(Duration::ZERO).is_none() {
                self.consumer.serve_events();
                patience.check(&format!("Kafka gives nothing of {partition}"), out)?;
            }
            let Some(fetched) = fetching.queue.peek(POLL_WAIT) else { continue };
            if let Some(code) = fetched.error() {
                match self.damage.judge(code, fetched, &partition)? {
                    FetchError::End { offset } if self.is_at_its_end(range, offset) => {
                        return Ok(found);
                    }
                    FetchError::End { .. } | FetchError::Transient => fetching.queue.pop(),
                    FetchError::Setback(Setback::Damaged) => {
                        let next = fetching.next;
                        drop(fetching);
                        fetching = self.fetch_from(&partition, next)?;
                    }
                    FetchError::Setback(Setback::OutOfRange) => {
                        // Retention may have taken only the beginning of the range.
                        let oldest = self.watermarks(range)?.start;
                        if oldest <= fetching.next || oldest >= range.until {
                            return Ok(found);
                        }
                        drop(fetching);
                        fetching = self.fetch_from(&partition, oldest)?;
                    }
                    FetchError::Setback(Setback::Truncated { .. }) => return Ok(found),
                }
                continue;
            }
            // After a truncation, a later leader has given the same offsets to other records.
            let is_from_later_leader =
                range.leader_epoch.is_some() && fetched.leader_epoch() > range.leader_epoch;
            if fetched.offset() >= range.until || is_from_later_leader {
                return Ok(found);
            }
            if let Outcome::Postponed(reason) = emit(decode, &partition, fetched, out)? {
                patience.check(&reason, out)?;
                out.control().sleep(POLL_WAIT);
                continue;
            }
            found += 1;
            fetching.next = fetched.offset() + 1;
            fetching.queue.pop();
            patience.since = Instant::now();
        }
        fetching.next = range.until;
        self.feeds.insert(partition, fetching);
        Ok(found)
    }

    /// Whether a replica that ends at `offset` has given all that there is of `range`. A follower may
    /// only be behind, so the leader is asked.
    fn is_at_its_end(&self, range: &ReadRange, offset: i64) -> bool {
        offset >= range.until || self.watermarks(range).is_ok_and(|log| log.end <= offset)
    }

    /// The offsets that the leader of the range's partition has.
    fn watermarks(&self, range: &ReadRange) -> Result<Range<i64>, BoxError> {
        match self.consumer.fetch_watermarks(&range.topic, range.partition, REQUEST_TIMEOUT) {
            Ok((oldest, end)) => Ok(oldest..end),
            Err(error) => {
                Err(format!("cannot get the offsets of {}: {error}", range.partition()).into())
            }
        }
    }
}
