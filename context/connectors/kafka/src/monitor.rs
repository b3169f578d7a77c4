//! Keeps in touch with the brokers for a source, on a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use microbeat_clock::{Background, Interrupt};
use microbeat_dstream::{BoxError, NoticeKind, SourceContext};
use parking_lot::Mutex;

use crate::broker::{Broker, Survey};
use crate::partition::{Offsets, TopicPartition};

const SURVEY_INTERVAL: Duration = Duration::from_millis(50);
const LISTING_INTERVAL: Duration = Duration::from_secs(1);
/// A request in the background gives up sooner than others, so that a stop need not wait long for it.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Monitor {
    shared: Arc<Shared>,
    _thread: Background,
}

struct Shared {
    broker: Broker,
    is_connected: AtomicBool,
    latest_survey: Mutex<Option<Survey>>,
    offsets_to_commit: Mutex<Option<Offsets>>,
}

impl Monitor {
    pub(crate) fn start(
        broker: Broker,
        partitions: Vec<TopicPartition>,
        context: SourceContext,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            broker,
            is_connected: AtomicBool::new(true),
            latest_survey: Mutex::new(None),
            offsets_to_commit: Mutex::new(None),
        });
        let work = MonitorThread {
            shared: shared.clone(),
            context,
            partitions,
            listed_at: Instant::now(),
            last_valid_offsets: BTreeMap::new(),
        };
        let thread = Background::spawn("microbeat-kafka", move |stop| work.run(stop))?;
        Ok(Self { shared, _thread: thread })
    }

    pub(crate) fn broker(&self) -> &Broker {
        &self.shared.broker
    }

    /// Whether the brokers answered the last survey.
    pub(crate) fn is_connected(&self) -> bool {
        self.shared.is_connected.load(Ordering::Relaxed)
    }

    pub(crate) fn take_survey(&self) -> Option<Survey> {
        self.shared.latest_survey.lock().take()
    }

    /// The thread tells the consumer group these offsets soon, and at the latest before it ends.
    pub(crate) fn commit_later(&self, offsets: Offsets) {
        *self.shared.offsets_to_commit.lock() = Some(offsets);
    }
}

struct MonitorThread {
    shared: Arc<Shared>,
    context: SourceContext,
    partitions: Vec<TopicPartition>,
    listed_at: Instant,
    last_valid_offsets: BTreeMap<TopicPartition, RangeInclusive<i64>>,
}

impl MonitorThread {
    fn run(mut self, stop: &Interrupt) {
        loop {
            stop.park(SURVEY_INTERVAL);
            // This is read before the commit, so that offsets from just before a stop are not lost.
            let is_last_round = stop.is_raised();
            self.commit();
            if is_last_round {
                return;
            }
            match self.survey() {
                Ok(survey) => self.publish(survey),
                Err(error) => self.report_outage(&error),
            }
        }
    }

    fn commit(&self) {
        let Some(offsets) = self.shared.offsets_to_commit.lock().take() else { return };
        if offsets.is_empty() {
            return;
        }
        if let Err(error) = self.shared.broker.commit_to_group(&offsets) {
            log::warn!("cannot commit offsets to the consumer group: {error}");
            // The next round tries again, unless newer offsets have come.
            self.shared.offsets_to_commit.lock().get_or_insert(offsets);
        }
    }

    fn survey(&mut self) -> Result<Survey, BoxError> {
        let broker = &self.shared.broker;
        let is_connected = self.shared.is_connected.load(Ordering::Relaxed);
        if self.listed_at.elapsed() >= LISTING_INTERVAL || !is_connected {
            self.partitions = broker.existing_partitions(BACKGROUND_TIMEOUT)?;
            self.listed_at = Instant::now();
        }
        broker.survey(&self.partitions, BACKGROUND_TIMEOUT)
    }

    fn publish(&mut self, survey: Survey) {
        if !self.shared.is_connected.swap(true, Ordering::Relaxed) {
            let message = format!("Kafka at {} answers again", self.shared.broker.address);
            self.context.notify(NoticeKind::Connected, message);
        }
        let has_changed = survey.valid_offsets != self.last_valid_offsets;
        self.last_valid_offsets = survey.valid_offsets.clone();
        *self.shared.latest_survey.lock() = Some(survey);
        if has_changed {
            self.context.wake();
        }
    }

    fn report_outage(&mut self, error: &BoxError) {
        if self.shared.is_connected.swap(false, Ordering::Relaxed) {
            self.context.notify(NoticeKind::Disconnected, format!("{error}; trying again"));
        }
    }
}
