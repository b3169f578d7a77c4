//! Files as a source and as a sink.
//!
//! [`Files`] follows the files in a directory. [`text_sink`] and [`json_sink`] save each batch as a
//! directory of parts. This crate builds on `microbeat-dstream` and `microbeat-formats`.
//!
//! The source works in three steps:
//!
//! 1. `tracker` looks for files that have changed, and queues them. A `listing` of the `pattern` is
//!    held against the `known_files` in `scan`, and `succession` decides whether a file that has no
//!    cursor continues an earlier one. With event time, `in_step` has the files of a backlog take turns.
//! 2. `open_file` cuts what is new in one of them into splits, as a `plain` or a `compressed` file, and
//!    moves its `cursor`. The cursors are the source's position in a checkpoint.
//! 3. A `reader` on any worker loads each split, checks that its file is unchanged, and parses it. After
//!    a crash, `replay` finds the split's bytes wherever they now are.
//!
//! ```
//! use microbeat_dstream::{DStreamGraph, Engine, Settings, Time};
//! use microbeat_files::{Files, text_sink};
//! use microbeat_formats::Format;
//!
//! let input = tempfile::tempdir()?;
//! let output = tempfile::tempdir()?;
//! std::fs::write(input.path().join("log"), "hello\n")?;
//!
//! let graph = DStreamGraph::new(std::time::Duration::from_secs(1));
//! let lines = graph.input(Files::new(input.path(), Format::text()));
//! lines.output(text_sink(output.path().join("copy").as_os_str()));
//! Engine::start(&graph.freeze()?, Settings::new(1), Time::EPOCH)?.run_batch(Time::from_millis(1000))?;
//!
//! assert_eq!(std::fs::read_to_string(output.path().join("copy-1000/part-00000"))?, "hello\n");
//! # Ok::<(), microbeat_dstream::BoxError>(())
//! ```

mod compressed;
mod compression;
mod cursor;
mod file_id;
mod fingerprint;
mod hole;
mod in_step;
mod io;
mod known_files;
mod listing;
mod olddir;
mod open_file;
mod own;
mod pattern;
mod plain;
mod pursuit;
mod ranges;
mod reader;
mod replay;
mod rotation;
mod scan;
mod sink;
mod source;
mod split;
mod stat;
mod stranger;
mod succession;
mod tracked;
mod tracker;
mod undecided;

pub use sink::{FileSink, json_sink, text_sink};
pub use source::Files;
