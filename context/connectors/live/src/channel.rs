//! A source of records that other threads push in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use microbeat_dstream::{
    Backlog, BoxError, Demand, Recovery, Source, SourceContext, SplitReader, Storable, Supply,
};
use panic_message::panic_message;

use crate::inbox::SharedInbox;
use crate::record_block::RecordBlock;
use crate::sender::Sender;

/// An emptied channel is left alone for this long. To take each record as it comes would fight its
/// sender for the lock, and make a split of each.
const PAUSE_WHEN_EMPTIED: Duration = Duration::from_micros(100);
/// How long a stopped job waits for a custom receiver to return.
const RECEIVER_GRACE: Duration = Duration::from_secs(1);

/// A source that the host program pushes into. Its input ends when every sender is dropped.
pub fn channel_source<T: Storable>() -> (Sender<T>, impl Source<Record = T>) {
    let source = ChannelSource::new("channel_stream");
    (Sender::new(source.shared.clone()), source)
}

/// A source that `receive` pushes into, on a thread of its own from the start of the job. The input
/// ends when it returns. An error or a panic stops the job once what was sent has been output.
pub fn receiver_source<T: Storable>(
    receive: impl FnOnce(&Sender<T>) -> Result<(), BoxError> + Send + 'static,
) -> impl Source<Record = T> {
    let mut source = ChannelSource::new("receiver_stream");
    let shared = source.shared.clone();
    let sender = Sender::new(shared.clone());
    source.receiver = Some(Box::new(move || {
        let outcome = match catch_unwind(AssertUnwindSafe(|| receive(&sender))) {
            Ok(outcome) => outcome,
            Err(panic) => Err(format!("it panicked: {}", panic_message(&panic)).into()),
        };
        // After a stop, failing is how a receiver that uses `?` on its sends returns.
        shared.update(|inbox| {
            if !inbox.is_stopped {
                inbox.failure = outcome.err();
            }
        });
        // The input ends only now, so the source cannot see the end without the failure.
        drop(sender);
    }));
    source
}

struct ChannelSource<T> {
    kind: &'static str,
    shared: Arc<SharedInbox<T>>,
    /// The work of a custom receiver, until `start` gives it to `receiver_thread`.
    receiver: Option<Box<dyn FnOnce() + Send>>,
    receiver_thread: Option<JoinHandle<()>>,
    /// When the last waiting block was taken. A stopped channel has no sender to pause for.
    emptied_at: Option<Instant>,
    records_offered: u64,
}

impl<T> ChannelSource<T> {
    fn new(kind: &'static str) -> Self {
        let shared = Arc::new(SharedInbox::new());
        Self {
            kind,
            shared,
            receiver: None,
            receiver_thread: None,
            emptied_at: None,
            records_offered: 0,
        }
    }
}

impl<T: Storable> Source for ChannelSource<T> {
    type Record = T;
    type Split = RecordBlock<T>;

    fn kind(&self) -> &'static str {
        self.kind
    }

    fn recovery(&self) -> Recovery {
        Recovery::Log
    }

    fn reader(&self) -> impl SplitReader<RecordBlock<T>, T> + use<T> {
        RecordBlock::emit
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.shared.inbox.lock().context = Some(context);
        if let Some(receiver) = self.receiver.take() {
            let thread =
                thread::Builder::new().name("microbeat-receiver".into()).spawn(receiver)?;
            self.receiver_thread = Some(thread);
        }
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, RecordBlock<T>>) -> Result<Supply, BoxError> {
        let is_pausing = self.emptied_at.is_some_and(|at| at.elapsed() < PAUSE_WHEN_EMPTIED);
        if is_pausing && !demand.is_thorough() {
            demand.poll_within(PAUSE_WHEN_EMPTIED);
            return Ok(Supply::Open);
        }
        self.shared.update(|inbox| {
            if let Some(block) = inbox.pop(demand.max_records()) {
                self.records_offered += block.records.len() as u64;
                demand.offer(block);
                let should_pause = inbox.is_empty() && !inbox.is_stopped;
                self.emptied_at = should_pause.then(Instant::now);
                return Ok(Supply::Open);
            }
            if let Some(failure) = inbox.failure.take() {
                return Err(failure);
            }
            Ok(if inbox.is_stopped || inbox.senders == 0 { Supply::Ended } else { Supply::Open })
        })
    }

    fn seal(&mut self) -> Backlog {
        match self.shared.inbox.lock().record_count() {
            0 => Backlog::default(),
            count => Backlog { amount: count as u64, partitions: vec![0] },
        }
    }

    fn amount_read(&self) -> Option<u64> {
        Some(self.records_offered)
    }

    fn stop(&mut self) {
        self.emptied_at = None;
        self.shared.update(|inbox| inbox.is_stopped = true);
    }
}

impl<T> Drop for ChannelSource<T> {
    fn drop(&mut self) {
        self.shared.update(|inbox| inbox.is_stopped = true);
        let Some(thread) = self.receiver_thread.take() else { return };
        let wait = self.shared.threads.wait_while_for(
            &mut self.shared.inbox.lock(),
            |inbox| inbox.senders > 0,
            RECEIVER_GRACE,
        );
        if wait.timed_out() {
            log::warn!(
                "a custom receiver has not returned after the stop, and its thread is left behind"
            );
        } else {
            let _ = thread.join();
        }
    }
}
