//! A sink that hands each batch to the host program.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, SendTimeoutError, Sender, TryRecvError};
use event_listener::Event;
use microbeat_dstream::{
    Batch, BoxError, Control, DStream, Delivery, Gathered, Sink, SinkContext, SinkWriter, Storable,
    Time, codec,
};

/// How soon a job that waits for room notices that it was told to stop at once.
const ABORT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Hands each of the stream's batches to the caller. The job waits while `capacity` batches are
/// unread, and fails if the receiver is dropped.
#[track_caller]
pub fn to_channel<T: Storable>(stream: &DStream<T>, capacity: usize) -> Batches<T> {
    // A channel with no room could never hand a batch to a reader that does not block.
    let (sender, receiver) = crossbeam_channel::bounded(capacity.max(1));
    let changed = Arc::new(Event::new());
    let notifier = Notifier(changed.clone());
    stream.output(ChannelSink { sender, notifier, control: Control::default() });
    Batches { receiver, changed }
}

/// The batches of `to_channel`, in order. As an iterator it blocks, and ends when the job has. A
/// batch counts as output once it is in the channel.
#[derive(Debug)]
pub struct Batches<T> {
    receiver: Receiver<(Batch, Vec<T>)>,
    changed: Arc<Event>,
}

impl<T> Batches<T> {
    /// The next batch without blocking the thread, on any runtime, or `None` once the job has ended.
    pub async fn next_async(&mut self) -> Option<(Batch, Vec<T>)> {
        loop {
            // Listening comes first, so a batch that arrives just after the look is not missed.
            let change = self.changed.listen();
            match self.receiver.try_recv() {
                Ok(batch) => return Some(batch),
                Err(TryRecvError::Disconnected) => return None,
                Err(TryRecvError::Empty) => {}
            }
            change.await;
        }
    }
}

impl<T> Iterator for Batches<T> {
    type Item = (Batch, Vec<T>);

    fn next(&mut self) -> Option<Self::Item> {
        self.receiver.recv().ok()
    }
}

struct ChannelSink<T> {
    sender: Sender<(Batch, Vec<T>)>,
    /// This is dropped after `sender`, so the task that it wakes finds the channel closed.
    notifier: Notifier,
    control: Control,
}

/// Wakes the task that waits for a batch, and does so once more when it is dropped.
struct Notifier(Arc<Event>);

impl Notifier {
    fn notify(&self) {
        self.0.notify(usize::MAX);
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.notify();
    }
}

impl<T: Storable> Sink<T> for ChannelSink<T> {
    type Part = Gathered<T>;
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "to_channel"
    }

    fn footprint(record: &T) -> Option<usize> {
        Some(codec::footprint(record))
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        self.control = context.control;
        Ok(None)
    }

    fn writer(
        &mut self,
        _: SinkContext,
    ) -> Result<impl SinkWriter<T, Gathered<T>> + use<T>, BoxError> {
        Ok(Gathered::default())
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Gathered<T>>) -> Result<(), BoxError> {
        let mut message = (batch, Gathered::merge(parts));
        loop {
            match self.sender.send_timeout(message, ABORT_CHECK_INTERVAL) {
                Ok(()) => break,
                Err(SendTimeoutError::Timeout(unsent)) if !self.control.is_aborted() => {
                    message = unsent;
                }
                Err(_) => return Err("nothing receives from the channel".into()),
            }
        }
        self.notifier.notify();
        Ok(())
    }
}
