//! Discretized streams: a [`DStream`] is a sequence of batches, and operators derive one from another.
//!
//! A [`DStreamGraph`] collects [`Source`]s, operators and [`Sink`]s, and freezes into a [`Plan`].
//! An [`Engine`] runs the plan on timely workers, computing as input arrives. This crate does not
//! know when batches happen or where checkpoints go: the caller closes each batch at a time of
//! its choice, and is handed the changes of state.
//!
//! ```
//! use microbeat_dstream::{BatchQueue, DStreamGraph, Engine, Settings, Text, Time};
//! use std::{sync::mpsc, time::Duration};
//!
//! let graph = DStreamGraph::new(Duration::from_secs(1));
//! let (send, counts) = mpsc::channel();
//! graph
//!     .input(BatchQueue::from(vec![vec![Text::from("hello hello")]]))
//!     .flat_map(|line| line.words())
//!     .map(|word| (word, 1u64))
//!     .reduce_by_key(|a, b| a + b)
//!     .foreach_batch(move |_, batch| Ok(send.send(batch)?));
//!
//! let mut engine = Engine::start(&graph.freeze()?, Settings::new(2), Time::EPOCH)?;
//! engine.run_batch(Time::from_millis(1000))?;
//! assert_eq!(counts.try_recv()?, [(Text::from("hello"), 2)]);
//! # Ok::<(), microbeat_dstream::BoxError>(())
//! ```

mod bad_record;
mod batch;
mod changes;
pub mod codec;
mod copy;
mod error;
mod event_time;
mod gathered;
mod graph;
mod notice;
mod ops;
mod plan;
mod queue;
mod raw;
mod runtime;
mod sink;
mod source;
mod storage;
mod stream;
mod table;
mod text;

use std::hash::Hash;

use serde::{Serialize, de::DeserializeOwned};

pub use bad_record::{BadRecord, OnBadRecord};
pub use batch::{Batch, Origin};
pub use changes::{Changes, NamedChanges, stored_names};
pub use error::{BoxError, GraphError, RunError};
pub use event_time::{EventResults, EventStream, EventWindows, Span};
pub use gathered::Gathered;
pub use graph::DStreamGraph;
pub use microbeat_clock::Time;
pub use notice::{Notice, NoticeKind};
pub use ops::{LookupTable, MapWithStateDStream, State, UpdateStateDStream};
pub use plan::{Plan, Role, StageInfo};
pub use queue::BatchQueue;
pub use runtime::{
    Closed, Control, Engine, Link, Look, Peers, Progress, Resume, SealedInput, Settings,
    StageReport,
};
pub use sink::{Delivery, Output, Sink, SinkContext, SinkWriter};
pub use source::{
    Backlog, Demand, Emitter, Recovery, Source, SourceContext, SplitReader, StorageLevel, Supply,
};
pub use storage::{DirStorage, Storage};
pub use stream::DStream;
pub use text::{Separator, Split, Text, TextRef, Words};

/// What any record must be.
pub trait Data: Clone + Send + 'static {}
impl<T: Clone + Send + 'static> Data for T {}

/// A record that is shuffled, gathered or stored: derive `Serialize` and `Deserialize` for it.
pub trait Storable: Data + Serialize + DeserializeOwned {}
impl<T: Data + Serialize + DeserializeOwned> Storable for T {}

/// What records are grouped by.
pub trait Key: Storable + Hash + Eq {}
impl<T: Storable + Hash + Eq> Key for T {}
