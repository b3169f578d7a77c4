use std::ops::Range;
use std::time::Duration;

use microbeat_dstream::{
    Backlog, BoxError, Changes, Demand, Emitter, Recovery, Source, SourceContext, SplitReader,
    Supply, Time,
};

const SPLIT_RECORDS: u64 = 32 * 1024;
/// Numbers fall due in steps of this length. Otherwise each look would find one more, and the job
/// would never rest.
const STEP: Duration = Duration::from_millis(10);
const MAX_CATCH_UP: Duration = Duration::from_secs(60);
const MILLION: u128 = 1_000_000;

/// The numbers from 0 up, at `per_second` by the job's clock. It makes up for at most a minute of a
/// stall.
pub fn rate_source(per_second: u64) -> impl Source<Record = u64> {
    RateSource {
        per_second,
        next: 0,
        saved_next: 0,
        numbers_offered: 0,
        due_millionths: 0,
        counted_until: Time::EPOCH,
        context: None,
    }
}

struct RateSource {
    per_second: u64,
    next: u64,
    saved_next: u64,
    numbers_offered: u64,
    /// How many numbers are due and not yet offered, in millionths of a number.
    due_millionths: u128,
    counted_until: Time,
    context: Option<SourceContext>,
}

impl RateSource {
    fn millionths_in(&self, duration: Duration) -> u128 {
        duration.as_micros() * u128::from(self.per_second)
    }

    fn due(&self) -> u64 {
        u64::try_from(self.due_millionths / MILLION).unwrap_or(u64::MAX)
    }
}

impl Source for RateSource {
    type Record = u64;
    type Split = Range<u64>;

    fn kind(&self) -> &'static str {
        "rate_stream"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Reread
    }

    fn reader(&self) -> impl SplitReader<Range<u64>, u64> + use<> {
        |numbers: &mut Range<u64>, out: &mut Emitter<'_, u64>| out.emit_all(numbers.clone())
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        self.next = 0;
        if let Some(saved) = saved
            && let Some(&((), next)) = saved.decode()?.first()
        {
            self.next = next;
        }
        self.saved_next = self.next;
        Ok(())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.counted_until = context.clock().now();
        self.context = Some(context);
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, Range<u64>>) -> Result<Supply, BoxError> {
        let Some(context) = &self.context else { return Ok(Supply::Open) };
        let is_realtime = context.clock().is_realtime();
        // Under a manual clock, numbers come only at a tick, so that each run has the same batches.
        if !is_realtime && !demand.is_thorough() {
            return Ok(Supply::Open);
        }

        let now = context.clock().now();
        let passed = now.since(self.counted_until);
        let has_stepped_back = now < self.counted_until;
        if demand.is_thorough() || passed >= STEP || has_stepped_back {
            self.due_millionths += self.millionths_in(passed);
            self.counted_until = now;
        }
        if is_realtime {
            self.due_millionths = self.due_millionths.min(self.millionths_in(MAX_CATCH_UP));
            demand.poll_within(STEP);
        }

        let count = self.due().min(SPLIT_RECORDS).min(demand.max_records().unwrap_or(u64::MAX));
        if count > 0 {
            demand.offer(self.next..self.next + count);
            self.next += count;
            self.numbers_offered += count;
            self.due_millionths -= u128::from(count) * MILLION;
        }
        Ok(Supply::Open)
    }

    fn seal(&mut self) -> Backlog {
        match self.due() {
            0 => Backlog::default(),
            amount => Backlog { amount, partitions: vec![0] },
        }
    }

    fn amount_read(&self) -> Option<u64> {
        Some(self.numbers_offered)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        if self.saved_next != self.next {
            changes.put(&(), &self.next)?;
            self.saved_next = self.next;
        }
        Ok(())
    }
}
