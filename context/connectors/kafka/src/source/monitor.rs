//! Keeps in touch with the brokers for a source. Surveys and commits each have a thread, so that a
//! group's coordinator that is away holds up no input.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_clock::{Background, Interrupt};
use microbeat_dstream::{BoxError, NoticeKind, SourceContext};
use parking_lot::Mutex;

use super::survey::{Extent, Listing, SURVEY_TIMEOUT, Survey};
use crate::broker::{Broker, OnUnknownTopic, Topics};
use crate::native::position_list;
use crate::partition::{Position, TopicPartition};

pub(super) const SURVEY_INTERVAL: Duration = Duration::from_millis(50);
const MAX_SURVEY_INTERVAL: Duration = Duration::from_millis(500);
/// A survey of many partitions is followed by a pause of this many times its length.
const PAUSE_FACTOR: u32 = 4;
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    shared: Arc<Shared>,
    _surveyor: Background,
    _committer: Background,
}

struct Shared {
    broker: Broker,
    topics: Topics,
    listing: Mutex<Arc<Listing>>,
    latest_survey: Mutex<Option<Survey>>,
    /// When a survey last had an answer for every partition.
    surveyed_at: Mutex<Instant>,
    positions_to_commit: Mutex<Option<BTreeMap<TopicPartition, Position>>>,
}

impl Monitor {
    pub(super) fn start(
        broker: Broker,
        topics: Topics,
        listing: Listing,
        context: SourceContext,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            broker,
            topics,
            listing: Mutex::new(Arc::new(listing)),
            latest_survey: Mutex::new(None),
            surveyed_at: Mutex::new(Instant::now()),
            positions_to_commit: Mutex::new(None),
        });
        let surveyor = Surveyor {
            shared: shared.clone(),
            context,
            last_extents: BTreeMap::new(),
            is_in_trouble: false,
        };
        let committer = shared.clone();
        Ok(Self {
            _surveyor: Background::spawn("microbeat-kafka", move |stop| surveyor.run(stop))?,
            _committer: Background::spawn("microbeat-group", move |stop| {
                committer.keep_committing(stop)
            })?,
            shared,
        })
    }

    pub(super) fn broker(&self) -> &Broker {
        &self.shared.broker
    }

    pub(super) fn take_survey(&self) -> Option<Survey> {
        self.shared.latest_survey.lock().take()
    }

    /// Lists the partitions anew, and surveys them.
    pub(super) fn survey_now(&self) -> Survey {
        // The surveyor reports brokers that are away.
        let _ = self.shared.list();
        self.shared.survey()
    }

    /// Whether another survey should have had all its answers by now.
    pub(super) fn is_overdue(&self) -> bool {
        self.shared.surveyed_at.lock().elapsed() > 2 * MAX_SURVEY_INTERVAL
    }

    /// The consumer group is told these soon, and at the latest before the monitor ends.
    pub(super) fn commit_later(&self, positions: BTreeMap<TopicPartition, Position>) {
        *self.shared.positions_to_commit.lock() = Some(positions);
    }
}

impl Shared {
    fn list(&self) -> Result<(), BoxError> {
        let fresh = Listing::new(&self.broker, &self.topics, OnUnknownTopic::Skip, SURVEY_TIMEOUT)?;
        let mut listing = self.listing.lock();
        if fresh.asked_at > listing.asked_at {
            *listing = Arc::new(fresh);
        }
        Ok(())
    }

    fn survey(&self) -> Survey {
        let listing = self.listing.lock().clone();
        let survey = listing.survey(&self.broker);
        if survey.unreachable().next().is_none() {
            *self.surveyed_at.lock() = Instant::now();
        }
        survey
    }

    fn keep_committing(&self, stop: &Interrupt) {
        let mut is_failing = false;
        loop {
            stop.park(if is_failing { LISTING_INTERVAL } else { SURVEY_INTERVAL });
            // This is read before the commit, so that offsets from just before a stop are not lost.
            let is_last_round = stop.is_raised();
            let positions = self.positions_to_commit.lock().take();
            if let Some(positions) = positions {
                let outcome = position_list(&positions).and_then(|list| self.broker.commit(&list));
                if let Err(error) = &outcome {
                    if !is_failing || is_last_round {
                        log::warn!("cannot commit offsets to the consumer group: {error}");
                    }
                    // The next round tries again, unless newer offsets have come.
                    self.positions_to_commit.lock().get_or_insert(positions);
                }
                is_failing = outcome.is_err();
            }
            if is_last_round {
                return;
            }
        }
    }
}

struct Surveyor {
    shared: Arc<Shared>,
    context: SourceContext,
    last_extents: BTreeMap<TopicPartition, Option<Extent>>,
    is_in_trouble: bool,
}

impl Surveyor {
    fn run(mut self, stop: &Interrupt) {
        let mut took = Duration::ZERO;
        loop {
            stop.park((took * PAUSE_FACTOR).clamp(SURVEY_INTERVAL, MAX_SURVEY_INTERVAL));
            if stop.is_raised() {
                return;
            }
            let began = Instant::now();
            self.survey();
            took = began.elapsed();
        }
    }

    fn survey(&mut self) {
        let shared = &self.shared;
        let is_stale = shared.listing.lock().asked_at.elapsed() >= LISTING_INTERVAL;
        let listed = if is_stale || self.is_in_trouble { shared.list() } else { Ok(()) };
        let survey = shared.survey();

        let address = &shared.broker.address;
        let trouble =
            survey.unreachable().next().map(|first| match (listed, survey.unreachable().count()) {
                (Err(error), _) => error.to_string(),
                (Ok(()), 1) => format!("no leader at {address} answers for {first}"),
                (Ok(()), count) => format!(
                    "no leader at {address} answers for {count} partitions, such as {first}"
                ),
            });
        match &trouble {
            Some(trouble) if !self.is_in_trouble => {
                self.context.notify(NoticeKind::Disconnected, format!("{trouble}; trying again"));
            }
            None if self.is_in_trouble => {
                self.context
                    .notify(NoticeKind::Connected, format!("Kafka at {address} answers again"));
            }
            _ => {}
        }
        self.is_in_trouble = trouble.is_some();

        let has_changed = survey.extents != self.last_extents;
        self.last_extents.clone_from(&survey.extents);
        *shared.latest_survey.lock() = Some(survey);
        if has_changed {
            self.context.wake();
        }
    }
}
