//! Settles how far time has come in a batch that takes no more input.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;

use super::handover::{SealedInput, TimeProgress};
use super::intake::Intake;
use super::watermarks::SourceStatus;
use crate::batch::Batch;
use crate::error::RunError;
use crate::graph::NodeId;
use crate::worker::{Backlog, Cutoff, Format1Lane, Partition, Services};

pub(super) struct Settled {
    /// For the workers.
    pub(super) cutoff: Cutoff,
    /// The same by name, for the checkpoint.
    pub(super) progress: TimeProgress,
    /// By source.
    pub(super) backlogs: BTreeMap<NodeId, Backlog>,
}

/// A replay is told what the `original` was.
pub(super) fn settle(
    services: &Services,
    intake: &mut Intake,
    batch: Batch,
    original: Option<&SealedInput>,
) -> Result<Settled, RunError> {
    let plan = &services.plan;
    let now = services.settings.clock.now();
    let mut backlogs = BTreeMap::new();
    for feed in &intake.feeds {
        backlogs.insert(feed.node, feed.tell(|planner| planner.seal())?);
    }
    let format_1 = original
        .filter(|original| original.progress.is_none())
        .map(|original| format_1_lanes(services, intake, original));
    let was_read = original.map_or(intake.batch.was_read, |original| original.was_read);
    if was_read {
        follow_partitions(services, intake, &backlogs, now)?;
    }
    if intake.batch.was_read {
        // A manual clock stands still during a look, so the look has seen all input up to its time.
        let looked_at =
            if services.settings.clock.is_realtime() { batch.time } else { now.max(batch.time) };
        for feed in &mut intake.feeds {
            let amount_read = feed.tell(|planner| planner.amount_read())?;
            feed.catch_up.settle(looked_at, &backlogs[&feed.node], amount_read);
        }
    }

    let logged = original.and_then(|original| original.progress.as_ref());
    let now = logged.map_or(now, |logged| logged.now);
    let mut progress = TimeProgress { now, ..TimeProgress::default() };
    let mut cutoff = Cutoff {
        batch,
        was_read,
        now,
        stampers: BTreeMap::new(),
        caught_up: BTreeMap::new(),
        format_1,
    };
    for feed in &intake.feeds {
        let name = plan.stage_of(feed.node).name();
        let caught_up = match (logged, original) {
            (Some(logged), _) => logged.caught_up.get(name).copied().unwrap_or(batch.time),
            (None, Some(_)) => batch.time,
            (None, None) => feed.catch_up.time(),
        };
        cutoff.caught_up.insert(feed.node, caught_up);
        progress.caught_up.insert(name.to_owned(), caught_up);
    }
    let waiting_partitions = |source| backlogs[&source].partitions.len();
    let name_of = |partition: Partition| intake.partition_name(partition);
    for (node, name, own) in intake.watermarks.stamper_cutoffs(waiting_partitions, name_of) {
        let stamper = logged.and_then(|logged| logged.stampers.get(name)).cloned().unwrap_or(own);
        progress.stampers.insert(name.to_owned(), stamper.clone());
        cutoff.stampers.insert(node, stamper);
    }
    Ok(Settled { cutoff, progress, backlogs })
}

fn follow_partitions(
    services: &Services,
    intake: &mut Intake,
    backlogs: &BTreeMap<NodeId, Backlog>,
    now: Time,
) -> Result<(), RunError> {
    let Services { plan, settings, .. } = services;
    let is_winding_up = settings.draining || intake.are_sources_stopped;
    let since_last_cutoff = now.since(std::mem::replace(&mut intake.last_cutoff, now));
    // Batches that are closed early are shorter than their times say.
    let length = if is_winding_up { since_last_cutoff } else { Duration::MAX }.min(plan.interval());
    intake.watermarks.begin_cutoff(now, length);
    for feed in &intake.feeds {
        feed.tell(|planner| {
            let status = SourceStatus {
                planner,
                waiting: &backlogs[&feed.node].partitions,
                // With a checkpoint, input that ends with the run goes on in the next.
                has_ended: feed.has_ended && !(is_winding_up && settings.durable),
                is_draining: settings.draining,
            };
            intake.watermarks.settle_source(feed.node, &status);
        })?;
    }
    Ok(())
}

/// The partitions that were waiting when a batch of checkpoint format 1 was sealed.
fn format_1_lanes(
    services: &Services,
    intake: &Intake,
    original: &SealedInput,
) -> Vec<Format1Lane> {
    let mut lanes = Vec::new();
    for feed in &intake.feeds {
        let reached = BTreeMap::from_iter(intake.watermarks.reached(feed.node));
        let name = services.plan.stage_of(feed.node).name();
        for &id in original.waiting.get(name).into_iter().flatten() {
            let latest = reached.get(&id).copied().unwrap_or(Time::MIN);
            lanes.push(Format1Lane { partition: Partition { source: feed.node, id }, latest });
        }
    }
    lanes
}
