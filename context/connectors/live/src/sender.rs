use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::{Storable, codec};

use crate::inbox::SharedInbox;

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

/// Pushes records into a stream. About 8 MiB of them can wait; a graceful stop outputs all that do.
pub struct Sender<T> {
    shared: Arc<SharedInbox<T>>,
}

impl<T> Sender<T> {
    pub(crate) fn new(shared: Arc<SharedInbox<T>>) -> Self {
        shared.inbox.lock().senders += 1;
        Self { shared }
    }
}

impl<T: Storable> Sender<T> {
    /// Sends a record, blocking while the channel is full.
    pub fn send(&self, record: T) -> Result<(), SendError<T>> {
        let bytes = codec::footprint(&record);
        let mut inbox = self.shared.inbox.lock();
        self.shared.threads.wait_while(&mut inbox, |inbox| inbox.is_full());
        inbox.push(record, bytes).map_err(SendError)
    }

    /// Sends many records, which is faster than one by one. Those not sent come back.
    pub fn send_all(&self, records: Vec<T>) -> Result<(), SendError<Vec<T>>> {
        let mut records = records.into_iter();
        let mut inbox = self.shared.inbox.lock();
        while let Some(record) = records.next() {
            self.shared.threads.wait_while(&mut inbox, |inbox| inbox.is_full());
            let bytes = codec::footprint(&record);
            if let Err(refused) = inbox.push(record, bytes) {
                let mut unsent = vec![refused];
                unsent.extend(records);
                return Err(SendError(unsent));
            }
        }
        Ok(())
    }

    /// Sends a record if there is room now.
    pub fn try_send(&self, record: T) -> Result<(), TrySendError<T>> {
        let bytes = codec::footprint(&record);
        let mut inbox = self.shared.inbox.lock();
        if inbox.is_full() {
            return Err(TrySendError::Full(record));
        }
        inbox.push(record, bytes).map_err(TrySendError::Stopped)
    }

    /// Sends a record without blocking the thread, on any runtime. If cancelled, it is not sent.
    pub async fn send_async(&self, record: T) -> Result<(), SendError<T>> {
        let bytes = codec::footprint(&record);
        loop {
            let change = {
                let mut inbox = self.shared.inbox.lock();
                if !inbox.is_full() {
                    return inbox.push(record, bytes).map_err(SendError);
                }
                // Listening begins under the lock, so no change can slip by unnoticed.
                self.shared.tasks.listen()
            };
            change.await;
        }
    }

    /// Whether the job accepts no more.
    pub fn is_stopped(&self) -> bool {
        self.shared.inbox.lock().is_stopped
    }

    /// Waits for up to `timeout` for the job to stop, and says whether it has.
    pub fn wait_for_stop(&self, timeout: Duration) -> bool {
        let mut inbox = self.shared.inbox.lock();
        self.shared.threads.wait_while_for(&mut inbox, |inbox| !inbox.is_stopped, timeout);
        inbox.is_stopped
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self::new(self.shared.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.shared.update(|inbox| {
            inbox.senders -= 1;
            inbox.wake_source();
        });
    }
}
