//! Feeds records that are already in memory to a pipeline and to its hand-written loop, and times both.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{Backlog, Data, Demand, Emitter, Recovery, Source, SplitReader, Supply};

const SPLIT: usize = 8192;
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

    /// Only at a tick, so that no batch is read that is not also closed.
    fn plan(&mut self, demand: &mut Demand<'_, Range<usize>>) -> Result<Supply, BoxError> {
        if demand.is_thorough() && self.next < self.records.len() {
            let end = self.records.len().min(self.next + SPLIT);
            demand.offer(std::mem::replace(&mut self.next, end)..end);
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

/// The same work in two ways.
pub(crate) struct Row<'a> {
    pub(crate) name: &'static str,
    /// How many records go in.
    pub(crate) records: usize,
    /// The pipeline, then the loop.
    pub(crate) ways: [Work<'a>; 2],
}

impl<'a> Row<'a> {
    pub(crate) fn new(
        name: &'static str,
        records: usize,
        ours: impl Fn() -> u64 + 'a,
        by_hand: impl Fn() -> u64 + 'a,
    ) -> Self {
        Self { name, records, ways: [Box::new(ours), Box::new(by_hand)] }
    }

    /// One run of one way: nanoseconds a record, and what it counted.
    pub(crate) fn run(&self, way: usize) -> (f64, u64) {
        let began = Instant::now();
        let count = self.ways[way]();
        (began.elapsed().as_secs_f64() * 1e9 / self.records as f64, count)
    }

    /// The median time of each way. They take turns, so that a noisy spell strikes both.
    pub(crate) fn race(&self) -> [f64; 2] {
        let runs = [(); RUNS].map(|()| [self.run(0), self.run(1)]);
        let [(_, ours), (_, by_hand)] = runs[0];
        assert_eq!(ours, by_hand, "{} gives another number of records than its loop", self.name);
        [0, 1].map(|way| median(runs.map(|run| run[way].0).into()))
    }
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
    let job = TestJob::new(
        StreamingConf::new().workers(workers).memory_budget(usize::MAX),
        Duration::from_secs(1),
    )
    .unwrap();
    let total = Arc::new(AtomicU64::new(0));
    let shared = total.clone();
    build(&job).foreach_batch(move |_, counts| {
        shared.fetch_add(counts.iter().sum(), Relaxed);
        Ok(())
    });
    job.advance(ticks).and_then(|()| job.stop_now()).unwrap();
    total.load(Relaxed)
}

impl<T: Data + Sync> Input<T> {
    /// `by_hand` runs on one thread, once for each batch, with a state that lasts for one run.
    pub(crate) fn row<'a, S: Default>(
        &'a self,
        name: &'static str,
        pipeline: impl Fn(DStream<T>) -> DStream<u64> + 'a,
        by_hand: impl Fn(&mut S, &[T]) -> u64 + 'a,
    ) -> Row<'a> {
        let source = || Repeat { records: self.records.clone(), next: 0 };
        Row::new(
            name,
            self.records.len() * self.batches,
            move || count_job(self.workers, self.batches, |job| pipeline(job.input(source()))),
            move || {
                let mut state = S::default();
                (0..self.batches).map(|_| by_hand(&mut state, black_box(&self.records))).sum()
            },
        )
    }
}
