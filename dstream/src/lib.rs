//! Discretized streams: a [`DStream`] is a sequence of batches, and operators derive one from another.
//!
//! A [`DStreamGraph`] collects [`Source`]s, operators and [`Sink`]s, and is then frozen.
//! An [`Engine`] runs it on timely workers, computing as input arrives. This crate does not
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
mod control;
mod data;
mod error;
mod event_time;
mod exchange;
mod graph;
mod leader;
mod notice;
mod ops;
mod own_files;
mod state;
mod storage;
mod stream;
mod worker;

pub use bad_record::{BadRecord, OnBadRecord};
pub use batch::{Batch, Origin};
pub use control::{Control, Stop};
pub use data::text::{Separator, Split, Text, TextRef, Words};
pub use data::{Data, Key, Storable, codec};
pub use error::{BoxError, GraphError, RunError};
pub use event_time::{
    Call, EventResults, EventStream, EventWindows, Firing, KeyContext, Span, Within,
};
pub use exchange::{Link, Peers};
pub use graph::{Plan, Recovery, Role, StageInfo};
pub use leader::{
    Closed, Demand, Ending, Engine, FrozenGraph, Look, Notices, Outline, PartitionState, Progress,
    Reading, Remains, Resume, SavedBatch, SealedInput, Sink, Source, SourceContext, StorageLevel,
    Supply, TimeProgress,
};
pub use microbeat_clock::Time;
pub use notice::{Notice, NoticeKind};
pub use ops::{LookupTable, MapWithStateDStream, State, UpdateStateDStream};
pub use own_files::OwnFiles;
pub use state::{Changes, NamedChanges, StateChanges, StoredState, upgrade_format_1};
pub use storage::{DirStorage, Storage};
pub use stream::{BatchQueue, DStream, DStreamGraph, Output};
pub use worker::{
    Backlog, Delivery, Emitter, Gathered, Settings, SinkContext, SinkWriter, SplitReader,
    StageReport,
};
