//! How records enter a graph.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::{Clock, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handover::Look;
use super::mailbox::Mailbox;
use crate::data::Data;
use crate::error::BoxError;
use crate::graph::Recovery;
use crate::notice::{Notice, NoticeKind};
use crate::own_files::OwnFiles;
use crate::state::Changes;
use crate::worker::{Backlog, Settings, SplitReader};

/// Input, cut into splits that any worker can read.
///
/// The source itself runs in one place and only plans: a split describes some input, such as a
/// range of a file, or carries it, such as a block from a socket. A [`SplitReader`] on each worker
/// turns splits into records. A batch is the splits planned while it was open, in that order.
///
/// ```
/// use microbeat_dstream::*;
/// use std::ops::Range;
///
/// /// The numbers in a range, a hundred at a time.
/// struct Numbers(Range<u64>);
///
/// impl Source for Numbers {
///     type Record = u64;
///     type Split = Range<u64>;
///
///     fn kind(&self) -> &'static str {
///         "numbers"
///     }
///     fn recovery(&self) -> Recovery {
///         Recovery::Reread
///     }
///     fn reader(&self) -> impl SplitReader<Range<u64>, u64> + use<> {
///         |split: &mut Range<u64>, out: &mut Emitter<'_, u64>| out.emit_all(split.clone())
///     }
///     fn plan(&mut self, demand: &mut Demand<'_, Range<u64>>) -> Result<Supply, BoxError> {
///         if self.0.is_empty() {
///             return Ok(Supply::Ended);
///         }
///         let end = self.0.end.min(self.0.start + demand.max_records().unwrap_or(100).min(100));
///         demand.offer(std::mem::replace(&mut self.0.start, end)..end);
///         Ok(Supply::Open)
///     }
///     fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
///         Ok(changes.put("next", &self.0.start)?)
///     }
///     fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
///         let Some(saved) = saved else { return Ok(()) };
///         for (_, next) in saved.decode::<String, u64>()? {
///             self.0.start = next;
///         }
///         Ok(())
///     }
/// }
///
/// let graph = DStreamGraph::new(std::time::Duration::from_secs(1));
/// graph.input(Numbers(0..250)).count().foreach_batch(|_, count| Ok(assert_eq!(count, [250])));
/// Engine::start(&graph.freeze()?, Settings::new(2), Time::EPOCH)?.run_batch(Time::from_millis(1000))?;
/// # Ok::<(), BoxError>(())
/// ```
pub trait Source: Send + 'static {
    /// What the stream holds.
    type Record: Data;
    /// A piece of input that takes about a millisecond to read.
    type Split: Serialize + DeserializeOwned + Send + 'static;

    /// What to call it in errors, and in a checkpoint unless it is [`named`](crate::DStream::named).
    fn kind(&self) -> &'static str;

    /// How its input comes back after a crash.
    fn recovery(&self) -> Recovery;

    /// Makes a reader, on the worker that will use it.
    fn reader(&self) -> impl SplitReader<Self::Split, Self::Record> + use<Self>;

    /// Goes back to what [`save`](Self::save) wrote, or to the beginning if it is new to the
    /// checkpoint or there is none. Called before `start`, and again if a cluster rolls back.
    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        let _ = saved;
        Ok(())
    }

    /// Called once, before any planning. An error fails the job's start.
    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        let _ = context;
        Ok(())
    }

    /// Offers the next split, if there is one, without blocking. An error stops the job once the
    /// splits offered so far have been output.
    fn plan(&mut self, demand: &mut Demand<'_, Self::Split>) -> Result<Supply, BoxError>;

    /// Takes back a split as its reader left it, also when a batch is replayed.
    fn split_read(&mut self, split: Self::Split) {
        let _ = split;
    }

    /// The open batch is sealed and all its splits are read. Returns what is still waiting.
    fn seal(&mut self) -> Backlog {
        Backlog::default()
    }

    /// How much it has read in this run, in the unit of [`Backlog::amount`]. With it, timeouts go on
    /// at the pace of a source that is always behind. Without it, they wait until it has caught up.
    fn amount_read(&self) -> Option<u64> {
        None
    }

    /// Whether input may be waiting in a place that it cannot reach, so that its backlog is not known.
    /// Timeouts stand still for as long as that lasts. Asked after each `seal`.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// The partitions that event time must know of even if they have given no record: at least those
    /// that are empty or [blocked](PartitionState::Blocked). Asked after each `seal`.
    fn partitions(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Whether more may come from a partition that has no input waiting. Asked after each `seal`.
    fn partition_state(&self, partition: u64) -> PartitionState {
        let _ = partition;
        PartitionState::Open
    }

    /// What to call a partition in errors and notices, such as a file's path. Without a name, it is
    /// called by that of the source.
    fn partition_name(&self, partition: u64) -> Option<String> {
        let _ = partition;
        None
    }

    /// Records of a partition have been given event times up to `time`. A source that
    /// [has event time](SourceContext::has_event_time) should work off a backlog by reading from the
    /// partition that is furthest behind, and first a little from each that it has heard nothing of.
    /// Windows cannot close until the slowest partition has passed them.
    fn event_time_reached(&mut self, partition: u64, time: Time) {
        let _ = (partition, time);
    }

    /// Writes how its position has changed since the last call. Called only with a checkpoint:
    /// after `start`, and after each `seal`.
    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        let _ = changes;
        Ok(())
    }

    /// The sealed batch is committed and will never be read again.
    fn committed(&mut self, time: Time) {
        let _ = time;
    }

    /// Accept nothing more. A source that is [`Recovery::Reread`] is not asked to plan again; any
    /// other is, until it has offered all that it had accepted.
    fn stop(&mut self) {}
}

/// Whether a watermark should wait for a partition that has no input waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PartitionState {
    /// More may come. It holds the watermark until it has been silent for `idle_after`.
    Open,
    /// Input may exist that cannot be read yet, behind an open transaction, an unended line or a
    /// lost connection. It holds the watermark for as long as that lasts.
    Blocked,
    /// It seems to be whole, like a file that was never seen to grow, and goes idle within seconds.
    Complete {
        /// How long ago it was last written, as far as the source can tell.
        unchanged_for: Duration,
    },
    /// It no longer exists, and holds nothing.
    Gone,
}

/// Where a receiver keeps input that is not yet committed, when the job has a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StorageLevel {
    /// It is written ahead to the checkpoint.
    #[default]
    MemoryAndDisk,
    /// A crash loses it.
    MemoryOnly,
}

/// Whether a source may have more to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// It may.
    Open,
    /// It has not: it has ended, was stopped, or is used up and the job is draining.
    Ended,
}

/// A request for splits.
pub struct Demand<'a, S> {
    pub(super) offers: Vec<Offer<S>>,
    pub(super) terms: Terms,
    pub(super) poll_within: &'a mut Duration,
}

#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) rate_allowance: Option<u64>,
    pub(super) split_records: Option<u64>,
    pub(super) look: Look,
    pub(super) workers: usize,
    pub(super) is_salvage: bool,
}

pub(super) struct Offer<S> {
    pub(super) split: S,
    pub(super) partition: u64,
    pub(super) worker: Option<usize>,
}

impl<S> Demand<'_, S> {
    /// Adds a split to the open batch.
    pub fn offer(&mut self, split: S) {
        self.offer_from(0, None, split);
    }

    /// Adds a split of one of the source's partitions, perhaps for one worker only.
    pub fn offer_from(&mut self, partition: u64, worker: Option<usize>, split: S) {
        self.offers.push(Offer { split, partition, worker });
    }

    /// The most records that may be offered now, at least 1. There is a limit under a `max_rate`, at
    /// the start, and while the job keeps much memory for each record.
    pub fn max_records(&self) -> Option<u64> {
        [self.terms.rate_allowance, self.terms.split_records].into_iter().flatten().min()
    }

    /// The most records that `max_rate` still allows in the open batch.
    pub(crate) fn rate_allowance(&self) -> Option<u64> {
        self.terms.rate_allowance
    }

    /// Whether the answer must take in all input that exists right now, however costly the look.
    pub fn is_thorough(&self) -> bool {
        self.terms.look != Look::Quick
    }

    /// Whether no batch will read the offers, since they go to the log for the next run.
    pub(crate) fn is_salvage(&self) -> bool {
        self.terms.is_salvage
    }

    /// The number of workers, in all processes.
    pub fn workers(&self) -> usize {
        self.terms.workers
    }

    /// Asks to be asked again within `delay`, for a source that cannot [`wake`](SourceContext::wake).
    pub fn poll_within(&mut self, delay: Duration) {
        *self.poll_within = delay.min(*self.poll_within);
    }
}

/// What a running source is given. It can be cloned for the source's own threads.
#[derive(Clone)]
pub struct SourceContext {
    label: Arc<str>,
    mailbox: Arc<Mailbox>,
    clock: Arc<dyn Clock>,
    draining: bool,
    durable: bool,
    has_event_time: bool,
    own_files: Arc<[OwnFiles]>,
}

impl fmt::Debug for SourceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SourceContext").field(&self.label).finish()
    }
}

impl SourceContext {
    pub(super) fn new(
        label: String,
        settings: &Settings,
        mailbox: Arc<Mailbox>,
        has_event_time: bool,
        own_files: &[OwnFiles],
    ) -> Self {
        Self {
            label: label.into(),
            mailbox,
            clock: settings.clock.clone(),
            draining: settings.draining,
            durable: settings.durable,
            has_event_time,
            own_files: own_files.into(),
        }
    }

    /// Says that there is new input, so that [`Source::plan`] is called soon.
    pub fn wake(&self) {
        self.mailbox.wake();
    }

    /// Logs a message and passes it to listeners.
    pub fn notify(&self, kind: NoticeKind, message: impl fmt::Display) {
        self.mailbox.post(Notice::logged(&self.label, kind, message));
    }

    /// The job's clock.
    pub fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    /// Whether the job stops once its input is used up, so that no more is worth waiting for.
    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Whether the source's records are given event times, so that it is told of
    /// [how far they have come](Source::event_time_reached).
    pub fn has_event_time(&self) -> bool {
        self.has_event_time
    }

    /// What the job itself writes in the local file system: its output and its checkpoint. A source
    /// that lists files must pass over these.
    pub fn own_files(&self) -> &[OwnFiles] {
        &self.own_files
    }

    /// Whether the job has a checkpoint.
    pub fn is_durable(&self) -> bool {
        self.durable
    }
}
