//! Spark Streaming's model as a small, fast library: windows, state and exact recovery.
//!
//! ```no_run
//! use microbeat::prelude::*;
//!
//! let conf = StreamingConf::new().app_name("NetworkWordCount");
//! let ssc = StreamingContext::new(conf, Duration::from_secs(1))?;
//!
//! ssc.socket_text_stream("localhost", 9999)
//!     .flat_map(|line| line.words())
//!     .map(|word| (word, 1u64))
//!     .reduce_by_key(|a, b| a + b)
//!     .print();
//!
//! ssc.start()?;
//! ssc.await_termination()?;
//! # Ok::<(), microbeat::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | configure, start and stop a job | [`StreamingConf`], [`StreamingContext`] |
//! | read input | [`input`], [`Source`] |
//! | transform it | [`DStream`], [`EventStream`] |
//! | write results | [`DStream::foreach_batch`], [`output`], [`Sink`] |
//! | survive a crash | [`StreamingContext::get_or_create`] |
//! | watch a job | [`StreamingListener`] |
//! | test a job | [`testing`] |
//!
//! The features `cluster`, `kafka` and `ui` are off by default. Only `kafka` needs a C compiler.
//!
//! This crate puts together `microbeat-clock`, `microbeat-dstream` and `microbeat-scheduler`, and
//! re-exports what a program needs of them.

#[cfg(feature = "cluster")]
mod cluster;
mod conf;
mod context;
mod driver;
mod error;
pub mod input;
mod job;
#[cfg(feature = "kafka")]
pub mod kafka;
mod lifecycle;
pub mod output;
mod signals;
pub mod testing;
#[cfg(feature = "ui")]
mod ui;

pub use conf::StreamingConf;
pub use context::StreamingContext;
pub use error::Error;
pub use lifecycle::ContextState;
pub use microbeat_clock::{Clock, Interrupt, ManualClock, SystemClock, Time, Wake, rfc3339};
pub use microbeat_dstream::codec::CodecError;
pub use microbeat_dstream::{
    Backlog, BadRecord, Batch, BatchQueue, BoxError, Call, Changes, Control, DStream, Data,
    Delivery, Demand, Emitter, EventResults, EventStream, EventWindows, Firing, Gathered,
    GraphError, Key, KeyContext, LookupTable, MapWithStateDStream, Notice, NoticeKind, OnBadRecord,
    Origin, Output, OwnFiles, PartitionState, Recovery, Role, RunError, SavedBatch, Separator,
    Sink, SinkContext, SinkWriter, Source, SourceContext, Span, Split, SplitReader, StageInfo,
    StageReport, State, Stop, Storable, StorageLevel, Supply, Text, TextRef, UpdateStateDStream,
    Within, Words,
};
pub use microbeat_formats::encoding_rs;
pub use microbeat_scheduler::{
    BatchInfo, CheckpointError, DirStorage, Event, OutputInfo, SchedulerError, Storage,
    StreamingListener,
};

/// What most programs need.
pub mod prelude {
    pub use std::time::Duration;

    pub use crate::input::{Files, Format};
    pub use crate::output::OutputExt;
    pub use crate::{
        Batch, BatchQueue, BoxError, Call, DStream, Event, EventWindows, LookupTable, OnBadRecord,
        State, StorageLevel, StreamingConf, StreamingContext, Text, TextRef, Time, Within,
    };
}
