//! How far a source has caught up, which is as far as timeouts may go.

use std::collections::VecDeque;

use microbeat_clock::Time;

use crate::worker::Backlog;

/// A source that is further behind than so many batches is followed more coarsely.
const MAX_GOALS: usize = 4096;

pub(super) struct CatchUp {
    /// All input that was waiting at this batch time has been read.
    time: Time,
    /// The earlier batches whose backlog has not, oldest first.
    goals: VecDeque<Goal>,
    /// Whether the source had nothing to offer at some moment of the open batch.
    has_run_dry: bool,
}

struct Goal {
    time: Time,
    /// It is reached once the source has read this much. Without it, only by running dry.
    amount_read: Option<u64>,
}

impl CatchUp {
    pub(super) fn new() -> Self {
        Self { time: Time::MIN, goals: VecDeque::new(), has_run_dry: false }
    }

    pub(super) fn time(&self) -> Time {
        self.time
    }

    pub(super) fn ran_dry(&mut self) {
        self.has_run_dry = true;
    }

    /// Takes in a batch that was read, and sealed at `time` with `backlog` left.
    pub(super) fn settle(&mut self, time: Time, backlog: &Backlog, amount_read: Option<u64>) {
        let has_run_dry = std::mem::take(&mut self.has_run_dry);
        if backlog.partitions.is_empty() {
            self.goals.clear();
            self.time = self.time.max(time);
            return;
        }
        // A source may offer nothing while input is on its way, so what it has read is the better guide.
        let is_reached = |goal: &mut Goal| match goal.amount_read {
            Some(goal) => goal <= amount_read.unwrap_or(0),
            None => has_run_dry,
        };
        while let Some(goal) = self.goals.pop_front_if(is_reached) {
            self.time = self.time.max(goal.time);
        }
        let amount_read = match amount_read {
            Some(read) => Some(read.saturating_add(backlog.amount)),
            // A source such as a socket cannot tell what waits, and has read it by the next batch.
            None if backlog.amount == 0 => Some(0),
            None => None,
        };
        if self.goals.len() == MAX_GOALS {
            self.goals.pop_back();
        }
        self.goals.push_back(Goal { time, amount_read });
    }
}

#[test]
fn a_source_that_is_always_behind_still_catches_up_with_earlier_batches() {
    let mut catch_up = CatchUp::new();
    let backlog = Backlog { amount: 25, partitions: vec![0] };
    let mut times = Vec::new();
    for batch in 1..=6 {
        catch_up.settle(Time::from_millis(batch), &backlog, Some(10 * batch as u64));
        times.push(catch_up.time().as_millis().max(0));
    }
    assert_eq!(times, [0, 0, 0, 1, 2, 3]);
    catch_up.settle(Time::from_millis(7), &Backlog::default(), Some(95));
    assert_eq!(catch_up.time(), Time::from_millis(7));
}
