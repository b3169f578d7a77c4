//! librdkafka's settings, and what it has to say.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::BoxError;
use parking_lot::Mutex;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

/// How long one request may take.
pub(crate) const REQUEST: Duration = Duration::from_secs(10);

pub(crate) type Consumer = BaseConsumer<Witness>;

/// Exactness rests on these.
const CONSUMER_FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
];
const PRODUCER_FIXED: [(&str, &str); 1] = [("enable.idempotence", "true")];

const COMMON: [(&str, &str); 2] =
    [("topic.metadata.refresh.interval.ms", "10000"), ("reconnect.backoff.max.ms", "1000")];
const CONSUMER: [(&str, &str); 5] = [
    // By default a full queue pauses fetching for a second, in which it runs dry.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "50"),
    ("fetch.error.backoff.ms", "100"),
    ("queued.max.messages.kbytes", "32768"),
    // No group is joined. This bounds how long a commit waits for a coordinator.
    ("session.timeout.ms", "6000"),
];
const PRODUCER: [(&str, &str); 2] = [
    ("partitioner", "murmur2_random"),
    // Starting over from the bootstrap list leaves a transactional producer without its coordinator.
    ("metadata.recovery.strategy", "none"),
];

/// It has no `Debug` and is never stored, because it may hold secrets.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) brokers: String,
    pub(crate) given: BTreeMap<String, String>,
}

impl Settings {
    pub(crate) fn new(brokers: String) -> Self {
        Self { brokers, given: BTreeMap::new() }
    }

    pub(crate) fn consumer(&self, group: &str) -> Result<Consumer, BoxError> {
        self.create(&CONSUMER, &[&CONSUMER_FIXED[..], &[("group.id", group)]].concat())
    }

    pub(crate) fn producer<P: FromClientConfigAndContext<Witness>>(
        &self,
        id: &str,
    ) -> Result<P, BoxError> {
        self.create(&PRODUCER, &[&PRODUCER_FIXED[..], &[("transactional.id", id)]].concat())
    }

    fn create<C: FromClientConfigAndContext<Witness>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<C, BoxError> {
        let mut config = ClientConfig::new();
        let given = self.given.iter().map(|(key, value)| (&key[..], &value[..]));
        if let Some((key, _)) = fixed
            .iter()
            .find(|&&(key, value)| self.given.get(key).is_some_and(|given| given != value))
        {
            return Err(format!("the Kafka setting {key} is microbeat's to choose").into());
        }
        for (key, value) in
            COMMON.iter().chain(defaults).copied().chain(given).chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        config
            .set("bootstrap.servers", &self.brokers)
            .create_with_context(Witness::default())
            .map_err(|error| match error {
                // The error would quote the value.
                KafkaError::ClientConfig(_, _, key, _) => {
                    format!("librdkafka does not accept the setting {key}, or its value").into()
                }
                error => error.into(),
            })
    }
}

/// Keeps what librdkafka reports out of band.
#[derive(Clone, Default)]
pub(crate) struct Witness {
    pub(crate) undelivered: Arc<Mutex<Option<KafkaError>>>,
}

impl ClientContext for Witness {
    fn error(&self, error: KafkaError, reason: &str) {
        log::debug!("librdkafka: {error}: {reason}");
    }
}

impl ConsumerContext for Witness {}

impl ProducerContext for Witness {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.lock().get_or_insert_with(|| error.clone());
        }
    }
}
