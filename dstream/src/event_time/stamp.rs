//! Gives records their event times, and notes the latest in each partition.

use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use microbeat_clock::{Clock, Time};

use crate::batch::Origin;
use crate::data::Data;
use crate::error::Flow;
use crate::worker::{
    Assembly, Channel, Closing, Operator, Partition, Port, Position, Rejects, Signal,
};

/// The latest event time in each partition that gave records to a batch, on any worker. Records
/// that were stamped behind a shuffle have no partition.
pub(super) type LatestTimes = Vec<(Option<Partition>, Time)>;

pub(super) struct Stamp<T, F> {
    time_of: F,
    max_ahead: Duration,
    clock: Arc<dyn Clock>,
    position: Rc<Position>,
    rejects: Rejects,
    stamped: Vec<(Time, T)>,
    latest: HashMap<Option<Partition>, Time>,
    to_all_workers: Channel<LatestTimes>,
    to_gates: Signal<LatestTimes>,
}

impl<T, F> Stamp<T, F> {
    pub(super) fn new(assembly: &mut Assembly<'_>, time_of: F, max_ahead: Duration) -> Self {
        Self {
            time_of,
            max_ahead,
            clock: assembly.services.settings.clock.clone(),
            position: assembly.services.position.clone(),
            rejects: assembly.rejects(),
            stamped: Vec::new(),
            latest: HashMap::default(),
            to_all_workers: assembly.channel(),
            to_gates: assembly.signal(assembly.node),
        }
    }
}

impl<T: Data + Debug, F: FnMut(&T) -> Time + 'static> Operator<T> for Stamp<T, F> {
    type Out = (Time, T);

    fn push(&mut self, origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<(Time, T)>) -> Flow {
        let limit = self.clock.now() + self.max_ahead;
        let first = self.rejects.number(origin, chunk.len());
        let mut latest = Time::MIN;
        self.stamped.extend(chunk.drain(..).map(|record| {
            let time = (self.time_of)(&record);
            latest = latest.max(time);
            (time, record)
        }));
        if latest > limit {
            for (number, (time, record)) in (first..).zip(&self.stamped) {
                if *time > limit {
                    let cause = format!(
                        "its event time, {time}, is more than {:?} past the clock",
                        self.max_ahead
                    );
                    self.rejects.reject_record(origin, number, record, cause)?;
                }
            }
            self.stamped.retain(|(time, _)| *time <= limit);
            latest = self.stamped.iter().map(|(time, _)| *time).max().unwrap_or(Time::MIN);
        }
        let so_far = self.latest.entry(self.position.partition()).or_insert(latest);
        *so_far = latest.max(*so_far);
        out.forward(origin, &mut self.stamped)
    }

    fn close(&mut self, _: &Closing<'_>, _: &mut Port<(Time, T)>) -> Flow {
        if !self.latest.is_empty() {
            self.to_all_workers.send_to_all(&self.latest.drain().collect())?;
        }
        self.to_gates.set(self.to_all_workers.receive()?.concat());
        Ok(())
    }
}
