//! Finds out which partitions there are, and how far each of them goes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use backon::BlockingRetryable;
use microbeat_dstream::BoxError;
use rdkafka::Offset;

use crate::broker::{BACK_OFF, Broker, OnUnknownTopic, Topics};
use crate::native::Isolation;
use crate::partition::{TopicId, TopicPartition};

/// A request of a running job gives up soon, so that neither a stop nor other partitions wait long.
pub(super) const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);

/// The partitions of a source's topics.
pub(super) struct Listing {
    pub(super) asked_at: Instant,
    partitions: BTreeMap<TopicPartition, Listed>,
}

struct Listed {
    topic_id: Option<TopicId>,
    has_leader: bool,
}

/// How each listed partition stood, at some time after `asked_at`.
pub(super) struct Survey {
    pub(super) asked_at: Instant,
    /// A partition that cannot be reached has no extent.
    pub(super) extents: BTreeMap<TopicPartition, Option<Extent>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent {
    pub(super) topic_id: Option<TopicId>,
    pub(super) oldest: i64,
    /// Reading stops here, since no transaction is open before it.
    pub(super) last_stable: i64,
    /// The log goes on until here.
    pub(super) high_watermark: i64,
}

impl Listing {
    pub(super) fn new(
        broker: &Broker,
        topics: &Topics,
        on_unknown: OnUnknownTopic,
        timeout: Duration,
    ) -> Result<Self, BoxError> {
        let asked_at = Instant::now();
        let mut partitions = BTreeMap::new();
        for topic in broker.describe(topics, on_unknown, timeout)? {
            for partition in &topic.partitions {
                let listed = Listed { topic_id: topic.id, has_leader: partition.has_leader };
                partitions.insert(TopicPartition::new(&topic.name, partition.id), listed);
            }
        }
        Ok(Self { asked_at, partitions })
    }

    pub(super) fn survey(&self, broker: &Broker) -> Survey {
        let timeout = SURVEY_TIMEOUT;
        let asked_at = Instant::now();
        let led = self.partitions.iter().filter(|(_, listed)| listed.has_leader);
        let led = led.map(|(partition, _)| partition);
        // These are asked for first, so that a plain write in between does not look uncommitted.
        let high = broker.look_up(led, Offset::End, Isolation::Uncommitted, timeout);
        // A leader that has not answered is not waited for again.
        let oldest = broker.look_up(high.keys(), Offset::Beginning, Isolation::Committed, timeout);
        let stable = broker.look_up(oldest.keys(), Offset::End, Isolation::Committed, timeout);

        let mut extents = BTreeMap::new();
        for (partition, listed) in &self.partitions {
            let extent = stable.get(partition).map(|&last_stable| Extent {
                topic_id: listed.topic_id,
                oldest: oldest[partition],
                last_stable,
                high_watermark: high[partition].max(last_stable),
            });
            extents.insert(partition.clone(), extent);
        }
        Survey { asked_at, extents }
    }

    /// Gives leaders that were just elected a moment to answer.
    pub(super) fn survey_patiently(&self, broker: &Broker) -> Survey {
        let leaderless = self.partitions.values().filter(|listed| !listed.has_leader).count();
        let began = Instant::now();
        let whole_survey = || {
            let survey = self.survey(broker);
            if survey.unreachable().count() == leaderless { Ok(survey) } else { Err(survey) }
        };
        let (Ok(survey) | Err(survey)) =
            whole_survey.retry(BACK_OFF).when(|_| began.elapsed() < SURVEY_TIMEOUT).call();
        survey
    }
}

impl Survey {
    pub(super) fn unreachable(&self) -> impl Iterator<Item = &TopicPartition> {
        self.extents.iter().filter(|(_, extent)| extent.is_none()).map(|(partition, _)| partition)
    }
}
