//! A transactional producer, and one attempt to write with it.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use microbeat_dstream::{BoxError, Control};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::Header;
use rdkafka::producer::{BaseRecord, Producer as _};

use super::encoded::Outgoing;
use super::retry::code_of;
use crate::client::{ClientSettings, Producer, REQUEST_TIMEOUT, ServeEvents, Undelivered};
use crate::native::{self, Bulk, NotTaken};

const TIMEOUT_SETTING: &str = "transaction.timeout.ms";
/// The most that brokers allow by default. A batch that is sent under a quota can need minutes.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A quota can hold up a producer for long. Past this, the brokers are taken to be frozen.
const LONGEST_THROTTLE: Duration = Duration::from_secs(120);
const BULK_RECORDS: usize = 256;
const POLL_WAIT: Duration = Duration::from_millis(1);
/// A full queue that is stuck for this long may hold no request that is full enough to go by itself.
const LINGER_WHEN_FULL: Duration = Duration::from_millis(20);

pub(super) struct Transactional {
    producer: Arc<Producer>,
    /// After this long, the brokers abort a transaction.
    pub(super) timeout: Duration,
}

pub(super) enum SendError {
    /// A record was refused or was not delivered.
    Record(Undelivered),
    Other(KafkaError),
}

impl From<KafkaError> for SendError {
    fn from(error: KafkaError) -> Self {
        Self::Other(error)
    }
}

impl Transactional {
    /// Fences off any earlier producer with this id, whose open transaction ends one way or the other.
    pub(super) fn connect(settings: &ClientSettings, id: &str) -> Result<Self, BoxError> {
        let given = settings.get(TIMEOUT_SETTING).and_then(|millis| millis.parse().ok());
        let mut timeout = given.map_or(TRANSACTION_TIMEOUT, Duration::from_millis);
        loop {
            let mut settings = settings.clone();
            settings.set(TIMEOUT_SETTING, timeout.as_millis().to_string());
            let producer = settings.producer(id)?;
            let Err(error) = producer.init_transactions(REQUEST_TIMEOUT) else {
                return Ok(Self { producer: Arc::new(producer), timeout });
            };
            // The brokers do not say how long a time they allow.
            if code_of(&error) != Some(Code::InvalidTransactionTimeout) || given.is_some() {
                return Err(error.into());
            }
            timeout /= 2;
        }
    }

    pub(super) fn serve_events(&self) {
        self.producer.serve_events();
    }

    /// Most records of the transaction should be for `topic`.
    pub(super) fn begin<'a>(
        &'a self,
        topic: &str,
        control: &'a Control,
    ) -> KafkaResult<Transaction<'a>> {
        self.producer.begin_transaction()?;
        let bulk = Bulk::new(self.producer.client(), topic)?;
        Ok(Transaction { producer: &self.producer, bulk, control })
    }
}

/// After an error in a transaction, its producer must be dropped.
pub(super) struct Transaction<'a> {
    producer: &'a Arc<Producer>,
    /// The latest records that have only a key and a value.
    bulk: Bulk<'a>,
    control: &'a Control,
}

impl<'a> Transaction<'a> {
    /// Queues a record. A failure to deliver it is reported under its `number`.
    #[inline]
    pub(super) fn send(
        &mut self,
        number: usize,
        topic: &str,
        partition: Option<i32>,
        record: Outgoing<'a>,
    ) -> Result<(), SendError> {
        let Outgoing { key, value: payload, attributes } = record;
        if attributes.is_none() && partition.is_none() {
            self.bulk.push(number, key, payload);
            return if self.bulk.len() < BULK_RECORDS { Ok(()) } else { self.send_bulk() };
        }
        self.send_bulk()?;
        let mut message =
            BaseRecord { key, payload, partition, ..BaseRecord::with_opaque_to(topic, number) };
        if let Some(attributes) = attributes {
            message.timestamp = attributes.timestamp.map(|time| time.as_millis());
            for (key, value) in &attributes.headers {
                let headers = message.headers.take().unwrap_or_default();
                message.headers = Some(headers.insert(Header { key, value: value.as_deref() }));
            }
        }
        while let Err((error, unsent)) = self.producer.send(message) {
            self.await_room(number, error)?;
            message = unsent;
        }
        Ok(())
    }

    fn send_bulk(&mut self) -> Result<(), SendError> {
        while self.bulk.len() > 0
            && let Err(NotTaken { number, code }) = self.bulk.offer()
        {
            self.await_room(number, KafkaError::MessageProduction(code))?;
        }
        Ok(())
    }

    /// Fails unless a record was turned away with `error` only because the queue is full.
    fn await_room(&self, number: usize, error: KafkaError) -> Result<(), SendError> {
        match code_of(&error) {
            Some(Code::QueueFull) => self.await_delivery(LINGER_WHEN_FULL),
            Some(Code::MessageSizeTooLarge) => {
                Err(SendError::Record(Undelivered { number, error }))
            }
            // An earlier record has failed the transaction.
            _ => self.flush().and(Err(error.into())),
        }
    }

    /// Commits the records together with these offsets of a group.
    pub(super) fn commit(
        mut self,
        offsets: TopicPartitionList,
        group: ConsumerGroupMetadata,
    ) -> Result<(), SendError> {
        self.send_bulk()?;
        self.flush()?;
        self.send_offsets(offsets, group)?;
        self.producer.commit_transaction(REQUEST_TIMEOUT)?;
        self.producer.context().trouble.lock().take();
        Ok(())
    }

    /// librdkafka overruns its time limit here, without end, if the group's coordinator has left the
    /// cluster (its issue 5511). So the call has a thread that can be left behind. That thread commits
    /// nothing, and ends when any broker connects or hangs up.
    fn send_offsets(
        &self,
        offsets: TopicPartitionList,
        group: ConsumerGroupMetadata,
    ) -> KafkaResult<()> {
        let (answer, answered) = mpsc::channel();
        let producer = self.producer.clone();
        thread::spawn(move || {
            let outcome = producer.send_offsets_to_transaction(&offsets, &group, REQUEST_TIMEOUT);
            drop(producer);
            let _ = answer.send(outcome);
        });
        let outcome = answered.recv_timeout(REQUEST_TIMEOUT);
        outcome.unwrap_or(Err(KafkaError::Global(Code::WaitingForCoordinator)))
    }

    fn flush(&self) -> Result<(), SendError> {
        loop {
            self.await_delivery(Duration::ZERO)?;
            if self.producer.in_flight_count() == 0 {
                return Ok(());
            }
        }
    }

    /// Waits until one more record is delivered, or fails. After `linger`, requests go however small.
    fn await_delivery(&self, linger: Duration) -> Result<(), SendError> {
        let events = self.producer.context();
        let in_flight = self.producer.in_flight_count();
        let began = Instant::now();
        while in_flight > 0 && self.producer.in_flight_count() >= in_flight {
            if began.elapsed() < linger {
                thread::sleep(POLL_WAIT);
            } else {
                native::flush(self.producer.client(), POLL_WAIT);
            }
            self.producer.poll(Duration::ZERO);
            // A producer can stay stuck after its coordinator's restart, when a new one would not.
            let patience =
                if events.trouble.lock().is_some() { REQUEST_TIMEOUT } else { LONGEST_THROTTLE };
            if began.elapsed() > patience || self.control.is_aborted() {
                return Err(KafkaError::Flush(Code::OperationTimedOut).into());
            }
        }
        if events.undelivered.lock().is_none() {
            return Ok(());
        }
        // The cause may be queued behind its effects.
        self.producer.poll(POLL_WAIT);
        Err(SendError::Record(events.undelivered.lock().take().expect("there is one")))
    }
}
