//! Gives records their event times, and publishes how far those have come.

use std::fmt::Debug;
use std::time::Duration;

use microbeat_clock::Time;

use super::watermark::Published;
use crate::batch::Origin;
use crate::data::Data;
use crate::error::{BoxError, Flow};
use crate::graph::{EventTimeRole, NodeId};
use crate::worker::{
    Assembly, Channel, Closing, Frontier, Operator, Port, Rejects, Services, Sighting, Signal,
};

const DEFAULT_MAX_AHEAD: Duration = Duration::from_secs(24 * 60 * 60);
/// A time that is no further than this ahead of the clock is not from the future.
const ORDINARY_SKEW: Duration = Duration::from_secs(2);

pub(super) struct Stamp<T, F> {
    node: NodeId,
    services: Services,
    time_of: F,
    max_ahead: Duration,
    /// How far ahead of the clock a time may be and still move the watermark.
    trusted_ahead: Duration,
    rejects: Rejects,
    stamped: Vec<(Time, T)>,
    /// The latest time of this worker's records from behind a shuffle in the batch, if it has any.
    latest_shuffled: Option<Time>,
    to_all_workers: Channel<Time>,
    /// The earlier nodes of event time that those records come from.
    from_earlier_nodes: Vec<Signal<Published>>,
    to_later_nodes: Signal<Published>,
}

impl<T: Data + Debug, F> Stamp<T, F> {
    pub(super) fn new(assembly: &mut Assembly<'_>, time_of: F) -> Self {
        let services = assembly.services.clone();
        let node = assembly.node;
        let Some(EventTimeRole::Stamper(options)) = services.plan.node(node).spec.event_time else {
            unreachable!("the node was added as a stamper")
        };
        let max_ahead = options.max_ahead.unwrap_or(DEFAULT_MAX_AHEAD);
        let trusts_all = max_ahead > DEFAULT_MAX_AHEAD || !services.settings.clock.is_realtime();
        let earlier_nodes = services.plan.upstream_of(node).shuffled_frontiers;
        Self {
            node,
            time_of,
            max_ahead,
            trusted_ahead: if trusts_all { Duration::MAX } else { ORDINARY_SKEW },
            rejects: assembly.rejects(),
            stamped: Vec::new(),
            latest_shuffled: None,
            to_all_workers: assembly.channel(),
            from_earlier_nodes: earlier_nodes
                .into_iter()
                .map(|node| assembly.signal(node))
                .collect(),
            to_later_nodes: assembly.signal(node),
            services,
        }
    }

    /// Rejects the stamped records that are after `limit`. The first of all has the number `first`.
    #[cold]
    fn reject_after(&mut self, limit: Time, origin: &Origin, first: usize) -> Flow {
        for (number, (time, record)) in (first..).zip(&self.stamped) {
            if *time > limit {
                let cause = format!(
                    "its event time, {}, is more than {:?} past the clock",
                    time.rfc3339(),
                    self.max_ahead
                );
                self.rejects.reject_record(origin, number, record, cause)?;
            }
        }
        self.stamped.retain(|(time, _)| *time <= limit);
        Ok(())
    }

    /// Tells apart the stamped times up to `trusted` and those from the future.
    #[cold]
    fn sort_out_future(&self, trusted: Time, sighting: &mut Sighting) {
        sighting.latest = Time::MIN;
        for &(time, _) in &self.stamped {
            if time <= trusted {
                sighting.latest = sighting.latest.max(time);
            } else {
                let [earliest, latest] = sighting.future.unwrap_or([time; 2]);
                sighting.future = Some([earliest.min(time), latest.max(time)]);
            }
        }
    }

    /// Brings the frontier of the records from behind a shuffle up to this batch.
    fn shuffled_frontier(
        &mut self,
        mut frontier: Frontier,
        is_backlog_mixed: bool,
    ) -> Result<Frontier, BoxError> {
        if let Some(latest) = self.latest_shuffled.take() {
            self.to_all_workers.send_to_all(&latest)?;
        }
        if let Some(latest) = self.to_all_workers.receive()?.into_iter().max() {
            frontier.latest = frontier.latest.max(latest);
            frontier.slowest = frontier.latest;
            frontier.quiet_for = Duration::ZERO;
        }
        if is_backlog_mixed {
            // The shuffle has hidden which partition a record is from, so any may be far behind.
            frontier.stand_still();
        }
        let mut furthest = None;
        for earlier in &self.from_earlier_nodes {
            let Published { frontier: earlier, reach_back } = &*earlier.get();
            if earlier.latest > Time::MIN {
                furthest = furthest.max(Some(earlier.latest - *reach_back));
            }
            let mut earlier = Frontier { latest: Time::MIN, ..earlier.clone() };
            if earlier.limit != Time::MAX {
                earlier.limit = earlier.limit - *reach_back;
            }
            frontier.merge(&earlier);
        }
        // An idle join sets no limit, but the records that it holds can still find a match.
        frontier.latest = frontier.latest.min(furthest.unwrap_or(Time::MAX));
        Ok(frontier)
    }
}

impl<T: Data + Debug, F: FnMut(&T) -> Time + 'static> Operator<T> for Stamp<T, F> {
    type Out = (Time, T);

    fn push(&mut self, origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<(Time, T)>) -> Flow {
        let first = self.rejects.number(origin, chunk.len());
        let mut latest = Time::MIN;
        self.stamped.extend(chunk.drain(..).map(|record| {
            let time = (self.time_of)(&record);
            latest = latest.max(time);
            (time, record)
        }));

        let partition = self.services.position.partition();
        // What is worked out as a batch closes must be the same in a replay.
        let now = match partition {
            Some(_) => self.services.settings.clock.now(),
            None => self.services.position.cutoff_time(),
        };
        let mut sighting = Sighting { stamper: self.node, partition, latest, future: None };
        if latest > now + self.max_ahead.min(self.trusted_ahead) {
            self.reject_after(now + self.max_ahead, origin, first)?;
            self.sort_out_future(now + self.trusted_ahead, &mut sighting);
        }
        self.services.sightings.add(sighting);
        if partition.is_none() {
            self.latest_shuffled = self.latest_shuffled.max(Some(sighting.latest));
        }
        out.forward(origin, &mut self.stamped)
    }

    fn close(&mut self, closing: &Closing<'_>, _: &mut Port<(Time, T)>) -> Flow {
        let cutoff = &closing.cutoff.stampers[&self.node];
        let mut frontier = cutoff.direct.clone();
        if let Some(shuffled) = cutoff.shuffled.clone() {
            frontier.merge(&self.shuffled_frontier(shuffled, cutoff.is_backlog_mixed)?);
        }
        self.to_later_nodes.set(Published { frontier, reach_back: Duration::ZERO });
        Ok(())
    }
}
