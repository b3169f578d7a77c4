//! What a channel's senders and its source share.

use std::collections::VecDeque;

use event_listener::Event;
use microbeat_dstream::{BoxError, SourceContext};
use microbeat_formats::SPLIT_BYTES;
use parking_lot::{Condvar, Mutex};

use crate::record_block::RecordBlock;

/// A send blocks once about this many bytes wait.
const CAPACITY_BYTES: usize = 8 << 20;
/// Even records of no size must fill the channel in the end.
const MIN_RECORD_BYTES: usize = 8;

pub(crate) struct SharedInbox<T> {
    pub(crate) inbox: Mutex<Inbox<T>>,
    /// Threads wait here for room, for the stop, or for the last sender to go.
    pub(crate) threads: Condvar,
    /// Async tasks wait here for room or for the stop.
    pub(crate) tasks: Event,
}

impl<T> SharedInbox<T> {
    pub(crate) fn new() -> Self {
        let inbox = Inbox {
            blocks: VecDeque::new(),
            bytes: 0,
            senders: 0,
            is_stopped: false,
            failure: None,
            context: None,
        };
        Self { inbox: Mutex::new(inbox), threads: Condvar::new(), tasks: Event::new() }
    }

    /// Makes a change, and wakes all who wait for one.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Inbox<T>) -> R) -> R {
        let result = change(&mut self.inbox.lock());
        self.threads.notify_all();
        self.tasks.notify(usize::MAX);
        result
    }
}

pub(crate) struct Inbox<T> {
    blocks: VecDeque<RecordBlock<T>>,
    bytes: usize,
    pub(crate) senders: usize,
    pub(crate) is_stopped: bool,
    /// The error that a custom receiver ended with.
    pub(crate) failure: Option<BoxError>,
    pub(crate) context: Option<SourceContext>,
}

impl<T> Inbox<T> {
    /// A stopped inbox is never full, so that senders do not wait to be refused.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= CAPACITY_BYTES && !self.is_stopped
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub(crate) fn record_count(&self) -> usize {
        self.blocks.iter().map(|block| block.records.len()).sum()
    }

    pub(crate) fn wake_source(&self) {
        if let Some(context) = &self.context {
            context.wake();
        }
    }

    /// Hands the record back if the job has stopped.
    pub(crate) fn push(&mut self, record: T, bytes: usize) -> Result<(), T> {
        if self.is_stopped {
            return Err(record);
        }
        if self.is_empty() {
            self.wake_source();
        }
        let bytes = bytes.max(MIN_RECORD_BYTES);
        self.bytes += bytes;
        match self.blocks.back_mut() {
            Some(block) if block.bytes < SPLIT_BYTES => {
                block.records.push(record);
                block.bytes += bytes;
            }
            _ => self.blocks.push_back(RecordBlock { records: vec![record], bytes }),
        }
        Ok(())
    }

    pub(crate) fn pop(&mut self, max_records: Option<u64>) -> Option<RecordBlock<T>> {
        let mut block = self.blocks.pop_front()?;
        if let Some(max) = max_records
            && max < block.records.len() as u64
        {
            self.blocks.push_front(block.split_off(max as usize));
        }
        self.bytes -= block.bytes;
        Some(block)
    }
}
