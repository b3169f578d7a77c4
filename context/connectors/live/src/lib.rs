//! Connectors with no storage behind them: sockets, standard input, channels in and out of the host
//! program, and a steady rate of numbers.
//!
//! Their input cannot be read twice, so splits carry it, and a job with a checkpoint writes them
//! ahead. Only the numbers can be made again. This crate builds on `microbeat-dstream` and
//! `microbeat-formats`, and `microbeat` offers its sources as methods of `StreamingContext`.
//!
//! ```
//! use microbeat_dstream::{DStreamGraph, Engine, Settings, Time};
//! use microbeat_live::{channel_source, to_channel};
//!
//! let graph = DStreamGraph::new(std::time::Duration::from_secs(1));
//! let (sender, source) = channel_source();
//! let mut batches = to_channel(&graph.input(source).map(|number: u32| 2 * number), 1);
//! let mut engine = Engine::start(&graph.freeze()?, Settings::new(1), Time::EPOCH)?;
//!
//! sender.send(21)?;
//! engine.run_batch(Time::from_millis(1000))?;
//! assert_eq!(batches.next().unwrap().1, [42]);
//! # Ok::<(), microbeat_dstream::BoxError>(())
//! ```

mod byte_source;
mod channel;
mod connection;
mod decoder;
mod inbox;
mod rate;
mod record_block;
mod sender;
mod socket;
mod stdin;
mod to_channel;

pub use channel::{channel_source, receiver_source};
pub use rate::rate_source;
pub use sender::{SendError, Sender, TrySendError};
pub use socket::{decoding_socket_source, socket_source};
pub use stdin::stdin_source;
pub use to_channel::{Batches, to_channel};
