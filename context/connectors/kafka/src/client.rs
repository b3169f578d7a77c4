//! librdkafka's settings, and what it has to say.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::{BoxError, Time};
use parking_lot::Mutex;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use crate::native;

/// How long one request may take.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Consumer = BaseConsumer<KafkaEvents>;
pub(crate) type Producer = BaseProducer<KafkaEvents>;
type MakeToken = dyn Fn() -> Result<OAuthToken, BoxError> + Send + Sync;

// Exactness rests on the fixed settings, so a program cannot change them.
const CONSUMER_FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
];
const PRODUCER_FIXED: [(&str, &str); 2] =
    [("enable.idempotence", "true"), ("delivery.report.only.error", "true")];

const COMMON_DEFAULTS: [(&str, &str); 2] =
    [("topic.metadata.refresh.interval.ms", "10000"), ("reconnect.backoff.max.ms", "1000")];
const CONSUMER_DEFAULTS: [(&str, &str); 5] = [
    ("check.crcs", "true"),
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
const PRODUCER_DEFAULTS: [(&str, &str); 6] = [
    // What is queued should still be in the processor's cache when it is sent.
    ("queue.buffering.max.messages", "40000"),
    ("batch.num.messages", "5000"),
    // A batch ends with a flush, so no record waits this long. librdkafka spins while one is overdue.
    ("linger.ms", "500"),
    ("partitioner", "murmur2_random"),
    // Starting over from the bootstrap list leaves a transactional producer without its coordinator.
    ("metadata.recovery.strategy", "none"),
    // The topic decides what is too large. Above this, a broker would hang up instead of answering.
    ("message.max.bytes", "100000000"),
];

/// What proves a client's identity under SASL's mechanism `OAUTHBEARER`.
pub struct OAuthToken {
    /// The token itself.
    pub value: String,
    /// Whom it stands for.
    pub principal: String,
    /// When it runs out. Another is asked for before that.
    pub expires: Time,
}

/// This has no `Debug` and is never stored, because it may hold secrets.
#[derive(Clone)]
pub(crate) struct ClientSettings {
    pub(crate) brokers: String,
    given: BTreeMap<String, String>,
    make_token: Option<Arc<MakeToken>>,
}

impl ClientSettings {
    pub(crate) fn new(brokers: String) -> Self {
        Self { brokers, given: BTreeMap::new(), make_token: None }
    }

    pub(crate) fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.given.insert(key.into(), value.into());
    }

    /// The value that the program has set.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.given.get(key).map(String::as_str)
    }

    pub(crate) fn use_oauth(&mut self, make_token: Arc<MakeToken>) {
        self.make_token = Some(make_token);
        self.set("sasl.mechanism", "OAUTHBEARER");
        self.given.entry("security.protocol".into()).or_insert("SASL_SSL".into());
    }

    /// A client that asks for offsets and commits them, and reads no records.
    pub(crate) fn group_client(&self, group: &str) -> Result<Consumer, BoxError> {
        let mut fixed = CONSUMER_FIXED.to_vec();
        fixed.push(("group.id", group));
        Ok(serve_events(self.create(&CONSUMER_DEFAULTS, &fixed)?))
    }

    /// A client that reads records, and has no group. librdkafka's limits on fetching ahead hold for
    /// each queue, so they are shared out here.
    pub(crate) fn consumer(&self, queues: usize) -> Result<Consumer, BoxError> {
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
        let mut settings = self.clone();
        settings.given.remove("group.id");
        Ok(serve_events(settings.create(&defaults, &CONSUMER_FIXED)?))
    }

    pub(crate) fn producer(&self, transactional_id: &str) -> Result<Producer, BoxError> {
        let mut fixed = PRODUCER_FIXED.to_vec();
        fixed.push(("transactional.id", transactional_id));
        let producer: Producer = self.create(&PRODUCER_DEFAULTS, &fixed)?;
        producer.serve_events();
        Ok(producer)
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
        let events = KafkaEvents { make_token: self.make_token.clone(), ..KafkaEvents::default() };
        match config.create_with_context(events) {
            Ok(client) => Ok(client),
            // librdkafka's own message would quote the value.
            Err(KafkaError::ClientConfig(_, _, key, _)) => {
                Err(format!("librdkafka does not accept the setting {key}, or its value").into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn serve_events(consumer: Consumer) -> Consumer {
    consumer.serve_events();
    consumer
}

/// librdkafka queues its errors and its requests for a token, until a client is polled.
pub(crate) trait ServeEvents {
    fn serve_events(&self);
}

impl ServeEvents for Consumer {
    fn serve_events(&self) {
        for _ in 0..native::queued_events(self.client()) {
            self.poll(Duration::ZERO);
        }
    }
}

impl ServeEvents for Producer {
    fn serve_events(&self) {
        for _ in 0..native::queued_events(rdkafka::producer::Producer::client(self)) {
            self.poll(Duration::ZERO);
        }
    }
}

/// Takes what librdkafka reports through callbacks.
#[derive(Default)]
pub(crate) struct KafkaEvents {
    make_token: Option<Arc<MakeToken>>,
    /// The last thing that went wrong with a connection.
    pub(crate) trouble: Mutex<Option<String>>,
    /// The first record that was not delivered.
    pub(crate) undelivered: Mutex<Option<Undelivered>>,
}

pub(crate) struct Undelivered {
    /// The number that the record was sent with.
    pub(crate) number: usize,
    pub(crate) error: KafkaError,
}

impl ClientContext for KafkaEvents {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // A broker that is away gives hundreds of these a second, and sources and sinks report it.
        let is_failed_connect = facility == "FAIL" && message.contains("Connect to ");
        let level = if is_failed_connect { RDKafkaLogLevel::Debug } else { level };
        DefaultClientContext.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        log::debug!("librdkafka: {error}: {reason}");
        let mut trouble = self.trouble.lock();
        match error.rdkafka_error_code() {
            // These only follow from an earlier error, which says more.
            Some(RDKafkaErrorCode::AllBrokersDown) | None => {}
            Some(RDKafkaErrorCode::Authentication) if trouble.is_some() => {}
            Some(code) => *trouble = Some(code.to_string()),
        }
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<rdkafka::client::OAuthToken, Box<dyn Error>> {
        let made = match &self.make_token {
            Some(make_token) => make_token(),
            None => Err("the program has not called `oauth`".into()),
        };
        match made {
            Ok(OAuthToken { value, principal, expires }) => Ok(rdkafka::client::OAuthToken {
                token: value,
                principal_name: principal,
                lifetime_ms: expires.as_millis(),
            }),
            Err(error) => {
                let trouble = format!("no token could be had: {error}");
                log::warn!("{trouble}");
                *self.trouble.lock() = Some(trouble);
                Err(error)
            }
        }
    }
}

impl ConsumerContext for KafkaEvents {}

impl ProducerContext for KafkaEvents {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let Err((error, _)) = result else { return };
        let is_purged = |error: &KafkaError| {
            use RDKafkaErrorCode::{PurgeInflight, PurgeQueue};
            matches!(error.rdkafka_error_code(), Some(PurgeQueue | PurgeInflight))
        };
        // One failure purges all other records, and those may be reported before it.
        let mut undelivered = self.undelivered.lock();
        if undelivered.as_ref().is_none_or(|first| is_purged(&first.error)) {
            *undelivered = Some(Undelivered { number, error: error.clone() });
        }
    }
}
