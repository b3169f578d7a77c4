//! Runs a pipeline under a manual clock, with no sleeping.
//!
//! ```
//! use microbeat::{prelude::*, testing};
//!
//! let second = Duration::from_secs(1);
//! let output = testing::run(vec![vec![2, 1], vec![3], vec![], vec![]], |n| n.window(2 * second, 2 * second))?;
//! // `None` is no batch at that tick, and `Some(vec![])` is an empty one.
//! assert_eq!(output, [None, Some(vec![1, 2, 3]), None, Some(vec![])]);
//! # Ok::<(), microbeat::Error>(())
//! ```

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use microbeat_clock::{Clock, ManualClock, Time};
use microbeat_dstream::{DStream, Storable};
use microbeat_scheduler::Event;
use parking_lot::Mutex;

use crate::conf::StreamingConf;
use crate::context::StreamingContext;
use crate::error::Error;
use crate::lifecycle::ContextState;

/// Gives `pipeline` one of `input`'s batches each second, on two workers, and returns its sorted
/// output at each tick.
pub fn run<T: Storable, U: Storable + Ord, S: Into<DStream<U>>>(
    input: Vec<Vec<T>>,
    pipeline: impl FnOnce(DStream<T>) -> S,
) -> Result<Vec<Option<Vec<U>>>, Error> {
    let ticks = input.len();
    let job = TestJob::new(StreamingConf::new().workers(2), Duration::from_secs(1))?;
    let captured = job.capture(&pipeline(job.queue_stream(input)).into());
    let mut output = Vec::with_capacity(ticks);
    for _ in 0..ticks {
        job.advance(1)?;
        output.push(captured.take_records().pop());
    }
    Ok(output)
}

/// A [`StreamingContext`] under a manual clock, for tests that need more than [`run`].
///
/// ```
/// use microbeat::{prelude::*, testing::TestJob};
///
/// let job = TestJob::new(StreamingConf::new(), Duration::from_secs(1))?;
/// let left = job.queue_stream(vec![vec![('a', 1)]]);
/// let right = job.queue_stream(vec![vec![('a', 2)]]);
/// let joined = job.capture(&left.join(&right));
/// job.advance(2)?;
/// assert_eq!(joined.take_records(), [vec![('a', (1, 2))], vec![]]);
/// # Ok::<(), microbeat::Error>(())
/// ```
#[derive(Debug)]
pub struct TestJob {
    context: StreamingContext,
    clock: ManualClock,
    /// The tick of each batch that completes. The channel closes when the job ends.
    completed_ticks: Receiver<Time>,
}

impl TestJob {
    /// A job whose clock starts at the epoch.
    pub fn new(conf: StreamingConf, interval: Duration) -> Result<Self, Error> {
        Self::starting_at(conf, interval, Time::EPOCH)
    }

    /// A job whose clock starts at `now`.
    pub fn starting_at(conf: StreamingConf, interval: Duration, now: Time) -> Result<Self, Error> {
        let clock = ManualClock::new(now);
        let (sender, completed_ticks) = crossbeam_channel::unbounded();
        let context = StreamingContext::new(conf.clock(clock.clone()), interval)?;
        context.on_event(move |event| {
            // A replay has no tick, and batches that catch up are due at a later time than their own.
            if let Event::BatchCompleted(batch) = event
                && !batch.replayed
                && batch.time >= batch.submission_time
            {
                let _ = sender.send(batch.submission_time);
            }
        });
        Ok(Self { context, clock, completed_ticks })
    }

    /// Records each of the stream's batches, sorted.
    #[track_caller]
    pub fn capture<T: Storable + Ord>(&self, stream: &DStream<T>) -> Captured<T> {
        self.capture_by(stream, T::cmp)
    }

    /// Records each of the stream's batches as it comes: in input order, or as `top_k` ranks it.
    #[track_caller]
    pub fn capture_in_order<T: Storable>(&self, stream: &DStream<T>) -> Captured<T> {
        self.capture_by(stream, |_, _| Ordering::Equal)
    }

    /// Records each of the stream's batches, sorted stably from input order by `compare`.
    #[track_caller]
    pub fn capture_by<T: Storable>(
        &self,
        stream: &DStream<T>,
        mut compare: impl FnMut(&T, &T) -> Ordering + Send + 'static,
    ) -> Captured<T> {
        let captured = Captured(Arc::default());
        let batches = captured.0.clone();
        stream.foreach_batch(move |batch, mut records| {
            records.sort_by(&mut compare);
            batches.lock().push((batch.time, records));
            Ok(())
        });
        captured
    }

    /// Starts the job if need be, then moves the clock on by one interval at a time, and waits for
    /// each batch. Input that was there before a tick is in that tick's batch.
    ///
    /// # Errors
    /// What failed the start or stopped the job.
    pub fn advance(&self, batches: usize) -> Result<(), Error> {
        for _ in 0..batches {
            self.jump(self.batch_interval())?;
        }
        Ok(())
    }

    /// Moves the clock on at once, by an interval or more, and waits for the last tick's batch.
    pub fn jump(&self, by: Duration) -> Result<(), Error> {
        if self.state() == ContextState::Initialized {
            self.start()?;
        }
        self.clock.advance(by.max(self.batch_interval()));
        let tick = self.clock.now().floor(self.batch_interval(), Time::EPOCH);
        for completed in &self.completed_ticks {
            if completed >= tick {
                return Ok(());
            }
        }
        // The job ended before that batch.
        self.await_termination()?;
        Err(Error::Stopped)
    }

    /// The job's clock.
    pub fn clock(&self) -> &ManualClock {
        &self.clock
    }
}

impl std::ops::Deref for TestJob {
    type Target = StreamingContext;
    fn deref(&self) -> &StreamingContext {
        &self.context
    }
}

/// A batch's time and its records.
pub type TimedBatch<T> = (Time, Vec<T>);

/// The batches that a stream has had. An empty batch is one with no records; no batch is no entry.
#[derive(Debug)]
pub struct Captured<T>(Arc<Mutex<Vec<TimedBatch<T>>>>);

impl<T> Captured<T> {
    /// The batches since the last call.
    pub fn take(&self) -> Vec<TimedBatch<T>> {
        std::mem::take(&mut self.0.lock())
    }

    /// The batches since the last call, without their times.
    pub fn take_records(&self) -> Vec<Vec<T>> {
        self.take().into_iter().map(|(_, records)| records).collect()
    }
}
