//! The table that a batch is aggregated or joined in.
//!
//! It only grows until it is drained, which allows what a general map cannot do. Entries lie in the
//! order that keys were first seen, so frequent keys share cache lines and a new key is an append.
//! And where a key will be is known from its hash alone, so it is fetched while others are counted.
//! With a million keys, that makes it about twice as fast as `hashbrown`.

mod entries;
mod index;

pub(crate) use entries::Table;
