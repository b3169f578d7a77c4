//! Keeps in touch with the brokers for a source, on a thread of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_clock::Background;
use microbeat_dstream::{NoticeKind, SourceContext};
use parking_lot::Mutex;

use crate::broker::{Broker, Offsets, Partition, Survey};

const POLL: Duration = Duration::from_millis(50);
const METADATA_EVERY: Duration = Duration::from_secs(1);
/// A look in the background gives up sooner, so that a stop need not wait long for it.
const BACKGROUND_REQUEST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Mailbox {
    pub(crate) survey: Option<Survey>,
    pub(crate) to_commit: Option<Offsets>,
}

pub(crate) struct Monitor {
    pub(crate) broker: Arc<Broker>,
    pub(crate) mailbox: Arc<Mutex<Mailbox>>,
    _thread: Background,
}

impl Monitor {
    pub(crate) fn start(
        broker: Broker,
        mut partitions: Vec<Partition>,
        context: SourceContext,
    ) -> std::io::Result<Self> {
        let (broker, mailbox) = (Arc::new(broker), Arc::<Mutex<Mailbox>>::default());
        let kept = (broker.clone(), mailbox.clone());
        let thread = Background::spawn("microbeat-kafka", move |stop| {
            let (mut listed, mut is_connected, mut last) = (Instant::now(), true, BTreeMap::new());
            loop {
                stop.park(POLL);
                let (is_last_round, to_commit) =
                    (stop.is_raised(), mailbox.lock().to_commit.take());
                if let Some(offsets) = to_commit.filter(|offsets| !offsets.is_empty())
                    && let Err(error) = broker.commit(&offsets)
                {
                    log::warn!("cannot commit offsets to the consumer group: {error}");
                    mailbox.lock().to_commit.get_or_insert(offsets);
                }
                if is_last_round {
                    return;
                }
                let mut look = || {
                    if listed.elapsed() >= METADATA_EVERY || !is_connected {
                        (partitions, listed) =
                            (broker.partitions(BACKGROUND_REQUEST)?, Instant::now());
                    }
                    broker.survey(&partitions, BACKGROUND_REQUEST)
                };
                let survey = look();
                match (&survey, std::mem::replace(&mut is_connected, survey.is_ok())) {
                    (Ok(_), false) => context.notify(
                        NoticeKind::Connected,
                        format_args!("Kafka at {} answers again", broker.address),
                    ),
                    (Err(error), true) => context
                        .notify(NoticeKind::Disconnected, format_args!("{error}; trying again")),
                    _ => {}
                }
                if let Ok(survey) = survey {
                    let is_news = std::mem::replace(&mut last, survey.ranges.clone()) != last;
                    mailbox.lock().survey = Some(survey);
                    is_news.then(|| context.wake());
                }
            }
        })?;
        Ok(Self { broker: kept.0, mailbox: kept.1, _thread: thread })
    }
}
