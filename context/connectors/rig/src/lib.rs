//! Runs a connector in its tests, with no scheduler and no context.
//!
//! Nothing is read between batches, and each batch has all the input that there is when it is run.

pub mod files;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use microbeat_clock::{Clock, ManualClock, Time};
use microbeat_dstream::{DStream, DStreamGraph, Engine, RunError, Settings, Source, Storable};

/// A graph, and an engine whose batches the test runs one by one. Dropping it ends the run.
pub struct Rig {
    graph: DStreamGraph,
    settings: Settings,
    interval: Duration,
    clock: ManualClock,
    engine: Option<Engine>,
}

impl Rig {
    /// A rig with batches of one second, whose clock starts at the epoch.
    pub fn new(workers: usize) -> Self {
        Self::with_interval(workers, Duration::from_secs(1))
    }

    /// A rig with batches of any length.
    pub fn with_interval(workers: usize, interval: Duration) -> Self {
        let clock = ManualClock::new(Time::EPOCH);
        let mut settings = Settings::new(workers);
        settings.clock = Arc::new(clock.clone());
        Self { graph: DStreamGraph::new(interval), settings, interval, clock, engine: None }
    }

    /// Tells the sources that no more input is worth waiting for.
    pub fn draining(mut self) -> Self {
        self.settings.draining = true;
        self
    }

    /// Adds a source.
    #[track_caller]
    pub fn input<S: Source>(&self, source: S) -> DStream<S::Record> {
        self.graph.input(source)
    }

    /// Starts the sources and opens the sinks.
    pub fn start(&mut self) -> Result<(), RunError> {
        let plan = self.graph.freeze()?;
        self.engine = Some(Engine::start(&plan, self.settings.clone(), Time::EPOCH)?);
        Ok(())
    }

    /// Starts if need be, then moves the clock on by an interval and runs a batch, `batches` times.
    pub fn advance(&mut self, batches: usize) -> Result<(), RunError> {
        if self.engine.is_none() {
            self.start()?;
        }
        let engine = self.engine.as_mut().expect("the rig has started");
        for _ in 0..batches {
            self.clock.advance(self.interval);
            engine.run_batch(self.clock.now())?;
        }
        Ok(())
    }

    /// The messages of the notices since the last call, one a line.
    pub fn notices(&mut self) -> String {
        let engine = self.engine.as_mut().expect("the rig has started");
        std::iter::from_fn(|| engine.next_notice()).map(|notice| notice.message + "\n").collect()
    }
}

/// The batches that a stream has had, each in the order of the input.
pub struct Captured<T>(mpsc::Receiver<Vec<T>>);

impl<T: Storable> Captured<T> {
    /// Adds an output to `stream`.
    #[track_caller]
    pub fn of(stream: &DStream<T>) -> Self {
        let (sender, batches) = mpsc::channel();
        stream.foreach_batch(move |_, records| {
            // A test need not keep a capture that it will not look at.
            let _ = sender.send(records);
            Ok(())
        });
        Self(batches)
    }

    /// The batches since the last call.
    pub fn take_batches(&self) -> Vec<Vec<T>> {
        self.0.try_iter().collect()
    }

    /// The records of the batches since the last call.
    pub fn take_records(&self) -> Vec<T> {
        self.0.try_iter().flatten().collect()
    }
}

/// Asserts that a message contains each of `parts`.
#[track_caller]
pub fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
