//! How other threads reach the leader. It outlives an engine, as sources do when a cluster rolls back.

use std::sync::OnceLock;
use std::thread::{self, Thread};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::error::GraphError;
use crate::notice::Notice;

const MAX_NOTICES: usize = 1024;

pub(crate) struct Mailbox {
    leader: Mutex<Option<Thread>>,
    notices: Sender<Notice>,
    unread_notices: Receiver<Notice>,
    late_change: OnceLock<GraphError>,
}

/// The notices of a running graph that have not been taken yet. The default has none.
#[derive(Clone, Debug)]
pub struct Notices(Receiver<Notice>);

impl Notices {
    /// Takes the oldest, without waiting.
    pub fn take(&self) -> Option<Notice> {
        self.0.try_recv().ok()
    }
}

impl Default for Notices {
    fn default() -> Self {
        Self(crossbeam_channel::never())
    }
}

impl Mailbox {
    pub(crate) fn new() -> Self {
        let (notices, unread_notices) = crossbeam_channel::bounded(MAX_NOTICES);
        Self { leader: Mutex::default(), notices, unread_notices, late_change: OnceLock::new() }
    }

    /// Makes the calling thread the one that is woken.
    pub(super) fn claim(&self) {
        *self.leader.lock() = Some(thread::current());
    }

    pub(super) fn wake(&self) {
        if let Some(leader) = &*self.leader.lock() {
            leader.unpark();
        }
    }

    pub(super) fn post(&self, notice: Notice) {
        // A full queue means that the listeners are far behind, and the log has the notice anyway.
        let _ = self.notices.try_send(notice);
        self.wake();
    }

    pub(super) fn notices(&self) -> Notices {
        Notices(self.unread_notices.clone())
    }

    /// Stops the job, because its graph was changed after the start.
    pub(crate) fn report_late_change(&self, error: GraphError) {
        log::error!("{error}");
        let _ = self.late_change.set(error);
        self.wake();
    }

    pub(super) fn late_change(&self) -> Option<&GraphError> {
        self.late_change.get()
    }
}
