//! The settings of a job.

#[cfg(feature = "cluster")]
mod cluster;
#[cfg(feature = "ui")]
mod ui;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Clock;
use microbeat_dstream::{DStreamGraph, OnBadRecord, Settings};
use microbeat_scheduler::Options;

#[cfg(feature = "cluster")]
pub(crate) use cluster::ClusterConf;
#[cfg(feature = "ui")]
pub(crate) use ui::{UiConf, UiEndpoint};

use crate::error::Error;

/// Timely keeps a queue for each pair of workers, so a larger number is surely a mistake.
const MAX_WORKERS: usize = 1024;

/// The settings of a job. The defaults are meant for production.
#[derive(Clone)]
#[must_use]
pub struct StreamingConf {
    pub(crate) app_name: String,
    master: Option<String>,
    /// The engine's `seed`, `control` and `durable` are filled in for each run.
    pub(crate) engine: Settings,
    pub(crate) scheduler: Options,
    pub(crate) stop_timeout: Duration,
    pub(crate) stop_on_signals: bool,
    pub(crate) create_on_error: bool,
    pub(crate) checkpoint_wait: Duration,
    pub(crate) discarded_states: Vec<String>,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: ClusterConf,
    #[cfg(feature = "ui")]
    pub(crate) ui: UiConf,
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn workers_of_master(master: &str) -> Option<usize> {
    match master {
        "local" => Some(1),
        "local[*]" => Some(cores()),
        _ => master.strip_prefix("local[")?.strip_suffix(']')?.parse().ok(),
    }
}

impl StreamingConf {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            app_name: "microbeat".into(),
            master: None,
            engine: Settings::new(cores()),
            scheduler: Options::new(Duration::ZERO),
            stop_timeout: Duration::from_secs(60),
            stop_on_signals: false,
            create_on_error: false,
            checkpoint_wait: Duration::ZERO,
            discarded_states: Vec::new(),
            #[cfg(feature = "cluster")]
            cluster: ClusterConf::default(),
            #[cfg(feature = "ui")]
            ui: UiConf::default(),
        }
    }

    /// What to call the job in logs and on the dashboard.
    pub fn app_name(self, name: impl Into<String>) -> Self {
        Self { app_name: name.into(), ..self }
    }

    /// Worker threads in this process, from 1 to 1024. By default, one for each core.
    pub fn workers(mut self, workers: usize) -> Self {
        self.engine.workers = workers;
        self.master = None;
        self
    }

    /// Sets the workers as Spark does: `local` is one, `local[N]` is N, `local[*]` one for each core.
    pub fn master(self, master: impl Into<String>) -> Self {
        Self { master: Some(master.into()), ..self }
    }

    /// The clock that ticks and delays follow. By default, the system's.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.scheduler.clock = Arc::new(clock);
        self.engine.clock = self.scheduler.clock.clone();
        self
    }

    /// Sources pause once the open batch holds about this many bytes. By default, 128 MiB.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.engine.budget = bytes;
        self
    }

    /// What a bad record does in streams that have no policy of their own. By default, it stops the job.
    pub fn on_bad_record(mut self, policy: OnBadRecord) -> Self {
        self.engine.on_bad_record = policy;
        self
    }

    /// Stops gracefully once the input is used up, and closes a full batch without waiting for a tick.
    pub fn drain(mut self, drain: bool) -> Self {
        self.engine.draining = drain;
        self.scheduler.drain = drain;
        self
    }

    /// The most missed ticks that are all run; a longer gap is jumped. By default, 100.
    pub fn max_missed_ticks(mut self, ticks: u32) -> Self {
        self.scheduler.max_missed_ticks = ticks;
        self
    }

    /// How long a stop may take before the open batch is abandoned. By default, a minute.
    pub fn stop_timeout(self, stop_timeout: Duration) -> Self {
        Self { stop_timeout, ..self }
    }

    /// Stops gracefully on SIGINT or SIGTERM, and at once on a second signal. Off by default.
    pub fn stop_on_signals(self, stop_on_signals: bool) -> Self {
        Self { stop_on_signals, ..self }
    }

    /// If the checkpoint cannot be read at the start, moves it aside and starts afresh. Off by default.
    pub fn create_on_error(self, create_on_error: bool) -> Self {
        Self { create_on_error, ..self }
    }

    /// Waits this long for another job to let go of the checkpoint, instead of refusing to start.
    pub fn wait_for_checkpoint(self, checkpoint_wait: Duration) -> Self {
        Self { checkpoint_wait, ..self }
    }

    /// Gives up the state that the checkpoint holds under `name`, at every start with this setting.
    pub fn discard_state(mut self, name: impl Into<String>) -> Self {
        self.discarded_states.push(name.into());
        self
    }

    /// This process's index in its cluster, which is 0 outside one.
    pub(crate) fn process_index(&self) -> usize {
        #[cfg(feature = "cluster")]
        return self.cluster.index;
        #[cfg(not(feature = "cluster"))]
        0
    }

    /// Checks the settings, and fills in those that come from the master and the environment.
    pub(crate) fn resolve(mut self, interval: Duration) -> Result<Self, Error> {
        if let Some(master) = self.master.take() {
            self.engine.workers = workers_of_master(&master).ok_or_else(|| {
                Error::Conf(format!(
                    "the master must be `local`, `local[N]` or `local[*]`, not {master:?}"
                ))
            })?;
        }
        if !(1..=MAX_WORKERS).contains(&self.engine.workers) {
            return Err(Error::Conf(format!(
                "there must be from 1 to {MAX_WORKERS} workers, not {}",
                self.engine.workers
            )));
        }
        if self.engine.budget == 0 {
            return Err(Error::Conf("the memory budget must not be zero".into()));
        }
        DStreamGraph::check_interval(interval)?;
        self.scheduler.interval = interval;
        #[cfg(feature = "cluster")]
        self.cluster.resolve()?;
        #[cfg(not(feature = "cluster"))]
        if std::env::var_os("MICROBEAT_PEERS").is_some() {
            return Err(Error::Conf(
                "MICROBEAT_PEERS is set, but this program was built without the feature `cluster`"
                    .into(),
            ));
        }
        Ok(self)
    }
}

#[cfg(feature = "cluster")]
impl StreamingConf {
    /// Runs as process `index` of those at `peers`, each given as `HOST:PORT`. All must run the
    /// same graph with the same number of workers. By default these come from `MICROBEAT_PEERS`,
    /// with commas between them, and `MICROBEAT_PROCESS`.
    pub fn cluster(mut self, peers: impl IntoIterator<Item: ToString>, index: usize) -> Self {
        self.cluster.peers = peers.into_iter().map(|peer| peer.to_string()).collect();
        self.cluster.index = index;
        self
    }

    /// What the processes know each other by, and encrypt with. By default, `MICROBEAT_SECRET`.
    /// Make it long and random: whoever records a handshake can try guesses at leisure.
    pub fn cluster_secret(mut self, secret: impl Into<String>) -> Self {
        self.cluster.secret = secret.into();
        self
    }

    /// How long `start` waits for the other processes. By default, a minute.
    pub fn join_timeout(mut self, timeout: Duration) -> Self {
        self.cluster.join_timeout = timeout;
        self
    }

    /// A process that is silent for this long counts as lost. A busy one is not silent. By default,
    /// ten seconds.
    pub fn failure_timeout(mut self, timeout: Duration) -> Self {
        self.cluster.failure_timeout = timeout;
        self
    }
}

#[cfg(feature = "ui")]
impl StreamingConf {
    /// Serves the read-only dashboard, `/metrics`, `/data.json` and `/health` at `address`, until
    /// the context is dropped. A bare port is on loopback; any address beyond that needs a token.
    pub fn ui(mut self, address: impl ToString) -> Self {
        self.ui.address = Some(address.to_string());
        self
    }

    /// What requests must carry as `Authorization: Bearer TOKEN`. A browser opens `/#TOKEN`. By
    /// default, `MICROBEAT_UI_TOKEN`.
    pub fn ui_token(mut self, token: impl Into<String>) -> Self {
        self.ui.token = Some(token.into());
        self
    }
}

impl Default for StreamingConf {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for StreamingConf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StreamingConf")
            .field("app_name", &self.app_name)
            .field("workers", &self.engine.workers)
            .finish_non_exhaustive()
    }
}
