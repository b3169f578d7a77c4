use std::ops::Range;
use std::time::Duration;

use microbeat_dstream::Time;
use microbeat_dstream::{
    Backlog, BoxError, Changes, Demand, Emitter, Recovery, Source, SourceContext, SplitReader,
    Supply,
};

const SPLIT: u64 = 32 * 1024;
const POLL: Duration = Duration::from_millis(10);
const MAX_CATCH_UP: Duration = Duration::from_secs(60);
const MICROS: u128 = 1_000_000;

pub(crate) struct Rate {
    per_second: u64,
    next: u64,
    saved: u64,
    /// In millionths of a record.
    owed: u128,
    /// The context, and its clock's last reading.
    started: Option<(SourceContext, Time)>,
}

impl Rate {
    pub(crate) fn new(per_second: u64) -> Self {
        Self { per_second, next: 0, saved: 0, owed: 0, started: None }
    }
}

impl Source for Rate {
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
        let saved = saved.map_or(Ok(Vec::new()), Changes::decode::<(), u64>)?;
        self.next = saved.first().map_or(0, |((), next)| *next);
        self.saved = self.next;
        Ok(())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        let now = context.clock().now();
        self.started = Some((context, now));
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, Range<u64>>) -> Result<Supply, BoxError> {
        let Some((context, seen)) = &mut self.started else { return Ok(Supply::Open) };
        let (now, rate) = (context.clock().now(), u128::from(self.per_second));
        let (realtime, passed) = (context.clock().is_realtime(), now.since(*seen));
        // Numbers fall due in steps. Otherwise each look would find one more, and none would rest.
        if demand.is_thorough() || realtime && (passed >= POLL || now < *seen) {
            (self.owed, *seen) = (self.owed + passed.as_micros() * rate, now);
        }
        if realtime {
            self.owed = self.owed.min(MAX_CATCH_UP.as_micros() * rate);
            demand.poll_within(POLL);
        } else if !demand.is_thorough() {
            return Ok(Supply::Open);
        }
        let count = (self.owed / MICROS)
            .min(demand.max_records().unwrap_or(SPLIT).min(SPLIT).into())
            as u64;
        if count > 0 {
            demand.offer(self.next..self.next + count);
            (self.next, self.owed) = (self.next + count, self.owed - u128::from(count) * MICROS);
        }
        Ok(Supply::Open)
    }

    fn seal(&mut self) -> Backlog {
        Backlog { amount: (self.owed / MICROS) as u64, partitions: Vec::new() }
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        if std::mem::replace(&mut self.saved, self.next) != self.next {
            changes.put(&(), &self.next)?;
        }
        Ok(())
    }
}
