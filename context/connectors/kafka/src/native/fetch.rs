//! Reads partitions without a group, each from a position that the broker first checks.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::ptr;
use std::rc::Rc;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::epochs::{known, leader_epochs, position_list};
use super::owned::{Owned, slice_at};
use crate::partition::{Position, TopicPartition};

/// So many records are taken from librdkafka at a time.
const BULK: usize = 256;

/// A record, or an error, of one partition.
pub(crate) struct Fetched(Owned<c::rd_kafka_message_t>);

/// Tells a consumer's feeds apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FeedId {
    topic_address: usize,
    partition: i32,
}

impl Fetched {
    #[inline]
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: This owns the message.
        unsafe { &*self.0.as_ptr() }
    }

    #[inline]
    pub(crate) fn feed(&self) -> FeedId {
        FeedId { topic_address: self.fields().rkt.addr(), partition: self.fields().partition }
    }

    /// If there is one, the value is its text.
    #[inline]
    pub(crate) fn error(&self) -> Option<RDKafkaErrorCode> {
        let code = self.fields().err;
        (code != c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| code.into())
    }

    #[inline]
    pub(crate) fn offset(&self) -> i64 {
        self.fields().offset
    }

    #[inline]
    pub(crate) fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: This owns the message.
        known(unsafe { c::rd_kafka_message_leader_epoch(self.0.as_ptr()) })
    }

    pub(crate) fn timestamp_millis(&self) -> Option<i64> {
        // SAFETY: This owns the message, and the kind of timestamp need not be asked for.
        let millis = unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) };
        (millis != -1).then_some(millis)
    }

    #[inline]
    pub(crate) fn key(&self) -> Option<&[u8]> {
        // SAFETY: The bytes belong to the message.
        unsafe { slice_at(self.fields().key.cast(), self.fields().key_len) }
    }

    #[inline]
    pub(crate) fn value(&self) -> Option<&[u8]> {
        // SAFETY: The bytes belong to the message.
        unsafe { slice_at(self.fields().payload.cast(), self.fields().len) }
    }

    pub(crate) fn header(&self, index: usize) -> Option<(&CStr, Option<&[u8]>)> {
        let is_ok = |code| RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError;
        let mut headers = ptr::null_mut();
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut length = 0;
        // SAFETY: The headers belong to the message, and each call fills its pointers if it succeeds.
        unsafe {
            let is_found = is_ok(c::rd_kafka_message_headers(self.0.as_ptr(), &mut headers))
                && is_ok(c::rd_kafka_header_get_all(
                    headers,
                    index,
                    &mut name,
                    &mut value,
                    &mut length,
                ));
            is_found.then(|| (CStr::from_ptr(name), slice_at(value.cast(), length)))
        }
    }
}

/// What one or more feeds have fetched, each in its order.
pub(crate) struct Queue<C: ConsumerContext> {
    taken: VecDeque<Fetched>,
    queue: Owned<c::rd_kafka_queue_t>,
    /// This comes last, since it must outlive the others.
    consumer: Rc<BaseConsumer<C>>,
}

impl<C: ConsumerContext> Queue<C> {
    pub(crate) fn new(consumer: &Rc<BaseConsumer<C>>) -> Self {
        // SAFETY: The queue is new, and is kept with its consumer.
        let queue = unsafe {
            Owned::new(
                c::rd_kafka_queue_new(consumer.client().native_ptr()),
                c::rd_kafka_queue_destroy,
            )
        };
        let queue = queue.expect("librdkafka aborts if it has no memory");
        Self { taken: VecDeque::new(), queue, consumer: consumer.clone() }
    }

    /// The first entry, which stays until it is [popped](Self::pop).
    #[inline]
    pub(crate) fn peek(&mut self, wait: Duration) -> Option<&Fetched> {
        if self.taken.is_empty() {
            self.take(wait);
        }
        self.taken.front()
    }

    #[inline]
    pub(crate) fn pop(&mut self) {
        self.taken.pop_front();
    }

    /// Drops what was taken from a feed that is stopped. librdkafka drops the rest.
    pub(crate) fn discard(&mut self, feed: FeedId) {
        self.taken.retain(|fetched| fetched.feed() != feed);
    }

    fn take(&mut self, wait: Duration) {
        // librdkafka waits until it has as many as it is asked for.
        let wanted = if wait.is_zero() { BULK } else { 1 };
        let millis = wait.as_millis() as i32;
        let mut messages = [ptr::null_mut(); BULK];
        // SAFETY: There is room for the messages, which are the caller's. The others stay null.
        unsafe {
            c::rd_kafka_consume_batch_queue(
                self.queue.as_ptr(),
                millis,
                messages.as_mut_ptr(),
                wanted,
            );
            let own = |message| Owned::new(message, c::rd_kafka_message_destroy).map(Fetched);
            self.taken.extend(messages.into_iter().map_while(own));
        }
    }
}

/// Fetches one partition into a queue, until it is dropped. A consumer may have one for each partition.
pub(crate) struct Feed<C: ConsumerContext> {
    partition: TopicPartition,
    topic: Owned<c::rd_kafka_topic_t>,
    /// This comes last, since it must outlive the topic.
    consumer: Rc<BaseConsumer<C>>,
}

impl<C: ConsumerContext> Feed<C> {
    pub(crate) fn start(
        queue: &Queue<C>,
        partition: &TopicPartition,
        position: &Position,
    ) -> KafkaResult<Self> {
        let consumer = queue.consumer.clone();
        let client = consumer.client().native_ptr();
        let name = CString::new(&*partition.topic)?;
        // SAFETY: The topic is new, and is kept with its consumer, which is also the queue's.
        let topic = unsafe {
            let failure = || KafkaError::MessageConsumption(c::rd_kafka_last_error().into());
            let topic = c::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut());
            let topic = Owned::new(topic, c::rd_kafka_topic_destroy).ok_or_else(failure)?;
            let queue = queue.queue.as_ptr();
            if c::rd_kafka_consume_start_queue(topic.as_ptr(), partition.id, position.next, queue)
                != 0
            {
                return Err(failure());
            }
            topic
        };
        let feed = Self { partition: partition.clone(), topic, consumer };
        // Only a seek has the leader check that its log has not been truncated before the position.
        if position.leader_epoch.is_some() {
            feed.consumer.seek_partitions(position_list([(partition, position)])?, None)?;
        }
        Ok(feed)
    }

    pub(crate) fn id(&self) -> FeedId {
        FeedId { topic_address: self.topic.as_ptr().addr(), partition: self.partition.id }
    }

    /// The leader epoch of the offset before `next`, if that is the last that was taken from the
    /// queue. It may hold no record, but the end of a transaction.
    pub(crate) fn leader_epoch_before(&self, next: i64) -> KafkaResult<Option<i32>> {
        let list = position_list([(&self.partition, &Position::at(0))])?;
        // SAFETY: The client and the list are alive, and the list is not borrowed.
        unsafe { c::rd_kafka_position(self.consumer.client().native_ptr(), list.ptr()) };
        let is_there = list.elements()[0].offset().to_raw() == Some(next);
        Ok(if is_there { leader_epochs(&list).next().flatten() } else { None })
    }
}

impl<C: ConsumerContext> Drop for Feed<C> {
    fn drop(&mut self) {
        // SAFETY: The topic is alive, and this partition of it was started.
        unsafe { c::rd_kafka_consume_stop(self.topic.as_ptr(), self.partition.id) };
    }
}
