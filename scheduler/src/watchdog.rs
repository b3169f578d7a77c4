//! Logs an output that is overdue, while the scheduler's own thread is stuck in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_clock::{Background, Time};
use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(1);

struct Watched {
    label: String,
    time: Time,
    began: Instant,
    /// Doubles with each warning.
    patience: Duration,
}

pub(crate) struct Watchdog {
    watched: Arc<Mutex<Option<Watched>>>,
    _thread: Background,
}

impl Watchdog {
    pub(crate) fn start() -> std::io::Result<Self> {
        let watched = Arc::<Mutex<Option<Watched>>>::default();
        let shared = watched.clone();
        let thread = Background::spawn("microbeat-watchdog", move |stop| {
            while !stop.is_raised() {
                stop.park(PERIOD);
                if let Some(Watched { label, time, began, patience }) = &mut *shared.lock()
                    && began.elapsed() > *patience
                {
                    log::warn!(
                        "{label} is overdue: it has spent {:.1?} on the batch at {}",
                        began.elapsed(),
                        time.rfc3339()
                    );
                    *patience = 2 * began.elapsed();
                }
            }
        })?;
        Ok(Self { watched, _thread: thread })
    }

    /// Runs an output's job, which is overdue after an `interval`, or a second if that is longer.
    pub(crate) fn watch<R>(
        &self,
        label: &str,
        time: Time,
        interval: Duration,
        job: impl FnOnce() -> R,
    ) -> R {
        *self.watched.lock() = Some(Watched {
            label: label.into(),
            time,
            began: Instant::now(),
            patience: interval.max(PERIOD),
        });
        let result = job();
        *self.watched.lock() = None;
        result
    }
}
