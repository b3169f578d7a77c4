use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use microbeat_dstream::{BoxError, DStream, DStreamGraph, Source};
use microbeat_scheduler::{Checkpoint, DirStorage, Event, Stop, Storage, StreamingListener};
use parking_lot::Mutex;

use crate::conf::StreamingConf;
use crate::driver;
use crate::error::Error;
use crate::job::Job;
use crate::lifecycle::{ContextState, Lifecycle};
#[cfg(feature = "ui")]
use crate::ui::Dashboard;

/// One streaming job: build its graph, start it, and wait for it or stop it.
///
/// Clones are handles to the same job, and any number of jobs can run in a process. Dropping the
/// last handle of a running job stops it gracefully.
#[derive(Clone)]
pub struct StreamingContext(Arc<Shared>);

struct Shared {
    conf: StreamingConf,
    graph: DStreamGraph,
    storage: Mutex<Option<Arc<dyn Storage>>>,
    lifecycle: Arc<Lifecycle>,
    supervisor: Mutex<Option<JoinHandle<()>>>,
    /// The dashboard outlives the job, so that it can show why the job ended.
    #[cfg(feature = "ui")]
    dashboard: Mutex<Option<Dashboard>>,
}

impl StreamingContext {
    /// A context whose sources have a batch every `interval`, a whole number of milliseconds.
    pub fn new(conf: StreamingConf, interval: Duration) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            conf: conf.resolve(interval)?,
            graph: DStreamGraph::new(interval),
            storage: Mutex::default(),
            lifecycle: Lifecycle::new(),
            supervisor: Mutex::default(),
            #[cfg(feature = "ui")]
            dashboard: Mutex::default(),
        })))
    }

    /// A context from Spark's three arguments. See [`StreamingConf::master`].
    pub fn with_master(master: &str, app_name: &str, interval: Duration) -> Result<Self, Error> {
        Self::new(StreamingConf::new().master(master).app_name(app_name), interval)
    }

    /// The context that `build` makes, with its checkpoint in `dir`.
    ///
    /// `build` runs on the first start and on recovery alike: the checkpoint holds data only.
    ///
    /// ```
    /// use microbeat::prelude::*;
    /// # let scratch = tempfile::tempdir()?;
    /// # let (dir, logs) = (scratch.path().join("checkpoint"), scratch.path().join("*.log"));
    ///
    /// let ssc = StreamingContext::get_or_create(dir, || {
    ///     let ssc = StreamingContext::new(StreamingConf::new().drain(true), Duration::from_secs(1))?;
    ///     ssc.text_file_stream(logs).count_by_window(Duration::from_secs(60), Duration::from_secs(1)).print();
    ///     Ok(ssc)
    /// })?;
    /// ssc.start()?;
    /// ssc.await_termination()?;
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn get_or_create(
        dir: impl Into<PathBuf>,
        build: impl FnOnce() -> Result<Self, BoxError>,
    ) -> Result<Self, BoxError> {
        let ssc = build()?;
        ssc.checkpoint(dir)?;
        Ok(ssc)
    }

    /// A context for the checkpoint in `dir`, with its batch interval. Build the graph on it again.
    ///
    /// # Errors
    /// If there is no checkpoint there, or it cannot be read.
    pub fn from_checkpoint(conf: StreamingConf, dir: impl AsRef<Path>) -> Result<Self, Error> {
        let storage = Arc::new(DirStorage::new(dir.as_ref()));
        let interval = Checkpoint::stored_interval(&*storage, conf.checkpoint_wait)?;
        let ssc = Self::new(conf, interval)?;
        ssc.checkpoint_to(storage)?;
        Ok(ssc)
    }

    /// Keeps a checkpoint in `dir`, and resumes from the one that is there.
    pub fn checkpoint(&self, dir: impl Into<PathBuf>) -> Result<(), Error> {
        self.checkpoint_to(Arc::new(DirStorage::new(dir)))
    }

    /// Like [`checkpoint`](Self::checkpoint), in storage of your own.
    pub fn checkpoint_to(&self, storage: Arc<dyn Storage>) -> Result<(), Error> {
        self.0.lifecycle.while_initialized(ContextState::Initialized, || {
            *self.0.storage.lock() = Some(storage);
            Ok(())
        })
    }

    /// Adds any [`Source`]. The [`input`](crate::input) module has those that are built in.
    #[track_caller]
    pub fn input<S: Source>(&self, source: S) -> DStream<S::Record> {
        self.0.graph.input(source)
    }

    /// Calls `listener` for each later [`Event`], on the job's own thread. It can be added after the start.
    ///
    /// ```
    /// # use microbeat::prelude::*;
    /// # let ssc = StreamingContext::with_master("local", "doc", Duration::from_secs(1))?;
    /// ssc.on_event(|event| match event {
    ///     Event::BatchCompleted(batch) => println!("{} records in {:?}", batch.records, batch.total_delay()),
    ///     Event::Notice(notice) => eprintln!("{notice}"),
    ///     _ => {}
    /// });
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn on_event(&self, listener: impl FnMut(&Event) + Send + 'static) {
        self.add_streaming_listener(listener);
    }

    /// Like [`on_event`](Self::on_event), for a listener of your own type.
    pub fn add_streaming_listener(&self, listener: impl StreamingListener) {
        self.0.lifecycle.scheduler.add_listener(listener);
    }

    /// The batch interval.
    pub fn batch_interval(&self) -> Duration {
        self.0.graph.interval()
    }

    /// Whether this is process 0, as it always is outside a cluster. Only there do listeners hear
    /// events, `foreach_batch` run, and channel sources accept records.
    pub fn keeps_the_clock(&self) -> bool {
        self.0.conf.process_index() == 0
    }

    /// Where the context stands.
    pub fn state(&self) -> ContextState {
        self.0.lifecycle.state()
    }

    /// Where the dashboard listens, once the job has started.
    #[cfg(feature = "ui")]
    pub fn ui_address(&self) -> Option<std::net::SocketAddr> {
        self.0.dashboard.lock().as_ref().map(Dashboard::address)
    }

    /// Checks the graph, loads the checkpoint, starts the sources, and returns with the job running.
    ///
    /// # Errors
    /// After a fault in the graph's shape, the context is as it was. After any other it is stopped.
    pub fn start(&self) -> Result<(), Error> {
        let lifecycle = &self.0.lifecycle;
        lifecycle.while_initialized(ContextState::Active, || self.0.launch())?;
        lifecycle.await_start();
        if lifecycle.has_run() { Ok(()) } else { self.await_termination() }
    }

    /// Blocks until the job has stopped and its threads are gone.
    ///
    /// # Errors
    /// What stopped the job, with the batch time and the operator.
    pub fn await_termination(&self) -> Result<(), Error> {
        self.0.await_termination(Duration::MAX)?;
        Ok(())
    }

    /// Like [`await_termination`](Self::await_termination), but gives `false` after `timeout`.
    pub fn await_termination_or_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        self.0.await_termination(timeout)
    }

    /// [`await_termination`](Self::await_termination) for async code, on any runtime.
    pub async fn terminated(&self) -> Result<(), Error> {
        self.0.lifecycle.stopped().await;
        self.0.lifecycle.outcome()
    }

    /// Outputs all that sources have accepted, without waiting for a tick, and stops.
    ///
    /// It can be called again and from any thread. From a listener, an output or an operator it
    /// returns at once; elsewhere it waits, and returns what `await_termination` would.
    /// [`StreamingConf::stop_timeout`] is its deadline.
    pub fn stop_gracefully(&self) -> Result<(), Error> {
        self.0.stop(Stop::Gracefully)
    }

    /// Like [`stop_gracefully`](Self::stop_gracefully), but abandons the open batch. With a
    /// checkpoint, nothing is lost.
    pub fn stop_now(&self) -> Result<(), Error> {
        self.0.stop(Stop::Now)
    }

    /// Begins a graceful stop and returns at once, as async code needs.
    pub fn request_stop(&self) {
        self.0.lifecycle.request_stop(Stop::Gracefully);
    }
}

impl Shared {
    /// Starts the dashboard and the job's threads.
    fn launch(&self) -> Result<(), Error> {
        #[cfg(feature = "ui")]
        {
            // A start that failed on the graph's shape has left its dashboard running.
            let mut dashboard = self.dashboard.lock();
            if dashboard.is_none() {
                *dashboard = Dashboard::start(&self.conf, &self.lifecycle)?;
            }
        }
        let job = Job {
            conf: self.conf.clone(),
            graph: self.graph.freeze()?,
            storage: self.storage.lock().take(),
            lifecycle: self.lifecycle.clone(),
        };
        *self.supervisor.lock() = Some(driver::spawn(job)?);
        Ok(())
    }

    fn stop(&self, how: Stop) -> Result<(), Error> {
        self.lifecycle.request_stop(how);
        if !self.lifecycle.control().is_on_worker() {
            self.await_termination(Duration::MAX)?;
        }
        Ok(())
    }

    /// Returns whether the job stopped within `timeout`.
    fn await_termination(&self, timeout: Duration) -> Result<bool, Error> {
        if self.lifecycle.state() == ContextState::Initialized {
            return Err(Error::NotStarted);
        }
        if self.lifecycle.control().is_on_worker() {
            return Err(Error::WaitsForItself);
        }
        if !self.lifecycle.await_stop(timeout) {
            return Ok(false);
        }
        let supervisor = self.supervisor.lock().take();
        if let Some(supervisor) = supervisor
            && supervisor.thread().id() != std::thread::current().id()
        {
            let _ = supervisor.join();
        }
        self.lifecycle.outcome()?;
        Ok(true)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.lifecycle.state() != ContextState::Active {
            return;
        }
        if let Err(error) = self.stop(Stop::Gracefully) {
            log::error!("{}: {error}", self.conf.app_name);
        }
    }
}

impl std::fmt::Debug for StreamingContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "StreamingContext({:?}, {:?})", self.0.conf.app_name, self.state())
    }
}
