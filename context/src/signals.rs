//! Stops a job on SIGINT and SIGTERM.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use microbeat_scheduler::Stop;
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

use crate::lifecycle::Lifecycle;

const SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

/// How many jobs listen, and a flag that is set while none does. A handler cannot be taken back, so
/// this is how the signals end the process again once the last job is gone.
static LISTENING: Mutex<(usize, Option<Arc<AtomicBool>>)> = Mutex::new((0, None));

pub(crate) struct SignalGuard {
    signals: Handle,
    thread: Option<JoinHandle<()>>,
}

impl SignalGuard {
    pub(crate) fn install(lifecycle: Arc<Lifecycle>) -> io::Result<Self> {
        let (jobs, unheard) = &mut *LISTENING.lock();
        let mut signals = Signals::new(SIGNALS)?;
        let handle = signals.handle();
        if unheard.is_none() {
            let flag = unheard.insert(Arc::default());
            for signal in SIGNALS {
                signal_hook::flag::register_conditional_default(signal, flag.clone())?;
            }
        }
        let thread =
            std::thread::Builder::new().name("microbeat-signals".into()).spawn(move || {
                for (_, how) in signals.forever().zip([Stop::Gracefully, Stop::Now]) {
                    log::info!("stopping on a signal: {how:?}");
                    lifecycle.request_stop(how);
                }
            })?;
        *jobs += 1;
        unheard.iter().for_each(|flag| flag.store(false, Ordering::SeqCst));
        Ok(Self { signals: handle, thread: Some(thread) })
    }
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        self.signals.close();
        self.thread.take().map(JoinHandle::join);
        let (jobs, unheard) = &mut *LISTENING.lock();
        *jobs -= 1;
        unheard.iter().for_each(|flag| flag.store(*jobs == 0, Ordering::SeqCst));
    }
}
