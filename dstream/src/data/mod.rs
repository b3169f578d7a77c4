//! Records as bytes and in memory: the codec, [`Text`](text::Text), hashing, and the batch's table.

pub mod codec;
mod copy;
mod hash;
mod raw;
mod record;
mod table;
pub(crate) mod text;

pub(crate) use copy::append;
pub(crate) use hash::{TableHasher, stable_hash};
pub(crate) use raw::{prefetch, reserve_batch, send_blocks_home};
pub(crate) use record::CHUNK;
pub use record::{Data, Key, Storable};
pub(crate) use table::Table;
