use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::{Notice, StageInfo, StageReport};

/// Hears what a job does. Any `FnMut(&Event)` is one.
///
/// Listeners are called on the scheduler's thread, the newest first, so a slow one slows the job,
/// and one that panics stops it.
pub trait StreamingListener: Send + 'static {
    /// Called for each event.
    fn on_event(&mut self, event: &Event);
}

impl<F: FnMut(&Event) + Send + 'static> StreamingListener for F {
    fn on_event(&mut self, event: &Event) {
        self(event);
    }
}

/// Spark's listener events, and some that it lacks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The job has started, or a cluster has rolled back and started again.
    StreamingStarted {
        /// The batch interval.
        interval: Duration,
        /// The graph.
        stages: Vec<StageInfo>,
    },
    /// A source has started.
    ReceiverStarted(StageInfo),
    /// A source has lost its peer, and will try again.
    ReceiverError(Notice),
    /// A source has stopped.
    ReceiverStopped(StageInfo),
    /// The open batch is being read. At most four of these come in a second.
    Reading {
        /// The records that it has so far.
        records: u64,
    },
    /// A batch's tick has reached the scheduler.
    BatchSubmitted(BatchInfo),
    /// A batch is being sealed and computed.
    BatchStarted(BatchInfo),
    /// An output has begun a batch.
    OutputOperationStarted(OutputInfo),
    /// An output has finished a batch, or an attempt at it has failed.
    OutputOperationCompleted(OutputInfo),
    /// A batch is committed.
    BatchCompleted(BatchInfo),
    /// The checkpoint holds everything up to this batch.
    Checkpointed(Time),
    /// The batch times from `first` to `last` were jumped, except for each window's next slide.
    Gap {
        /// The first time that was skipped.
        first: Time,
        /// The last.
        last: Time,
    },
    /// Something else that the job rode out.
    Notice(Notice),
    /// The job has ended.
    StreamingStopped {
        /// What ended it, unless it was asked to stop. Of a bad record it tells only the place.
        error: Option<String>,
    },
}

/// A batch, as far as it has come. Delays are by the job's clock.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BatchInfo {
    /// The batch time.
    pub time: Time,
    /// When it was due: its tick, or the moment that it was closed early.
    pub submission_time: Time,
    /// Whether it is being run again after a crash.
    pub replayed: bool,
    /// The records that its sources gave.
    pub records: u64,
    /// From when it was due until it was started.
    pub scheduling_delay: Duration,
    /// From then until it was committed. Most work is done before, while the batch is open.
    pub processing_time: Duration,
    /// What each stage did.
    pub stages: Vec<StageReport>,
    /// For each process, the records that it read and the time that its workers were busy.
    pub processes: Vec<(u64, Duration)>,
    /// Its outputs, in order.
    pub outputs: Vec<OutputInfo>,
}

impl BatchInfo {
    /// From when it was due until it was committed.
    pub fn total_delay(&self) -> Duration {
        self.scheduling_delay + self.processing_time
    }
}

/// One output's job in one batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutputInfo {
    /// The batch time.
    pub time: Time,
    /// Its [`StageInfo::id`].
    pub stage: usize,
    /// Its [`StageInfo::name`].
    pub name: String,
    /// How long it has taken, over all attempts.
    pub duration: Duration,
    /// Why this attempt failed.
    pub error: Option<String>,
}
