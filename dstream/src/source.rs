//! How records enter a graph.

use std::thread::Thread;
use std::time::Duration;
use std::{fmt, sync::Arc};

use microbeat_clock::{Clock, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::runtime::{Look, Port, Rejects};
use crate::{BoxError, Changes, Data, Notice, NoticeKind, Origin};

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
///         if let Some((_, next)) = saved.map(Changes::decode::<String, u64>).transpose()?.into_iter().flatten().next() {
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

/// Turns splits into records, on one worker. Closures of the right shape are readers.
pub trait SplitReader<S, T>: 'static {
    /// Emits the split's records. It may complete the description, with a checksum or the offset
    /// reached: what it leaves in `split` is what a replay is given.
    fn read(&mut self, split: &mut S, out: &mut Emitter<'_, T>) -> Result<(), BoxError>;
}

impl<S, T, F> SplitReader<S, T> for F
where
    F: FnMut(&mut S, &mut Emitter<'_, T>) -> Result<(), BoxError> + 'static,
{
    fn read(&mut self, split: &mut S, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        self(split, out)
    }
}

/// How a source's input comes back after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Splits describe input that can be read again.
    Reread,
    /// Splits carry their input, and are written ahead to the checkpoint if there is one.
    Log,
    /// Splits carry their input, and a crash loses those that were not committed.
    Lose,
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

/// Input that was waiting when a batch was sealed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// How much, in the source's own unit: bytes of files, or offsets of a topic.
    pub amount: u64,
    /// The partitions that it is in. Watermarks wait for these, and stand still for one that has
    /// given no record yet, so a single such partition speaks for all of them.
    pub partitions: Vec<u64>,
}

/// A request for splits.
pub struct Demand<'a, S> {
    pub(crate) offers: Vec<Offer<S>>,
    pub(crate) terms: Terms,
    pub(crate) poll: &'a mut Duration,
}

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) max_records: Option<u64>,
    pub(crate) look: Look,
    pub(crate) workers: usize,
    /// No batch will read the offers: they go to the log, for the next run.
    pub(crate) is_salvage: bool,
}

pub(crate) struct Offer<S> {
    pub(crate) split: S,
    pub(crate) partition: u64,
    pub(crate) worker: Option<usize>,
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

    /// The most records that may be offered now, at least 1, if the source has a `max_rate`.
    pub fn max_records(&self) -> Option<u64> {
        self.terms.max_records
    }

    /// Whether the answer must take in all input that exists right now, however costly the look.
    pub fn is_thorough(&self) -> bool {
        self.terms.look == Look::Thorough
    }

    /// The number of workers, in all processes.
    pub fn workers(&self) -> usize {
        self.terms.workers
    }

    /// Asks to be asked again within `delay`, for a source that cannot [`wake`](SourceContext::wake).
    pub fn poll_within(&mut self, delay: Duration) {
        *self.poll = delay.min(*self.poll);
    }
}

/// What a running source is given. It can be cloned for the source's own threads.
#[derive(Clone)]
pub struct SourceContext {
    pub(crate) label: Arc<str>,
    pub(crate) planner: Thread,
    pub(crate) notices: crossbeam_channel::Sender<Notice>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) draining: bool,
    pub(crate) durable: bool,
}

impl SourceContext {
    /// Says that there is new input, so that [`Source::plan`] is called soon.
    pub fn wake(&self) {
        self.planner.unpark();
    }

    /// Logs a message and passes it to listeners.
    pub fn notify(&self, kind: NoticeKind, message: impl fmt::Display) {
        // A full queue means that the listeners are far behind, and the log has it anyway.
        let _ = self.notices.try_send(Notice::logged(&self.label, kind, message));
        self.wake();
    }

    /// The job's clock.
    pub fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    /// Whether the job stops once its input is used up, so that no more is worth waiting for.
    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Whether the job has a checkpoint.
    pub fn is_durable(&self) -> bool {
        self.durable
    }
}

/// Where a [`SplitReader`] puts its records. An error is from further down the graph: return it.
pub struct Emitter<'a, T> {
    pub(crate) port: &'a mut Port<T>,
    pub(crate) origin: &'a Origin,
    pub(crate) rejects: &'a mut Rejects,
}

impl<T: Data> Emitter<'_, T> {
    /// Passes on one record.
    #[inline]
    pub fn emit(&mut self, record: T) -> Result<(), BoxError> {
        self.port.give_fresh(self.origin, record)
    }

    /// Passes on many records.
    #[inline]
    pub fn emit_all(&mut self, records: impl IntoIterator<Item = T>) -> Result<(), BoxError> {
        self.port.give_all(self.origin, records)
    }

    /// Hands input that cannot become a record to the stream's bad-record policy.
    pub fn reject(
        &mut self,
        position: String,
        cause: impl fmt::Display,
        raw: &[u8],
    ) -> Result<(), BoxError> {
        self.rejects.reject(self.origin, position, cause.to_string(), raw.to_vec())
    }

    /// Says that the records from here on are of this partition, for a split that spans several.
    pub fn set_partition(&mut self, partition: u64) -> Result<(), BoxError> {
        self.port.flush(self.origin)?;
        self.port.cx.lane.update(|lane| lane.map(|(source, _)| (source, partition)));
        Ok(())
    }

    /// Says where the split begins, for errors that operators further down find in its records.
    pub fn locate(&mut self, place: fmt::Arguments<'_>) {
        *self.port.cx.place.borrow_mut() = place.to_string();
    }

    /// Says how many more bytes of input were read, so that records that own memory count in full
    /// against the budget while they are held.
    pub fn weigh(&mut self, bytes: usize) {
        self.port.cx.split_bytes.update(|before| before + bytes);
    }
}
