use std::sync::Arc;

use microbeat_dstream::{Control, Stop};
use parking_lot::Mutex;

use crate::listener::StreamingListener;

/// Reaches a [`JobScheduler`](crate::JobScheduler) from any thread, its own included. Never blocks.
#[derive(Clone, Default)]
pub struct Handle {
    control: Control,
    new_listeners: Arc<Mutex<Vec<Box<dyn StreamingListener>>>>,
}

impl Handle {
    /// What stops the scheduler. Put it in the engine's [`Settings`](microbeat_dstream::Settings)
    /// too, so that [`Stop::Now`] also ends a batch that is being computed.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Asks for a stop. [`Stop::Now`] overrides a graceful one.
    pub fn stop(&self, how: Stop) {
        match how {
            Stop::Gracefully => self.control.request_stop(),
            Stop::Now => self.control.abort(),
        }
    }

    /// Adds a listener, which hears all later events.
    pub fn add_listener(&self, listener: impl StreamingListener) {
        self.new_listeners.lock().push(Box::new(listener));
    }

    /// Drops the listeners that no scheduler has taken up.
    pub fn clear_listeners(&self) {
        drop(self.take_new_listeners());
    }

    pub(crate) fn take_new_listeners(&self) -> Vec<Box<dyn StreamingListener>> {
        std::mem::take(&mut self.new_listeners.lock())
    }
}
