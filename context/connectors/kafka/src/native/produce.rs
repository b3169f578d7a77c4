//! Hands records to a producer in bulk, which spares each a search for its topic and two looks at the clock.

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::owned::Owned;

const BY_PARTITIONER: i32 = -1;

/// Keys and values for one topic, in their order, that a producer has yet to take.
///
/// They cannot name their partitions. Until librdkafka knows the topic, it would add the partition -1
/// to the transaction for such a record, which the brokers refuse.
pub(crate) struct Bulk<'a> {
    messages: Vec<c::rd_kafka_message_t>,
    topic: Owned<c::rd_kafka_topic_t>,
    /// The topic's client, and the bytes that the messages point to.
    borrowed: PhantomData<&'a [u8]>,
}

/// The first record that a producer did not take.
pub(crate) struct NotTaken {
    pub(crate) number: usize,
    pub(crate) code: RDKafkaErrorCode,
}

impl<'a> Bulk<'a> {
    pub(crate) fn new(producer: &'a Client<impl ClientContext>, topic: &str) -> KafkaResult<Self> {
        let name = CString::new(topic)?;
        // SAFETY: The topic is new, and its client outlives this.
        let topic = unsafe {
            let topic =
                c::rd_kafka_topic_new(producer.native_ptr(), name.as_ptr(), ptr::null_mut());
            Owned::new(topic, c::rd_kafka_topic_destroy)
                .ok_or_else(|| KafkaError::MessageProduction(c::rd_kafka_last_error().into()))?
        };
        Ok(Self { messages: Vec::new(), topic, borrowed: PhantomData })
    }

    pub(crate) fn len(&self) -> usize {
        self.messages.len()
    }

    /// The producer's context must take a `usize` in its reports, which will be `number`.
    #[inline]
    pub(crate) fn push(&mut self, number: usize, key: Option<&'a [u8]>, value: Option<&'a [u8]>) {
        let start = |bytes: Option<&[u8]>| bytes.map_or(ptr::null(), <[u8]>::as_ptr).cast_mut();
        self.messages.push(c::rd_kafka_message_t {
            err: c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
            rkt: ptr::null_mut(),
            partition: BY_PARTITIONER,
            payload: start(value).cast(),
            len: value.map_or(0, <[u8]>::len),
            key: start(key).cast(),
            key_len: key.map_or(0, <[u8]>::len),
            offset: 0,
            _private: ptr::without_provenance_mut(number),
        });
    }

    /// Offers all records, and keeps those from the first that is not taken. A full queue takes no
    /// later one, so the rest can be offered again. After any other refusal, it may have.
    pub(crate) fn offer(&mut self) -> Result<(), NotTaken> {
        // SAFETY: The topic and the bytes are alive, and librdkafka only copies the bytes.
        unsafe {
            c::rd_kafka_produce_batch(
                self.topic.as_ptr(),
                BY_PARTITIONER,
                c::RD_KAFKA_MSG_F_COPY,
                self.messages.as_mut_ptr(),
                self.messages.len() as i32,
            );
        }
        let is_taken = |message: &&c::rd_kafka_message_t| {
            message.err == c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
        };
        let taken = self.messages.iter().take_while(is_taken).count();
        self.messages.drain(..taken);
        match self.messages.first() {
            Some(first) => Err(NotTaken { number: first._private.addr(), code: first.err.into() }),
            None => Ok(()),
        }
    }
}

/// Has a producer send all that it has at once, and waits up to `wait` for the last record to be
/// delivered. `rdkafka`'s own `flush` and `poll` spin through a wait that is this short.
pub(crate) fn flush(producer: &Client<impl ClientContext>, wait: Duration) {
    // SAFETY: The client is alive.
    unsafe { c::rd_kafka_flush(producer.native_ptr(), wait.as_millis() as i32) };
}
