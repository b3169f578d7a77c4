//! Decides when batches happen, runs their jobs, and keeps the checkpoint.
//!
//! ```text
//! Clock -> RecurringTimer -> GenerateJobs(t) -> JobGenerator -> JobScheduler
//! ```
//!
//! The graph is behind [`BatchGraph`] and the disk behind [`Storage`], so this crate knows nothing
//! of element types, sockets or Kafka. What happens is told to each [`StreamingListener`].
//!
//! ```
//! use microbeat_dstream::{BatchQueue, DStreamGraph, Engine, Peers, Settings};
//! use microbeat_scheduler::{Event, JobScheduler, Options, Stop};
//! use std::time::Duration;
//!
//! let graph = DStreamGraph::new(Duration::from_millis(10));
//! graph.input(BatchQueue::from(vec![vec![1, 2, 3]])).count().print();
//! let mut engine = Engine::new(&graph.freeze()?, Settings::new(1), Peers::default())?;
//!
//! let mut scheduler = JobScheduler::new(Options::new(graph.interval()));
//! let handle = scheduler.handle();
//! scheduler.handle().add_listener(move |event: &Event| {
//!     if let Event::BatchCompleted(batch) = event {
//!         assert_eq!(batch.records, 3);
//!         handle.stop(Stop::Now);
//!     }
//! });
//! scheduler.run(&mut engine, None)?;
//! # Ok::<(), microbeat_dstream::BoxError>(())
//! ```

mod batch;
mod bus;
mod checkpoint;
mod error;
mod event_loop;
mod generator;
mod graph;
mod handle;
mod listener;
mod options;
mod pacing;
mod scheduler;
mod slides;
mod startup;
mod watchdog;

pub use checkpoint::Checkpoint;
pub use error::{CheckpointError, SchedulerError};
pub use generator::{JobGenerator, Planned};
pub use graph::BatchGraph;
pub use handle::Handle;
pub use listener::{BatchInfo, Event, OutputInfo, StreamingListener};
pub use microbeat_dstream::{DirStorage, Stop, Storage};
pub use options::Options;
pub use scheduler::JobScheduler;
