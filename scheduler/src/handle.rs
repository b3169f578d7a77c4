use std::sync::Arc;
use std::thread::Thread;

use microbeat_clock::Interrupt;
use parking_lot::Mutex;

use crate::StreamingListener;

/// How a job stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    /// Sources accept no more, and all that they have accepted is output without waiting for a tick.
    Gracefully,
    /// The open batch is abandoned. With a checkpoint nothing is lost.
    Now,
}

/// Reaches a [`JobScheduler`](crate::JobScheduler) from any thread, its own included. Never blocks.
#[derive(Clone, Default)]
pub struct Handle(pub(crate) Arc<Shared>);

#[derive(Default)]
pub(crate) struct Shared {
    stop: Mutex<Option<Stop>>,
    /// Raised by `Stop::Now`.
    pub(crate) interrupt: Interrupt,
    pub(crate) new_listeners: Mutex<Vec<Box<dyn StreamingListener>>>,
    pub(crate) event_loop: Mutex<Option<Thread>>,
}

impl Handle {
    /// Asks for a stop. [`Stop::Now`] overrides a graceful one.
    pub fn stop(&self, how: Stop) {
        let mut stop = self.0.stop.lock();
        *stop = Some(how).max(*stop);
        if how == Stop::Now {
            self.0.interrupt.raise();
        }
        self.0.event_loop.lock().iter().for_each(Thread::unpark);
    }

    /// The stop that was asked for, if any.
    pub fn requested_stop(&self) -> Option<Stop> {
        *self.0.stop.lock()
    }

    /// Drops the listeners that no scheduler has taken up.
    pub fn clear_listeners(&self) {
        let listeners = std::mem::take(&mut *self.0.new_listeners.lock());
        drop(listeners);
    }

    /// Adds a listener, which hears all later events.
    pub fn add_listener(&self, listener: impl StreamingListener) {
        self.0.new_listeners.lock().push(Box::new(listener));
    }
}
