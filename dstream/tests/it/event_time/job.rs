//! A durable job that reads two topics, under a clock that moves a second with each batch.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::{Clock, Interrupt, ManualClock, Wake};
use microbeat_dstream::*;

use super::topic::Topic;
use super::{Event, seconds};
use crate::driver::{Driver, Stored};
use crate::{SECOND, sorted};

type Program<U> = Rc<dyn Fn(&DStream<Event>, &DStream<Event>) -> DStream<U>>;

/// Each batch returns its output sorted.
pub(super) struct Job<U> {
    pub(super) left: Topic,
    pub(super) right: Topic,
    /// Changes take effect at the next restart.
    pub(super) settings: Settings,
    program: Program<U>,
    clock: Arc<ManualClock>,
    driver: Driver<U>,
}

impl<U: Storable + Ord> Job<U> {
    pub(super) fn new(
        program: impl Fn(&DStream<Event>, &DStream<Event>) -> DStream<U> + 'static,
    ) -> Self {
        let left = Topic::default();
        let right = Topic::default();
        let program: Program<U> = Rc::new(program);
        let clock = Arc::new(ManualClock::new(Time::EPOCH));
        let mut settings = Settings::new(2);
        settings.clock = clock.clone();
        let driver = start(Stored::default(), &settings, &program, [&left, &right]);
        Self { left, right, settings, program, clock, driver }
    }

    /// Makes its clock pass for the system's.
    pub(super) fn in_real_time(mut self) -> Self {
        self.settings.clock = Arc::new(Realtime(self.clock.clone()));
        self.restart(2);
        self
    }

    /// Ends the run as a crash would, and starts another.
    pub(super) fn restart(&mut self, workers: usize) {
        self.settings.workers = workers;
        self.settings.control = Control::default();
        let topics = [&self.left, &self.right];
        self.driver = start(self.driver.stored.clone(), &self.settings, &self.program, topics);
    }

    pub(super) fn restart_after(&mut self, downtime: Duration) {
        self.clock.advance(downtime);
        self.restart(3);
    }

    /// Restarts with other code.
    pub(super) fn upgrade(
        &mut self,
        program: impl Fn(&DStream<Event>, &DStream<Event>) -> DStream<U> + 'static,
    ) {
        self.program = Rc::new(program);
        self.restart(3);
    }

    #[track_caller]
    pub(super) fn batch(&mut self) -> Vec<U> {
        self.try_batch().unwrap()
    }

    pub(super) fn try_batch(&mut self) -> Result<Vec<U>, RunError> {
        let batch = self.tick();
        self.driver.run(batch).map(sorted)
    }

    /// The output of so many batches together.
    #[track_caller]
    pub(super) fn batches(&mut self, count: usize) -> Vec<U> {
        let mut output = Vec::new();
        for _ in 0..count {
            output.extend(self.batch());
        }
        output
    }

    /// A batch that only catches up with the clock, so that sources are not asked.
    #[track_caller]
    pub(super) fn unread_batch(&mut self) -> Vec<U> {
        let batch = self.tick();
        sorted(self.driver.run_unread(batch))
    }

    /// The batch with which input ends for good.
    #[track_caller]
    pub(super) fn last_batch(&mut self) -> Vec<U> {
        let mut batch = self.tick();
        batch.last = true;
        sorted(self.driver.run(batch).unwrap())
    }

    /// Outputs a batch and does not commit it. Restart, and then `replay`.
    #[track_caller]
    pub(super) fn uncommitted_batch(&mut self) -> Vec<U> {
        let batch = self.tick();
        sorted(self.driver.run_uncommitted(batch))
    }

    #[track_caller]
    pub(super) fn replay(&mut self) -> Vec<U> {
        sorted(self.driver.replay())
    }

    /// Ends the run, and gives the error that made it want to stop.
    pub(super) fn end(&mut self) -> Option<RunError> {
        self.driver.engine.end(Ending::ForGood).error
    }

    /// What each stage did in the last batch.
    pub(super) fn reports(&self) -> &[StageReport] {
        &self.driver.reports
    }

    /// The last operator's watermark, in seconds.
    pub(super) fn watermark(&self) -> Option<i64> {
        self.reports().iter().rev().find_map(|report| report.watermark).map(seconds)
    }

    pub(super) fn held_by(&self) -> Option<&str> {
        self.reports().iter().rev().find_map(|report| report.watermark_held_by.as_deref())
    }

    pub(super) fn late_records(&self) -> u64 {
        self.reports().iter().map(|report| report.late_records).sum()
    }

    pub(super) fn state_size(&self) -> u64 {
        self.reports().iter().map(|report| report.state_size).sum()
    }

    pub(super) fn checkpoint_size(&self) -> usize {
        self.driver.stored.size()
    }

    /// The messages of the notices of this kind since the last call.
    pub(super) fn notices(&mut self, kind: NoticeKind) -> Vec<String> {
        let notices = std::iter::from_fn(|| self.driver.engine.next_notice());
        notices.filter(|notice| notice.kind == kind).map(|notice| notice.message).collect()
    }

    fn tick(&self) -> Batch {
        self.clock.advance(SECOND);
        Batch::at(self.clock.now())
    }
}

fn start<U: Storable>(
    stored: Stored,
    settings: &Settings,
    program: &Program<U>,
    [left, right]: [&Topic; 2],
) -> Driver<U> {
    let build = |graph: &DStreamGraph| {
        let left = graph.input(left.consumer()).named("left");
        let right = graph.input(right.consumer()).named("right");
        program(&left, &right)
    };
    Driver::start(stored, settings.clone(), build).unwrap()
}

struct Realtime(Arc<ManualClock>);

impl Clock for Realtime {
    fn now(&self) -> Time {
        self.0.now()
    }

    fn wait_until(&self, target: Time, interrupt: &Interrupt) -> Wake {
        self.0.wait_until(target, interrupt)
    }
}
