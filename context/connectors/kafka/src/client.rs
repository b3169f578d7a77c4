//! librdkafka's settings, and what it has to say.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_dstream::BoxError;
use parking_lot::Mutex;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

/// How long one request may take.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Consumer = BaseConsumer<KafkaEvents>;
pub(crate) type Producer = BaseProducer<KafkaEvents>;

// Exactness rests on the fixed settings, so a program cannot change them.
const CONSUMER_FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
];
const PRODUCER_FIXED: [(&str, &str); 1] = [("enable.idempotence", "true")];

const COMMON_DEFAULTS: [(&str, &str); 2] =
    [("topic.metadata.refresh.interval.ms", "10000"), ("reconnect.backoff.max.ms", "1000")];
const CONSUMER_DEFAULTS: [(&str, &str); 4] = [
    // By default a full queue pauses fetching for a second, in which it runs dry.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "50"),
    ("fetch.error.backoff.ms", "100"),
    // No group is joined. This bounds how long a commit waits for a coordinator.
    ("session.timeout.ms", "6000"),
];
/// What a consumer fetches ahead, in all its queues together.
const PREFETCH_KIB: usize = 32 << 10;
const PREFETCH_RECORDS: usize = 100_000;
/// What librdkafka fetches of one partition at a time.
const DEFAULT_FETCH_KIB: usize = 1 << 10;
const PRODUCER_DEFAULTS: [(&str, &str); 2] = [
    ("partitioner", "murmur2_random"),
    // Starting over from the bootstrap list leaves a transactional producer without its coordinator.
    ("metadata.recovery.strategy", "none"),
];

/// This has no `Debug` and is never stored, because it may hold secrets.
#[derive(Clone)]
pub(crate) struct ClientSettings {
    pub(crate) brokers: String,
    given: BTreeMap<String, String>,
}

impl ClientSettings {
    pub(crate) fn new(brokers: String) -> Self {
        Self { brokers, given: BTreeMap::new() }
    }

    pub(crate) fn set(&mut self, key: String, value: String) {
        self.given.insert(key, value);
    }

    pub(crate) fn consumer(&self, group: &str) -> Result<Consumer, BoxError> {
        self.consumer_with_queues(group, 1)
    }

    /// librdkafka's limits on fetching ahead hold for each queue, so they are shared out here.
    pub(crate) fn consumer_with_queues(
        &self,
        group: &str,
        queues: usize,
    ) -> Result<Consumer, BoxError> {
        let queue_kib = (PREFETCH_KIB / queues).max(64);
        let kib = queue_kib.to_string();
        let records = (PREFETCH_RECORDS / queues).max(1000).to_string();
        let fetch_bytes = (queue_kib << 10).to_string();
        let mut defaults = CONSUMER_DEFAULTS.to_vec();
        defaults.push(("queued.max.messages.kbytes", &kib));
        defaults.push(("queued.min.messages", &records));
        if queue_kib < DEFAULT_FETCH_KIB {
            defaults.push(("max.partition.fetch.bytes", &fetch_bytes));
        }
        let mut fixed = CONSUMER_FIXED.to_vec();
        fixed.push(("group.id", group));
        self.create(&defaults, &fixed)
    }

    /// A client for which a partition ends at its high watermark, open transactions included. It
    /// reads no records.
    pub(crate) fn uncommitted_observer(&self) -> Result<Consumer, BoxError> {
        let mut settings = self.clone();
        settings.set("isolation.level".into(), "read_uncommitted".into());
        settings.create(&[], &[])
    }

    pub(crate) fn producer(&self, transactional_id: &str) -> Result<Producer, BoxError> {
        let mut fixed = PRODUCER_FIXED.to_vec();
        fixed.push(("transactional.id", transactional_id));
        self.create(&PRODUCER_DEFAULTS, &fixed)
    }

    fn create<C: FromClientConfigAndContext<KafkaEvents>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<C, BoxError> {
        let mut config = ClientConfig::new();
        for &(key, value) in COMMON_DEFAULTS.iter().chain(defaults) {
            config.set(key, value);
        }
        for (key, value) in &self.given {
            config.set(key, value);
        }
        for &(key, value) in fixed {
            if self.given.get(key).is_some_and(|given| given != value) {
                return Err(format!("the Kafka setting {key} is microbeat's to choose").into());
            }
            config.set(key, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        match config.create_with_context(KafkaEvents::default()) {
            Ok(client) => Ok(client),
            // librdkafka's own message would quote the value.
            Err(KafkaError::ClientConfig(_, _, key, _)) => {
                Err(format!("librdkafka does not accept the setting {key}, or its value").into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Takes what librdkafka reports through callbacks.
#[derive(Default)]
pub(crate) struct KafkaEvents {
    first_delivery_error: Mutex<Option<KafkaError>>,
}

impl KafkaEvents {
    pub(crate) fn take_delivery_error(&self) -> Option<KafkaError> {
        self.first_delivery_error.lock().take()
    }
}

impl ClientContext for KafkaEvents {
    fn error(&self, error: KafkaError, reason: &str) {
        log::debug!("librdkafka: {error}: {reason}");
    }
}

impl ConsumerContext for KafkaEvents {}

impl ProducerContext for KafkaEvents {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.first_delivery_error.lock().get_or_insert_with(|| error.clone());
        }
    }
}
