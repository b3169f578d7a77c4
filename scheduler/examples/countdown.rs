//! Schedules something that is no stream at all: three batches of one job.

use std::time::Duration;

use microbeat_dstream::{
    Batch, Closed, Look, Outline, Progress, Reading, Role, RunError, SealedInput, StageInfo,
};
use microbeat_scheduler::{BatchGraph, Event, JobScheduler, Options, SchedulerError};

const INTERVAL: Duration = Duration::from_millis(200);

struct Countdown(u32);

impl BatchGraph for Countdown {
    fn open(&mut self) -> Result<Outline, RunError> {
        let output = StageInfo {
            id: 0,
            name: "count".into(),
            label: "count".into(),
            role: Role::Output,
            parents: Vec::new(),
            slide: INTERVAL,
            retry: None,
        };
        Ok(Outline { stages: vec![output], ..Outline::default() })
    }

    fn read(&mut self, _: Look) -> Result<Reading, RunError> {
        let progress = if self.0 > 1 { Progress::Idle } else { Progress::Ended };
        Ok(progress.into())
    }

    fn close(&mut self, _: Batch, _: Option<SealedInput>) -> Result<Closed, RunError> {
        Ok(Closed { outputs: vec![0], ..Closed::default() })
    }

    fn output(&mut self, _: usize) -> Result<(), RunError> {
        println!("{}", self.0);
        self.0 -= 1;
        Ok(())
    }
}

fn main() -> Result<(), SchedulerError> {
    let mut options = Options::new(INTERVAL);
    options.drain = true;
    let mut scheduler = JobScheduler::new(options);
    scheduler.handle().add_listener(|event: &Event| {
        if let Event::BatchCompleted(batch) = event {
            println!("the batch at {} took {:?}", batch.time, batch.total_delay());
        }
    });
    scheduler.run(&mut Countdown(3), None)
}
