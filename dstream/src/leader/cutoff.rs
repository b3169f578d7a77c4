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

/// By source.
type Backlogs = BTreeMap<NodeId, Backlog>;

pub(super) struct Settled {
    /// For the workers.
    pub(super) cutoff: Cutoff,
    /// The same by name, for the checkpoint.
    pub(super) progress: TimeProgress,
    pub(super) backlogs: Backlogs,
}

/// A replay is told what the `original` was.
pub(super) fn settle(
    services: &Services,
    intake: &mut Intake,
    batch: Batch,
    original: Option<&SealedInput>,
) -> Result<Settled, RunError> {
    let now = services.settings.clock.now();
    let mut backlogs = Backlogs::new();
    for feed in &intake.feeds {
        backlogs.insert(feed.node, feed.tell(|planner| planner.seal())?);
    }
    let was_read = original.map_or(intake.batch.was_read, |original| original.was_read);
    let logged = original.and_then(|original| original.progress.as_ref());
    let format_1 = match original {
        Some(original) if logged.is_none() => Some(format_1_lanes(services, intake, original)),
        _ => None,
    };

    if was_read && original.is_some() {
        let stampers = logged.map(|logged| &logged.stampers);
        intake.watermarks.settle_replay(services.plan.interval(), stampers);
    } else if was_read {
        follow_partitions(services, intake, &backlogs, now)?;
        follow_catching_up(services, intake, &backlogs, batch, now)?;
    }

    let now = logged.map_or(now, |logged| logged.now);
    let mut settled = Settled {
        cutoff: Cutoff {
            batch,
            was_read,
            now,
            stampers: BTreeMap::new(),
            caught_up: BTreeMap::new(),
            format_1,
        },
        progress: TimeProgress { now, ..TimeProgress::default() },
        backlogs,
    };
    settled.add_timeouts(services, intake, original);
    settled.add_frontiers(intake, logged);
    Ok(settled)
}

impl Settled {
    /// Adds how far each source has caught up.
    fn add_timeouts(
        &mut self,
        services: &Services,
        intake: &Intake,
        original: Option<&SealedInput>,
    ) {
        for feed in &intake.feeds {
            let name = services.plan.stage_of(feed.node).name();
            let caught_up = match original {
                Some(original) => {
                    let logged =
                        original.progress.as_ref().and_then(|logged| logged.caught_up.get(name));
                    logged.copied().unwrap_or(self.cutoff.batch.time)
                }
                None => feed.catch_up.time(),
            };
            self.cutoff.caught_up.insert(feed.node, caught_up);
            self.progress.caught_up.insert(name.to_owned(), caught_up);
        }
    }

    /// Adds how far the input of each `event_time` node has come.
    fn add_frontiers(&mut self, intake: &Intake, logged: Option<&TimeProgress>) {
        let waiting_partitions = |source| self.backlogs[&source].partitions.len();
        let name_of = |partition: Partition| intake.partition_name(partition);
        for (node, name, mut stamper) in
            intake.watermarks.stamper_cutoffs(waiting_partitions, name_of)
        {
            if let Some(logged) = logged.and_then(|logged| logged.stampers.get(name)) {
                stamper = logged.clone();
            } else if !self.cutoff.was_read {
                // After a restart, it is not known what input waits until sources are asked.
                stamper.direct.stand_still();
            }
            self.progress.stampers.insert(name.to_owned(), stamper.clone());
            self.cutoff.stampers.insert(node, stamper);
        }
    }
}

fn follow_partitions(
    services: &Services,
    intake: &mut Intake,
    backlogs: &Backlogs,
    now: Time,
) -> Result<(), RunError> {
    let Services { plan, settings, .. } = services;
    let is_winding_up = settings.draining || intake.are_sources_stopped;
    let since_last_cutoff = now.since(std::mem::replace(&mut intake.last_cutoff, now));
    // Batches that are closed early are shorter than their times say.
    let length = if is_winding_up { since_last_cutoff } else { Duration::MAX }.min(plan.interval());
    intake.watermarks.begin_cutoff(now, length);
    for feed in &intake.feeds {
        // With a checkpoint, input that ends with the run goes on in the next.
        let goes_on = settings.durable && (is_winding_up || feed.has_failed);
        feed.tell(|planner| {
            let status = SourceStatus {
                planner,
                waiting: &backlogs[&feed.node].partitions,
                has_ended: feed.has_ended && !goes_on,
                is_draining: settings.draining,
            };
            intake.watermarks.settle_source(feed.node, &status);
        })?;
    }
    Ok(())
}

fn follow_catching_up(
    services: &Services,
    intake: &mut Intake,
    backlogs: &Backlogs,
    batch: Batch,
    now: Time,
) -> Result<(), RunError> {
    // A manual clock stands still during a look, so the look has seen all input up to its time.
    let is_realtime = services.settings.clock.is_realtime();
    let looked_at = if is_realtime { batch.time } else { now.max(batch.time) };
    for feed in &mut intake.feeds {
        let knows_its_backlog = !feed.has_failed && !feed.tell(|planner| planner.is_cut_off())?;
        if knows_its_backlog {
            let amount_read = feed.tell(|planner| planner.amount_read())?;
            feed.catch_up.settle(looked_at, &backlogs[&feed.node], amount_read);
        }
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
