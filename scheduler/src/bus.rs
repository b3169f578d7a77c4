//! Passes events to the listeners.

use std::panic::{AssertUnwindSafe, catch_unwind};

use microbeat_dstream::{NoticeKind, Notices};

use crate::error::SchedulerError;
use crate::handle::Handle;
use crate::listener::{Event, StreamingListener};

pub(crate) struct ListenerBus {
    pub(crate) handle: Handle,
    /// Newest first.
    listeners: Vec<Box<dyn StreamingListener>>,
}

impl ListenerBus {
    pub(crate) fn new(handle: Handle) -> Self {
        Self { handle, listeners: Vec::new() }
    }

    /// A listener that panics is dropped, and the others still hear the event.
    pub(crate) fn post(&mut self, event: Event) -> Result<(), SchedulerError> {
        self.listeners.splice(..0, self.handle.take_new_listeners().into_iter().rev());
        let mut outcome = Ok(());
        self.listeners.retain_mut(|listener| {
            let heard = catch_unwind(AssertUnwindSafe(|| listener.on_event(&event)));
            if let Err(panic) = &heard {
                outcome = Err(SchedulerError::Listener(panic_message::panic_message(panic).into()));
            }
            heard.is_ok()
        });
        outcome
    }

    pub(crate) fn pass_on(&mut self, notices: &Notices) -> Result<(), SchedulerError> {
        while let Some(notice) = notices.take() {
            self.post(match notice.kind {
                NoticeKind::Disconnected => Event::ReceiverError(notice),
                _ => Event::Notice(notice),
            })?;
        }
        Ok(())
    }
}
