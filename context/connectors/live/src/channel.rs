//! Records that other threads push in.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use microbeat_dstream::{
    Backlog, BoxError, Demand, Emitter, Recovery, Source, SourceContext, SplitReader, Storable,
    Supply, codec,
};
use microbeat_formats::SPLIT_BYTES;
use parking_lot::{Condvar, Mutex};

use crate::wakers::Wakers;

/// BlockInfo how many bytes wait before a send blocks.
const CAPACITY: usize = 8 << 20;
/// An emptied channel is left alone for this long. To take each record as it comes would fight its
/// sender for the lock, and make a split of each.
const PAUSE: Duration = Duration::from_micros(100);
/// How long a stopped job waits for a custom receiver to return.
const RECEIVER_GRACE: Duration = Duration::from_secs(1);

/// Records, and about how many bytes they take.
type Weighed<T> = (Vec<T>, usize);
type Receive<T> = Box<dyn FnOnce(&Sender<T>) -> Result<(), BoxError> + Send>;

/// The job has stopped, and here is the record back.
#[derive(PartialEq, Eq, thiserror::Error)]
#[error("the job has stopped")]
pub struct SendError<T>(pub T);

/// Why [`Sender::try_send`] hands its record back.
#[derive(PartialEq, Eq, thiserror::Error)]
pub enum TrySendError<T> {
    /// The job is behind.
    #[error("the channel is full")]
    Full(T),
    /// The job has stopped.
    #[error("the job has stopped")]
    Stopped(T),
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<T> fmt::Debug for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Pushes records into a stream. BlockInfo 8 MiB of them can wait; a graceful stop outputs all that do.
pub struct Sender<T>(Arc<Shared<T>>);

struct Shared<T> {
    inbox: Mutex<Inbox<T>>,
    changed: Condvar,
}

struct Inbox<T> {
    blocks: VecDeque<Weighed<T>>,
    bytes: usize,
    senders: usize,
    stopped: bool,
    /// What a custom receiver ended with.
    failure: Option<BoxError>,
    waiting: Wakers,
    context: Option<SourceContext>,
}

impl<T> Inbox<T> {
    fn is_full(&mut self) -> bool {
        self.bytes >= CAPACITY && !self.stopped
    }

    fn push(&mut self, record: T, bytes: usize) -> Result<(), SendError<T>> {
        if self.stopped {
            return Err(SendError(record));
        } else if self.blocks.is_empty() {
            self.context.iter().for_each(SourceContext::wake);
        }
        // Even a record of no size must fill the channel in the end.
        let bytes = bytes.max(8);
        self.bytes += bytes;
        match self.blocks.back_mut() {
            Some((records, size)) if *size < SPLIT_BYTES => {
                records.push(record);
                *size += bytes;
            }
            _ => self.blocks.push_back((vec![record], bytes)),
        }
        Ok(())
    }
}

impl<T> Shared<T> {
    fn update<R>(&self, change: impl FnOnce(&mut Inbox<T>) -> R) -> R {
        let mut inbox = self.inbox.lock();
        let result = change(&mut inbox);
        let waiting = std::mem::take(&mut inbox.waiting);
        drop(inbox);
        self.changed.notify_all();
        waiting.wake();
        result
    }
}

impl<T: Storable> Sender<T> {
    /// Sends a record, blocking while the channel is full.
    pub fn send(&self, record: T) -> Result<(), SendError<T>> {
        let (bytes, mut inbox) = (codec::footprint(&record), self.0.inbox.lock());
        self.0.changed.wait_while(&mut inbox, Inbox::is_full);
        inbox.push(record, bytes)
    }

    /// Sends many records, which is faster than one by one. Those not sent come back.
    pub fn send_all(&self, records: Vec<T>) -> Result<(), SendError<Vec<T>>> {
        let (mut records, mut inbox) = (records.into_iter(), self.0.inbox.lock());
        while let Some(record) = records.next() {
            self.0.changed.wait_while(&mut inbox, Inbox::is_full);
            let bytes = codec::footprint(&record);
            inbox.push(record, bytes).map_err(|SendError(record)| {
                SendError([record].into_iter().chain(&mut records).collect())
            })?;
        }
        Ok(())
    }

    /// Sends a record if there is room now.
    pub fn try_send(&self, record: T) -> Result<(), TrySendError<T>> {
        let (bytes, mut inbox) = (codec::footprint(&record), self.0.inbox.lock());
        if inbox.is_full() {
            return Err(TrySendError::Full(record));
        }
        inbox.push(record, bytes).map_err(|SendError(record)| TrySendError::Stopped(record))
    }

    /// Sends a record without blocking the thread, on any runtime. If cancelled, it is not sent.
    pub async fn send_async(&self, mut record: T) -> Result<(), SendError<T>> {
        loop {
            record = match self.try_send(record) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Stopped(record)) => return Err(SendError(record)),
                Err(TrySendError::Full(record)) => record,
            };
            std::future::poll_fn(|task| {
                let mut inbox = self.0.inbox.lock();
                if !inbox.is_full() {
                    return Poll::Ready(());
                }
                inbox.waiting.add(task);
                Poll::Pending
            })
            .await;
        }
    }

    /// Whether the job accepts no more.
    pub fn is_stopped(&self) -> bool {
        self.0.inbox.lock().stopped
    }

    /// Waits for up to `timeout` for the job to stop, and says whether it has.
    pub fn wait_for_stop(&self, timeout: Duration) -> bool {
        let mut inbox = self.0.inbox.lock();
        self.0.changed.wait_while_for(&mut inbox, |inbox| !inbox.stopped, timeout);
        inbox.stopped
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.inbox.lock().senders += 1;
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.update(|inbox| {
            inbox.senders -= 1;
            inbox.context.iter().for_each(SourceContext::wake);
        });
    }
}

pub(crate) struct Channel<T> {
    shared: Arc<Shared<T>>,
    kind: &'static str,
    receive: Option<(Receive<T>, Sender<T>)>,
    thread: Option<JoinHandle<()>>,
    /// When its last block was taken, unless it has stopped.
    emptied: Option<Instant>,
}

pub(crate) fn open<T>() -> (Sender<T>, Channel<T>) {
    let inbox = Inbox {
        blocks: VecDeque::new(),
        bytes: 0,
        senders: 1,
        stopped: false,
        failure: None,
        waiting: Wakers::default(),
        context: None,
    };
    let shared = Arc::new(Shared { inbox: Mutex::new(inbox), changed: Condvar::new() });
    (
        Sender(shared.clone()),
        Channel { shared, kind: "channel_stream", receive: None, thread: None, emptied: None },
    )
}

pub(crate) fn receiver<T>(
    receive: impl FnOnce(&Sender<T>) -> Result<(), BoxError> + Send + 'static,
) -> Channel<T> {
    let (sender, mut channel) = open();
    channel.kind = "receiver_stream";
    channel.receive = Some((Box::new(receive), sender));
    channel
}

pub(crate) fn read_weighed<T: Storable>(
    split: &mut Weighed<T>,
    out: &mut Emitter<'_, T>,
) -> Result<(), BoxError> {
    out.weigh(split.1);
    out.emit_all(std::mem::take(&mut split.0))
}

impl<T: Storable> Source for Channel<T> {
    type Record = T;
    type Split = Weighed<T>;

    fn kind(&self) -> &'static str {
        self.kind
    }

    fn recovery(&self) -> Recovery {
        Recovery::Log
    }

    fn reader(&self) -> impl SplitReader<Weighed<T>, T> + use<T> {
        read_weighed
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.shared.inbox.lock().context = Some(context);
        if let Some((receive, sender)) = self.receive.take() {
            self.thread = Some(
                std::thread::Builder::new().name("microbeat-receiver".into()).spawn(move || {
                    let panicked = |panic| {
                        Err(format!("it panicked: {}", panic_message::panic_message(&panic)).into())
                    };
                    let failure = catch_unwind(AssertUnwindSafe(|| receive(&sender)))
                        .unwrap_or_else(panicked)
                        .err();
                    let mut inbox = sender.0.inbox.lock();
                    // After a stop, failing is how a receiver that uses `?` on its sends returns.
                    inbox.failure = failure.filter(|_| !inbox.stopped);
                })?,
            );
        }
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, Weighed<T>>) -> Result<Supply, BoxError> {
        if !demand.is_thorough() && self.emptied.is_some_and(|at| at.elapsed() < PAUSE) {
            demand.poll_within(PAUSE);
            return Ok(Supply::Open);
        }
        self.shared.update(|inbox| {
            let Some((mut records, mut bytes)) = inbox.blocks.pop_front() else {
                let supply =
                    if inbox.stopped || inbox.senders == 0 { Supply::Ended } else { Supply::Open };
                return inbox.failure.take().map_or(Ok(supply), Err);
            };
            if let Some(max) =
                demand.max_records().map(|max| max as usize).filter(|&max| max < records.len())
            {
                let rest = bytes - bytes * max / records.len();
                inbox.blocks.push_front((records.split_off(max), rest));
                bytes -= rest;
            }
            inbox.bytes -= bytes;
            self.emptied = (inbox.blocks.is_empty() && !inbox.stopped).then(Instant::now);
            demand.offer((records, bytes));
            Ok(Supply::Open)
        })
    }

    fn seal(&mut self) -> Backlog {
        let amount =
            self.shared.inbox.lock().blocks.iter().map(|(records, _)| records.len() as u64).sum();
        Backlog { amount, partitions: if amount > 0 { vec![0] } else { Vec::new() } }
    }

    fn stop(&mut self) {
        self.emptied = None;
        self.shared.update(|inbox| inbox.stopped = true);
    }
}

impl<T> Drop for Channel<T> {
    fn drop(&mut self) {
        self.shared.update(|inbox| inbox.stopped = true);
        let Some(thread) = self.thread.take() else { return };
        let waited = self.shared.changed.wait_while_for(
            &mut self.shared.inbox.lock(),
            |inbox| inbox.senders > 0,
            RECEIVER_GRACE,
        );
        if waited.timed_out() {
            log::warn!(
                "a custom receiver has not returned after the stop, and its thread is left behind"
            );
        } else {
            let _ = thread.join();
        }
    }
}
