//! One transaction for each batch.
//!
//! A transaction cannot be resumed after a crash. So each also commits a marker, which is its batch
//! time as an offset of a group of the sink's own, and a replay looks there to see what is done.

use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use microbeat_dstream::{
    Batch, BoxError, Control, Delivery, Gathered, Sink, SinkContext, SinkWriter, Storable, Text,
    Time,
};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer as _};

use crate::broker::{Broker, Topics, retry_briefly};
use crate::client::{ClientSettings, Producer, REQUEST_TIMEOUT};
use crate::partition::{TopicPartition, from_list, to_list};

/// How long a batch is tried again while the brokers are away.
const RETRY_LIMIT: Duration = Duration::from_secs(300);
const BACK_OFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(200)).without_max_times();

/// A key or a value of a Kafka record. `None` is no key, or a tombstone.
pub trait Payload {
    /// The bytes.
    fn bytes(&self) -> Option<&[u8]>;
}

macro_rules! payloads {
    ($($type:ty),*) => {$(
        impl Payload for $type {
            fn bytes(&self) -> Option<&[u8]> {
                Some(self.as_ref())
            }
        }
    )*};
}
payloads!(Text, String, Vec<u8>);

impl<P: Payload> Payload for Option<P> {
    fn bytes(&self) -> Option<&[u8]> {
        self.as_ref()?.bytes()
    }
}

/// Writes pairs of key and value to a topic, partitioned as Java clients do. With a checkpoint, a
/// `read_committed` reader sees each once. Pass it to [`DStream::output`](microbeat_dstream::DStream::output).
#[must_use]
pub struct KafkaSink {
    client: ClientSettings,
    transactional_id: String,
    topic: String,
    broker: Option<Broker>,
    session: Option<Session>,
    control: Control,
    durable: bool,
}

struct Session {
    producer: Producer,
    /// The last batch that this producer or an earlier one has committed.
    last_batch: Option<Time>,
}

impl KafkaSink {
    /// `id` is the transactional id. It must be the same in every run of the job, and no other
    /// job or sink may have it. The topic must exist.
    pub fn new(
        brokers: impl Into<String>,
        id: impl Into<String>,
        topic: impl Into<String>,
    ) -> Self {
        Self {
            client: ClientSettings::new(brokers.into()),
            transactional_id: id.into(),
            topic: topic.into(),
            broker: None,
            session: None,
            control: Control::default(),
            durable: false,
        }
    }

    /// Passes a setting to librdkafka, such as `security.protocol`. Values are never logged or stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.client.set(key.into(), value.into());
        self
    }

    fn marker_partition(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, 0)
    }

    /// Fences off any earlier producer, whose open transaction ends one way or the other.
    fn connect(&self, broker: &Broker) -> Result<Session, BoxError> {
        let producer = self.client.producer(&self.transactional_id)?;
        producer.init_transactions(REQUEST_TIMEOUT)?;
        let partition = self.marker_partition();
        let asked = to_list([(&partition, Offset::Invalid)])?;
        let markers = from_list(&broker.consumer.committed_offsets(asked, REQUEST_TIMEOUT)?)?;
        let last_batch = markers.get(&partition).copied().map(Time::from_millis);
        Ok(Session { producer, last_batch })
    }

    /// Writes the batch, unless it is written already.
    fn write_once<K: Payload, V: Payload>(
        &mut self,
        time: Time,
        records: &[(K, V)],
    ) -> Result<(), BoxError> {
        let broker = self.broker.as_ref().ok_or("the sink was not opened")?;
        // A session that fails is dropped, and the next one finds out how its transaction ended.
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.connect(broker)?,
        };
        if session.last_batch.is_none_or(|last| last < time) {
            let producer = &session.producer;
            producer.begin_transaction()?;
            for (key, value) in records {
                self.send(producer, key.bytes(), value.bytes())?;
            }
            while producer.in_flight_count() > 0 {
                self.await_delivery(producer)?;
            }
            let marker = to_list([(&self.marker_partition(), Offset::Offset(time.as_millis()))])?;
            let group = broker.consumer.group_metadata().ok_or("the marker has no group")?;
            producer.send_offsets_to_transaction(&marker, &group, REQUEST_TIMEOUT)?;
            producer.commit_transaction(REQUEST_TIMEOUT)?;
            session.last_batch = Some(time);
        }
        self.session = Some(session);
        Ok(())
    }

    fn send(
        &self,
        producer: &Producer,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
    ) -> KafkaResult<()> {
        loop {
            match producer.send(BaseRecord { key, payload, ..BaseRecord::to(&self.topic) }) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    self.await_delivery(producer)?;
                }
                Err((error, _)) => return Err(error),
            }
        }
    }

    /// Waits until one more record is delivered, or fails.
    fn await_delivery(&self, producer: &Producer) -> KafkaResult<()> {
        let in_flight = producer.in_flight_count();
        let began = Instant::now();
        while in_flight > 0 && producer.in_flight_count() >= in_flight {
            producer.poll(Duration::from_millis(1));
            // A producer can stay stuck after its coordinator's restart, when a new one would not.
            if began.elapsed() > REQUEST_TIMEOUT || self.control.is_aborted() {
                return Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
            }
        }
        match producer.context().take_delivery_error() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

fn is_transient(error: &BoxError, durable: bool) -> bool {
    use RDKafkaErrorCode as Code;
    let code = match error.downcast_ref::<KafkaError>() {
        Some(KafkaError::Transaction(error)) => Some(error.code()),
        Some(error) => error.rdkafka_error_code(),
        None => None,
    };
    let Some(code) = code else { return false };
    match code {
        // A producer is fenced when its transaction times out, but also when a second job takes its
        // id. Only a checkpoint's lock rules out the second.
        Code::Fenced | Code::ProducerFenced => durable,
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::UnknownTopic
        | Code::InvalidTransactionTimeout
        | Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed
        | Code::ClusterAuthorizationFailed => false,
        _ => true,
    }
}

impl<K: Payload + Storable, V: Payload + Storable> Sink<(K, V)> for KafkaSink {
    type Part = Gathered<(K, V)>;
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "kafka_sink"
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        let marker_group = format!("{}-last-batch", self.transactional_id);
        let topics = Topics::Named(vec![self.topic.clone()]);
        let broker = Broker::new(&self.client, &marker_group, topics)?;
        retry_briefly(|| broker.require_partitions())?;
        let session = retry_briefly(|| self.connect(&broker))?;
        let last_batch = session.last_batch;
        self.session = Some(session);
        self.broker = Some(broker);
        self.control = context.control;
        self.durable = context.durable;
        Ok(last_batch)
    }

    fn writer(
        &mut self,
        _: SinkContext,
    ) -> Result<impl SinkWriter<(K, V), Gathered<(K, V)>> + use<K, V>, BoxError> {
        Ok(Gathered::default())
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Self::Part>) -> Result<(), BoxError> {
        let records = Gathered::merge(parts);
        if records.is_empty() {
            return Ok(());
        }
        let problem =
            format!("cannot write to the topic {:?} at {}", self.topic, self.client.brokers);
        let control = self.control.clone();
        let durable = self.durable;
        let began = Instant::now();
        let attempt = || self.write_once(batch.time, &records);
        attempt
            .retry(BACK_OFF)
            .when(|error| {
                is_transient(error, durable)
                    && began.elapsed() <= RETRY_LIMIT
                    && !control.is_aborted()
            })
            .notify(|error, _| log::warn!("{problem}: {error}; trying again"))
            .call()
            .map_err(|error| format!("{problem}: {error}").into())
    }
}
