//! A transactional producer, and one attempt to write with it.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use microbeat_dstream::{BoxError, Control};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _};

use super::encoded::Outgoing;
use super::retry::code_of;
use crate::client::{ClientSettings, Producer, REQUEST_TIMEOUT, ServeEvents, Undelivered};

const TIMEOUT_SETTING: &str = "transaction.timeout.ms";
/// The most that brokers allow by default. A batch that is sent under a quota can need minutes.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A quota can hold up a producer for long. Past this, the brokers are taken to be frozen.
const LONGEST_THROTTLE: Duration = Duration::from_secs(120);
const POLL_WAIT: Duration = Duration::from_millis(1);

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

    pub(super) fn begin(&self) -> KafkaResult<()> {
        self.producer.begin_transaction()
    }

    /// Queues a record. A failure to deliver it is reported under its `number`.
    #[inline]
    pub(super) fn send(
        &self,
        number: usize,
        topic: &str,
        partition: Option<i32>,
        record: Outgoing<'_>,
        control: &Control,
    ) -> Result<(), SendError> {
        let Outgoing { key, value: payload, attributes } = record;
        let mut message =
            BaseRecord { key, payload, partition, ..BaseRecord::with_opaque_to(topic, number) };
        if let Some(attributes) = attributes {
            message.timestamp = attributes.timestamp.map(|time| time.as_millis());
            for (key, value) in &attributes.headers {
                let headers = message.headers.take().unwrap_or_else(OwnedHeaders::new);
                message.headers = Some(headers.insert(Header { key, value: value.as_deref() }));
            }
        }
        loop {
            let Err((error, unsent)) = self.producer.send(message) else { return Ok(()) };
            match code_of(&error) {
                Some(Code::QueueFull) => self.await_delivery(control)?,
                Some(Code::MessageSizeTooLarge) => {
                    return Err(SendError::Record(Undelivered { number, error }));
                }
                // An earlier record has failed the transaction.
                _ => return self.flush(control).and(Err(error.into())),
            }
            message = unsent;
        }
    }

    /// Commits the records together with these offsets of a group.
    pub(super) fn commit(
        &self,
        offsets: TopicPartitionList,
        group: ConsumerGroupMetadata,
        control: &Control,
    ) -> Result<(), SendError> {
        self.flush(control)?;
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

    fn flush(&self, control: &Control) -> Result<(), SendError> {
        loop {
            self.await_delivery(control)?;
            if self.producer.in_flight_count() == 0 {
                return Ok(());
            }
        }
    }

    /// Waits until one more record is delivered, or fails.
    fn await_delivery(&self, control: &Control) -> Result<(), SendError> {
        let events = self.producer.context();
        let in_flight = self.producer.in_flight_count();
        let began = Instant::now();
        while in_flight > 0 && self.producer.in_flight_count() >= in_flight {
            self.producer.poll(POLL_WAIT);
            // A producer can stay stuck after its coordinator's restart, when a new one would not.
            let patience =
                if events.trouble.lock().is_some() { REQUEST_TIMEOUT } else { LONGEST_THROTTLE };
            if began.elapsed() > patience || control.is_aborted() {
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
