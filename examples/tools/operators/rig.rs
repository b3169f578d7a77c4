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
const RUNS: usize = 3;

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

/// The median of a few runs, in nanoseconds a record, and what they counted.
pub(crate) fn time(records: usize, mut run: impl FnMut() -> u64) -> (f64, u64) {
    let mut runs = [(); RUNS].map(|()| {
        let began = Instant::now();
        let count = run();
        (began.elapsed().as_secs_f64() * 1e9 / records as f64, count)
    });
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs[RUNS / 2]
}

pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) ours: f64,
    pub(crate) by_hand: f64,
}

impl Row {
    /// Both must count the same.
    pub(crate) fn new(name: impl Into<String>, ours: (f64, u64), by_hand: (f64, u64)) -> Self {
        let name = name.into();
        assert_eq!(ours.1, by_hand.1, "{name} gives another number of records than its loop");
        Self { name, ours: ours.0, by_hand: by_hand.0 }
    }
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
    pub(crate) fn race<S: Default>(
        &self,
        name: &str,
        pipeline: impl Fn(DStream<T>) -> DStream<u64>,
        by_hand: impl Fn(&mut S, &[T]) -> u64,
    ) -> Row {
        let (records, source) = (self.records.len() * self.batches, || Repeat {
            records: self.records.clone(),
            next: 0,
        });
        let ours = time(records, || {
            count_job(self.workers, self.batches, |job| pipeline(job.input(source())))
        });
        let by_hand = time(records, || {
            let mut state = S::default();
            (0..self.batches).map(|_| by_hand(&mut state, black_box(&self.records))).sum()
        });
        Row::new(name, ours, by_hand)
    }
}
