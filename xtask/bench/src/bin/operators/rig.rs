//! Feeds records that are already in memory to a pipeline and to its hand-written loop, and times both.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{Backlog, Data, Demand, Emitter, Recovery, Source, SplitReader, Supply};

const SPLIT_RECORDS: usize = 8192;
const RUNS: usize = 5;

/// `batches` batches of the same records.
#[derive(Clone)]
pub(crate) struct Input<T> {
    pub(crate) records: Arc<Vec<T>>,
    pub(crate) batches: usize,
    pub(crate) workers: usize,
}

struct Repeat<T> {
    records: Arc<Vec<T>>,
    next: usize,
}

impl<T: Data + Sync> Source for Repeat<T> {
    type Record = T;
    type Split = Range<usize>;

    fn kind(&self) -> &'static str {
        "repeat"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Reread
    }

    fn reader(&self) -> impl SplitReader<Range<usize>, T> + use<T> {
        let records = self.records.clone();
        move |split: &mut Range<usize>, out: &mut Emitter<'_, T>| {
            out.emit_all(records[split.clone()].iter().cloned())
        }
    }

    /// Offers splits only at a tick, so that no batch is read that is not also closed.
    fn plan(&mut self, demand: &mut Demand<'_, Range<usize>>) -> Result<Supply, BoxError> {
        if demand.is_thorough() && self.next < self.records.len() {
            let end = self.records.len().min(self.next + SPLIT_RECORDS);
            demand.offer(self.next..end);
            self.next = end;
        }
        Ok(Supply::Open)
    }

    fn seal(&mut self) -> Backlog {
        self.next = 0;
        Backlog::default()
    }
}

/// Stands for an output in a loop: makes sure that each record is made, and counts them.
pub(crate) fn consume<T>(records: impl IntoIterator<Item = T>) -> u64 {
    records.into_iter().fold(0, |count, record| {
        black_box(&record);
        count + 1
    })
}

/// Does the work once, and returns how many records came of it.
type Work<'a> = Box<dyn Fn() -> u64 + 'a>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Way {
    Pipeline,
    PlainLoop,
}

impl Way {
    pub(crate) const BOTH: [Self; 2] = [Self::Pipeline, Self::PlainLoop];
}

/// The same work in two ways.
pub(crate) struct Row<'a> {
    pub(crate) name: &'static str,
    records_in: usize,
    pipeline: Work<'a>,
    plain_loop: Work<'a>,
}

/// One run of one way.
pub(crate) struct Timing {
    pub(crate) nanos_per_record: f64,
    records_out: u64,
}

/// The nanoseconds that each way takes for a record.
pub(crate) struct Times {
    pub(crate) pipeline: f64,
    pub(crate) plain_loop: f64,
}

impl<'a> Row<'a> {
    pub(crate) fn new(
        name: &'static str,
        records_in: usize,
        pipeline: impl Fn() -> u64 + 'a,
        plain_loop: impl Fn() -> u64 + 'a,
    ) -> Self {
        Self { name, records_in, pipeline: Box::new(pipeline), plain_loop: Box::new(plain_loop) }
    }

    pub(crate) fn run(&self, way: Way) -> Timing {
        let work = match way {
            Way::Pipeline => &self.pipeline,
            Way::PlainLoop => &self.plain_loop,
        };
        let began = Instant::now();
        let records_out = work();
        let nanos_per_record = began.elapsed().as_secs_f64() * 1e9 / self.records_in as f64;
        Timing { nanos_per_record, records_out }
    }

    /// The ways take turns, so that a noisy spell strikes both.
    pub(crate) fn median_times(&self) -> Times {
        let mut pipeline_nanos = Vec::new();
        let mut plain_loop_nanos = Vec::new();
        for _ in 0..RUNS {
            let pipeline = self.run(Way::Pipeline);
            let plain_loop = self.run(Way::PlainLoop);
            assert_eq!(
                pipeline.records_out, plain_loop.records_out,
                "{} gives another number of records than its loop",
                self.name
            );
            pipeline_nanos.push(pipeline.nanos_per_record);
            plain_loop_nanos.push(plain_loop.nanos_per_record);
        }
        Times { pipeline: median(pipeline_nanos), plain_loop: median(plain_loop_nanos) }
    }
}

pub(crate) fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs a job for some ticks, and returns the number of records in the stream that it builds.
pub(crate) fn count_job(
    workers: usize,
    ticks: usize,
    build: impl FnOnce(&TestJob) -> DStream<u64>,
) -> u64 {
    let conf = StreamingConf::new().workers(workers).memory_budget(usize::MAX);
    let job = TestJob::new(conf, Duration::from_secs(1)).unwrap();
    let total = Arc::new(AtomicU64::new(0));
    let shared = total.clone();
    build(&job).foreach_batch(move |_, counts| {
        shared.fetch_add(counts.iter().sum(), Relaxed);
        Ok(())
    });
    job.advance(ticks).unwrap();
    job.stop_now().unwrap();
    total.load(Relaxed)
}

impl<T: Data + Sync> Input<T> {
    /// `plain_loop` runs on one thread, once for each batch, with a state that lasts for one run.
    pub(crate) fn row<'a, S: Default>(
        &'a self,
        name: &'static str,
        pipeline: impl Fn(DStream<T>) -> DStream<u64> + 'a,
        plain_loop: impl Fn(&mut S, &[T]) -> u64 + 'a,
    ) -> Row<'a> {
        let source = || Repeat { records: self.records.clone(), next: 0 };
        Row::new(
            name,
            self.records.len() * self.batches,
            move || count_job(self.workers, self.batches, |job| pipeline(job.input(source()))),
            move || {
                let mut state = S::default();
                (0..self.batches).map(|_| plain_loop(&mut state, black_box(&self.records))).sum()
            },
        )
    }
}
