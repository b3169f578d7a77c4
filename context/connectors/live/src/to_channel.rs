use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use crossbeam_channel::{Receiver, SendTimeoutError, TryRecvError};
use microbeat_dstream::{
    Batch, BoxError, Control, DStream, Delivery, Gathered, Sink, SinkContext, SinkWriter, Storable,
};
use parking_lot::Mutex;

/// How soon a job that waits for room notices that it was told to stop at once.
const ABORT_CHECK: Duration = Duration::from_millis(20);

/// The batches of `to_channel`, in order. As an iterator it blocks,
/// and ends when the job has. A batch counts as output once it is in the channel.
#[derive(Debug)]
pub struct Batches<T> {
    batches: Receiver<(Batch, Vec<T>)>,
    waker: Arc<Mutex<Option<Waker>>>,
}

impl<T> Batches<T> {
    /// The next batch without blocking the thread, on any runtime, or `None` once the job has ended.
    pub async fn next_async(&mut self) -> Option<(Batch, Vec<T>)> {
        std::future::poll_fn(|task| {
            *self.waker.lock() = Some(task.waker().clone());
            match self.batches.try_recv() {
                Err(TryRecvError::Empty) => Poll::Pending,
                batch => Poll::Ready(batch.ok()),
            }
        })
        .await
    }
}

impl<T> Iterator for Batches<T> {
    type Item = (Batch, Vec<T>);

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.recv().ok()
    }
}

struct ChannelSink<T> {
    batches: crossbeam_channel::Sender<(Batch, Vec<T>)>,
    /// After the sender, so that a drop wakes a receiver that then finds the channel closed.
    reader: Reader,
    control: Control,
}

struct Reader(Arc<Mutex<Option<Waker>>>);

impl Reader {
    fn wake(&self) {
        let waker = self.0.lock().take();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.wake();
    }
}

/// Hands each of the stream's batches to the caller. The job waits while `capacity` are unread.
#[track_caller]
pub fn to_channel<T: Storable>(stream: &DStream<T>, capacity: usize) -> Batches<T> {
    // A channel with no room could never hand a batch to a reader that does not block.
    let ((send, batches), waker) =
        (crossbeam_channel::bounded(capacity.max(1)), Arc::<Mutex<Option<Waker>>>::default());
    stream.output(ChannelSink {
        batches: send,
        reader: Reader(waker.clone()),
        control: Control::default(),
    });
    Batches { batches, waker }
}

impl<T: Storable> Sink<T> for ChannelSink<T> {
    type Part = Gathered<T>;
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "to_channel"
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<microbeat_dstream::Time>, BoxError> {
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
        while let Err(unsent) = self.batches.send_timeout(message, ABORT_CHECK) {
            match unsent {
                SendTimeoutError::Timeout(unsent) if !self.control.is_aborted() => message = unsent,
                _ => return Err("nothing receives from the channel".into()),
            }
        }
        self.reader.wake();
        Ok(())
    }
}
