//! What a program may still set on a stateful operator after it was added.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::data::Key;
use crate::worker::Assembly;

pub(super) struct StateOptions<K, S> {
    pub(super) initial: Vec<(K, S)>,
    pub(super) timeout: Option<Duration>,
}

pub(super) type SharedOptions<K, S> = Arc<Mutex<StateOptions<K, S>>>;

impl<K: Key, S: Clone> StateOptions<K, S> {
    pub(super) fn shared() -> SharedOptions<K, S> {
        Arc::new(Mutex::new(Self { initial: Vec::new(), timeout: None }))
    }

    /// This worker's share of the initial state. It has none if the operator has run before.
    pub(super) fn initial_share(&self, assembly: &Assembly<'_>) -> Vec<(K, S)> {
        if !assembly.state.is_new() {
            return Vec::new();
        }
        let router = assembly.services.router();
        self.initial.iter().filter(|(key, _)| router.owns(key)).cloned().collect()
    }
}
