//! What records must be.

use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Records travel in chunks of this many, so that a few chunks stay in the first-level cache.
pub(crate) const CHUNK: usize = 1024;

/// What any record must be.
pub trait Data: Clone + Send + 'static {}
impl<T: Clone + Send + 'static> Data for T {}

/// A record that is shuffled, gathered or stored: derive `Serialize` and `Deserialize` for it.
pub trait Storable: Data + Serialize + DeserializeOwned {}
impl<T: Data + Serialize + DeserializeOwned> Storable for T {}

/// What records are grouped by.
pub trait Key: Storable + Hash + Eq {}
impl<T: Storable + Hash + Eq> Key for T {}
