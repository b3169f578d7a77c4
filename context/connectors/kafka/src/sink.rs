//! One transaction for each batch. A transaction cannot be resumed after a crash, so each also
//! commits its batch time, as an offset of a group of its own, and a replay looks there.

use std::time::{Duration, Instant};

use microbeat_clock::Time;
use microbeat_dstream::{
    Batch, BoxError, Control, Delivery, Gathered, Sink, SinkContext, SinkWriter, Storable, Text,
};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::broker::{Broker, Topics, list, numbers};
use crate::client::{REQUEST, Settings, Witness};

/// How long a batch is tried again while the brokers are away.
const PATIENCE: Duration = Duration::from_secs(300);
const BACK_OFF: Duration = Duration::from_millis(200);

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
    settings: Settings,
    id: String,
    topic: String,
    broker: Option<Broker>,
    /// The producer, and the last batch that its predecessors and it have committed.
    session: Option<(BaseProducer<Witness>, Option<Time>)>,
    control: Control,
    durable: bool,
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
            settings: Settings::new(brokers.into()),
            id: id.into(),
            topic: topic.into(),
            broker: None,
            session: None,
            control: Control::default(),
            durable: false,
        }
    }

    /// Passes a setting to librdkafka, such as `security.protocol`. Values are never logged or stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.given.insert(key.into(), value.into());
        self
    }

    /// Fences off any earlier producer, whose open transaction ends one way or the other.
    fn connect(&self, broker: &Broker) -> Result<(BaseProducer<Witness>, Option<Time>), BoxError> {
        let producer: BaseProducer<Witness> = self.settings.producer(&self.id)?;
        producer.init_transactions(REQUEST)?;
        let marker = broker
            .consumer
            .committed_offsets(list([(&(self.topic.clone(), 0), Offset::Invalid)])?, REQUEST)?;
        Ok((producer, numbers(&marker)?.into_values().next().map(Time::from_millis)))
    }

    fn transact<K: Payload, V: Payload>(
        &mut self,
        time: Time,
        records: &[(K, V)],
    ) -> Result<(), BoxError> {
        let broker = self.broker.as_ref().ok_or("the sink was not opened")?;
        // One that fails is dropped, and its successor finds out how the transaction ended.
        let (producer, last) = self.session.take().map_or_else(|| self.connect(broker), Ok)?;
        if last < Some(time) {
            producer.begin_transaction()?;
            records
                .iter()
                .try_for_each(|(key, value)| self.send(&producer, key.bytes(), value.bytes()))?;
            while producer.in_flight_count() > 0 {
                self.serve(&producer)?;
            }
            let marker = list([(&(self.topic.clone(), 0), Offset::Offset(time.as_millis()))])?;
            producer.send_offsets_to_transaction(
                &marker,
                &broker.consumer.group_metadata().ok_or("the marker has no group")?,
                REQUEST,
            )?;
            producer.commit_transaction(REQUEST)?;
        }
        self.session = Some((producer, last.max(Some(time))));
        Ok(())
    }

    fn send(
        &self,
        producer: &BaseProducer<Witness>,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
    ) -> KafkaResult<()> {
        loop {
            match producer.send(BaseRecord { key, payload, ..BaseRecord::to(&self.topic) }) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    self.serve(producer)?
                }
                sent => return sent.map_err(|(error, _)| error),
            }
        }
    }

    /// Waits until one more record is delivered, or fails.
    fn serve(&self, producer: &BaseProducer<Witness>) -> KafkaResult<()> {
        let (waiting, began) = (producer.in_flight_count(), Instant::now());
        while waiting > 0 && producer.in_flight_count() >= waiting {
            producer.poll(Duration::from_millis(1));
            // A producer can stay stuck after its coordinator's restart, when a new one would not.
            if began.elapsed() > REQUEST || self.control.is_aborted() {
                return Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
            }
        }
        producer.context().undelivered.lock().take().map_or(Ok(()), Err)
    }
}

/// A producer is fenced when its transaction times out, but also when a second job takes its id.
/// Only a checkpoint's lock rules that out.
fn may_pass(error: &BoxError, durable: bool) -> bool {
    use RDKafkaErrorCode::*;
    let code = |error: &KafkaError| {
        if let KafkaError::Transaction(error) = error {
            Some(error.code())
        } else {
            error.rdkafka_error_code()
        }
    };
    match error.downcast_ref().and_then(code) {
        Some(Fenced | ProducerFenced) => durable,
        Some(
            MessageSizeTooLarge
            | MessageBatchTooLarge
            | InvalidRecord
            | UnknownTopic
            | InvalidTransactionTimeout
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | ClusterAuthorizationFailed,
        )
        | None => false,
        Some(_) => true,
    }
}

impl<K: Payload + Storable, V: Payload + Storable> Sink<(K, V)> for KafkaSink {
    type Part = Gathered<(K, V)>;
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "kafka_sink"
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        let consumer = self.settings.consumer(&format!("{}-last-batch", self.id))?;
        let broker = Broker {
            consumer,
            address: self.settings.brokers.clone(),
            topics: Topics::Named(vec![self.topic.clone()]),
        };
        broker.insist(Broker::all_partitions)?;
        let (producer, last) = broker.insist(|broker| self.connect(broker))?;
        (self.session, self.broker, self.control) =
            (Some((producer, last)), Some(broker), context.control);
        self.durable = context.durable;
        Ok(last)
    }

    fn writer(
        &mut self,
        _: SinkContext,
    ) -> Result<impl SinkWriter<(K, V), Gathered<(K, V)>> + use<K, V>, BoxError> {
        Ok(Gathered::default())
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Self::Part>) -> Result<(), BoxError> {
        let (records, began) = (Gathered::merge(parts), Instant::now());
        while !records.is_empty()
            && let Err(error) = self.transact(batch.time, &records)
        {
            let message = format!(
                "cannot write to the topic {:?} at {}: {error}",
                self.topic, self.settings.brokers
            );
            if !may_pass(&error, self.durable)
                || began.elapsed() > PATIENCE
                || self.control.is_aborted()
            {
                return Err(message.into());
            }
            log::warn!("{message}; trying again");
            std::thread::sleep(BACK_OFF);
        }
        Ok(())
    }
}
