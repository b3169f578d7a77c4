//! The watermark of a batch that release 0.1.0 sealed and did not commit.
//!
//! Some of that batch's outputs may hold its results already, so its replay must close the windows
//! that it closed then, by the rule of checkpoint format 1.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;

use crate::graph::{NodeId, Plan};
use crate::worker::Format1Lane;

/// The latest time in each partition that had input waiting, by source name and partition.
pub(super) type StoredLanes = BTreeMap<(String, u64), Time>;

/// Where the slowest of the gate's `waiting` partitions stood, or [`Time::MAX`] if there was none.
/// `latest` is the latest time of all its input.
pub(super) fn slowest(
    plan: &Plan,
    gate: NodeId,
    stored: &StoredLanes,
    waiting: &[Format1Lane],
    latest: Time,
) -> Time {
    let upstream = plan.upstream_of(gate);
    let mut slowest = Time::MAX;
    for lane in waiting {
        let source = lane.partition.source;
        let seen = if upstream.direct_sources.contains(&source) {
            lane.latest
        } else if upstream.shuffled_sources.contains(&source) {
            // Times that were given behind a shuffle spoke for all partitions.
            latest
        } else {
            continue;
        };
        let before = stored.get(&(plan.stage_of(source).name().to_owned(), lane.partition.id));
        slowest = slowest.min(seen.max(before.copied().unwrap_or(Time::MIN)));
    }
    slowest
}

/// For how long the gate's input had been quiet, if it was for `stored` before this batch.
pub(super) fn quiet_for(stored: Duration, slide: Duration, is_quiet: bool) -> Duration {
    if is_quiet { stored + slide } else { Duration::ZERO }
}
