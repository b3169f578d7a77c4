//! Stops a job on SIGINT and SIGTERM.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use microbeat_scheduler::Stop;
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

use crate::lifecycle::Lifecycle;

const SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

static HANDLERS: Mutex<Handlers> = Mutex::new(Handlers { jobs: 0, use_default: None });

/// What all jobs in the process share.
struct Handlers {
    /// How many jobs listen for signals.
    jobs: usize,
    /// A handler cannot be removed. While this flag is set, a signal ends the process as if there
    /// were none. It is registered for the first job.
    use_default: Option<Arc<AtomicBool>>,
}

impl Handlers {
    fn register_default(&mut self) -> io::Result<()> {
        if self.use_default.is_none() {
            let flag = self.use_default.insert(Arc::default());
            for signal in SIGNALS {
                signal_hook::flag::register_conditional_default(signal, flag.clone())?;
            }
        }
        Ok(())
    }

    fn update_default(&self) {
        if let Some(flag) = &self.use_default {
            flag.store(self.jobs == 0, Ordering::SeqCst);
        }
    }
}

/// Turns signals into requests to stop a job, until it is dropped.
pub(crate) struct SignalGuard {
    signals: Handle,
    thread: Option<JoinHandle<()>>,
}

impl SignalGuard {
    pub(crate) fn install(lifecycle: Arc<Lifecycle>) -> io::Result<Self> {
        let mut handlers = HANDLERS.lock();
        let signals = Signals::new(SIGNALS)?;
        let handle = signals.handle();
        handlers.register_default()?;
        let thread = thread::Builder::new()
            .name("microbeat-signals".into())
            .spawn(move || stop_on_signals(signals, &lifecycle))?;
        handlers.jobs += 1;
        handlers.update_default();
        Ok(Self { signals: handle, thread: Some(thread) })
    }
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        self.signals.close();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        let mut handlers = HANDLERS.lock();
        handlers.jobs -= 1;
        handlers.update_default();
    }
}

/// The first signal stops the job gracefully, and the second at once.
fn stop_on_signals(mut signals: Signals, lifecycle: &Lifecycle) {
    let mut received = signals.forever();
    for (how, manner) in [(Stop::Gracefully, "gracefully"), (Stop::Now, "at once")] {
        if received.next().is_none() {
            return;
        }
        log::info!("stopping on a signal, {manner}");
        lifecycle.request_stop(how);
    }
}
