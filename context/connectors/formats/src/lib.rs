//! How bytes become records, and records become lines of text.
//!
//! A program chooses a [`Format`]. A connector turns that into a [`Parser`] and uses it in two steps:
//!
//! 1. Its source cuts the input into blocks of whole records, by the parser's [`Framing`]. For bytes
//!    that arrive in order, a [`Cutter`] does that from a [`Buffer`].
//! 2. Its readers give each block to [`Parser::parse`], on any worker.
//!
//! ```
//! use microbeat_formats::{Buffer, Cutter, Format, Parser};
//!
//! let parser = Parser::from(Format::text());
//! let mut cutter = Cutter::new(parser.framing());
//! let mut buffer = Buffer::default();
//! buffer.fill(&mut &b"one\ntwo\nthr"[..])?;
//!
//! let block = cutter.cut(&mut buffer, None, false).unwrap();
//! assert_eq!(block.bytes, b"one\ntwo\n");
//! assert_eq!(buffer.unused(), b"thr");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! This crate builds on `microbeat-dstream`, and does not know where bytes come from.

mod block;
mod buffer;
mod cutter;
mod finite;
mod format;
mod framing;
mod json;
mod line_feeds;
mod lines;
mod parser;
mod text_line;

pub use block::{Block, BlockInfo};
pub use buffer::{Buffer, SPLIT_BYTES};
pub use cutter::Cutter;
pub use encoding_rs;
pub use format::Format;
pub use framing::{EXCERPT_BYTES, Framing};
pub use json::write_json;
pub use parser::{Locate, Parser};
pub use text_line::{Field, Line, TextLine, write_text_line};
