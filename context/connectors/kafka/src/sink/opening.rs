//! Takes over from a sink's earlier runs, and checks all the rights that this one needs.

use std::collections::BTreeMap;

use microbeat_dstream::{BoxError, SavedBatch, SinkContext, Time};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::markers::{Marker, Markers, Scope};
use super::options::SinkOptions;
use super::owner::Owner;
use super::producer::Transactional;
use super::retry::{code_in, is_transient, persist};
use crate::broker::{Broker, OnUnknownTopic, Topics, retry_briefly};
use crate::client::REQUEST_TIMEOUT;
use crate::partition::TopicPartition;

pub(super) struct Opened {
    pub(super) producer: Transactional,
    pub(super) markers: Markers,
    pub(super) partitions: Vec<TopicPartition>,
    /// The latest batch of which anything is written.
    pub(super) last_batch: Option<Time>,
    /// That batch, if a run with this checkpoint wrote it.
    pub(super) last_saved: Option<SavedBatch>,
}

/// `scope` is that of this run's markers. The first time, brokers that do not answer are taken for a
/// wrong address. When a cluster rolls back and the sink `was_open`, they are waited for.
pub(super) fn open(
    options: &SinkOptions,
    context: &SinkContext,
    scope: Scope,
    was_open: bool,
) -> Result<Opened, BoxError> {
    let markers = Markers::new(options)?;
    if !was_open {
        retry_briefly(|| writable_partitions(&markers.broker, options))?;
    }
    let will_pass =
        |error: &BoxError| is_transient(error) && context.control.requested_stop().is_none();
    let taken_over = persist(&options.problem(), &context.control, will_pass, || {
        let partitions = writable_partitions(&markers.broker, options)?;
        // A marker cannot be read while a transaction that sets it is open.
        let producer = Transactional::connect(&options.client, &options.id)?;
        let owner = Owner::new(options, context)?;
        match scope {
            Scope::Batch => owner.dismiss_workers(options)?,
            Scope::Partition => owner.take_over(options, context.workers)?,
        }
        let latest = set_markers(&markers, &partitions, options, context, scope)?;
        Ok((producer, partitions, latest))
    });
    let (producer, partitions, latest) = taken_over.map_err(|error| explain(error, options))?;
    let last_batch = latest.map(|marker| marker.time);
    let last_saved = latest.and_then(|marker| saved_batch(marker, options, context));
    Ok(Opened { producer, markers, partitions, last_batch, last_saved })
}

/// The batch of the `latest` marker, if a run with this checkpoint wrote it.
fn saved_batch(latest: Marker, options: &SinkOptions, context: &SinkContext) -> Option<SavedBatch> {
    if latest.checkpoint()? != context.checkpoint_id? {
        log::warn!(
            "the Kafka sink {:?} has last written with another checkpoint, up to the batch at {}. \
             Input that this one reads again is written again",
            options.id,
            latest.time.rfc3339()
        );
        return None;
    }
    let marker = format!("the Kafka consumer group {:?}", options.marker_group());
    Some(SavedBatch { time: latest.time, marker })
}

/// The partitions of all the sink's topics.
pub(super) fn writable_partitions(
    broker: &Broker,
    options: &SinkOptions,
) -> Result<Vec<TopicPartition>, BoxError> {
    let mut partitions = Vec::new();
    for topic in broker.describe(
        &Topics::Named(options.topics.clone()),
        OnUnknownTopic::Fail,
        REQUEST_TIMEOUT,
    )? {
        if !topic.may_write {
            return Err(
                format!("the sink needs the right WRITE on the topic {:?}", topic.name).into()
            );
        }
        partitions
            .extend(topic.partitions.iter().map(|it| TopicPartition::new(&topic.name, it.id)));
    }
    Ok(partitions)
}

/// Brings the markers into `scope` and renews them. Returns the one that names the latest batch.
fn set_markers(
    markers: &Markers,
    partitions: &[TopicPartition],
    options: &SinkOptions,
    context: &SinkContext,
    scope: Scope,
) -> Result<Option<Marker>, BoxError> {
    let first = TopicPartition::new(options.topic(), 0);
    let mut found = markers.read([&first])?;
    let whole = found.get(&first).filter(|marker| marker.scope == Scope::Batch).copied();
    let was_by_partition = whole.is_none() && !found.is_empty();
    if scope == Scope::Partition || was_by_partition {
        found = markers.read(partitions)?;
    }
    let latest = latest_of(found.values());
    if scope == Scope::Batch
        && was_by_partition
        && context.pending_replay.zip(latest).is_some_and(|(time, latest)| time <= latest.time)
    {
        return Err("the last run wrote on all workers, and has left a batch half written. Run the job once \
                    more with `on_all_workers`, and stop it gracefully"
            .into());
    }

    // In a replay, a marker that is missing must stay so, since it may have named that very batch.
    let unwritten = context.pending_replay.is_none().then_some(Marker::of_no_batch(scope));
    let mut renewed = BTreeMap::new();
    for partition in partitions {
        let marker = match scope {
            Scope::Batch if *partition == first => latest,
            Scope::Batch => continue,
            Scope::Partition => latest_of(found.get(partition).into_iter().chain(&whole)),
        };
        if let Some(marker) = marker.or(unwritten) {
            renewed.insert(partition.clone(), Marker { scope, ..marker });
        }
    }
    markers.write(&renewed)?;
    Ok(latest.filter(|marker| marker.time != Time::EPOCH))
}

fn latest_of<'a>(markers: impl Iterator<Item = &'a Marker>) -> Option<Marker> {
    markers.max_by_key(|marker| marker.time).copied()
}

/// Names the right that is missing, if that is the cause.
fn explain(error: BoxError, options: &SinkOptions) -> BoxError {
    let id = &options.id;
    let right = match code_in(&error) {
        Some(Code::TransactionalIdAuthorizationFailed) => {
            format!(
                "WRITE on the transactional id {id:?}, and with `on_all_workers` on those that begin with \"{id}-worker-\""
            )
        }
        Some(Code::GroupAuthorizationFailed) => format!(
            "READ on the group {:?}, and with `on_all_workers` on {:?}",
            options.marker_group(),
            options.owner_group()
        ),
        Some(Code::TopicAuthorizationFailed) => {
            format!("READ on the topics {:?}, whose offsets mark what is written", options.topics)
        }
        _ => return error,
    };
    format!("the sink needs the right {right}: {error}").into()
}
