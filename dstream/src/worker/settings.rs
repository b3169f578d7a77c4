use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::{Clock, SystemClock};

use crate::bad_record::OnBadRecord;
use crate::control::Control;
use crate::own_files::OwnFiles;

/// How an [`Engine`](crate::Engine) runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Workers in this process, the caller's thread included.
    pub workers: usize,
    /// Sources pause once the open batch holds about this many bytes. 128 MiB by default.
    pub budget: usize,
    /// The policy of streams that have none of their own.
    pub on_bad_record: OnBadRecord,
    /// Whether input and changes of state are handed to the caller to be stored.
    pub durable: bool,
    /// What the caller writes, such as a checkpoint. Sources are told of it, as of what sinks write.
    pub own_files: Vec<OwnFiles>,
    /// How long a sink waits for an earlier job to let go of its destination. Zero by default.
    pub takeover_wait: Duration,
    /// Whether sources end once they are used up.
    pub draining: bool,
    /// For sources that pace themselves, and for refusing event times far in the future.
    pub clock: Arc<dyn Clock>,
    /// Seeds the hash of tables, and names the run. Random by default; all processes must share it.
    pub seed: u64,
    /// Stops the engine from other threads. It serves one engine at a time.
    pub control: Control,
}

impl Settings {
    /// The defaults, with this many workers.
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            budget: 128 << 20,
            on_bad_record: OnBadRecord::Stop,
            durable: false,
            own_files: Vec::new(),
            takeover_wait: Duration::ZERO,
            draining: false,
            clock: Arc::new(SystemClock),
            seed: Self::random_seed(),
            control: Control::default(),
        }
    }

    /// A new value for [`seed`](Self::seed).
    pub fn random_seed() -> u64 {
        std::hash::RandomState::new().hash_one(())
    }
}
