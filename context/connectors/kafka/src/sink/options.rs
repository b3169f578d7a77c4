use std::collections::BTreeMap;

use microbeat_dstream::Time;

use crate::client::ClientSettings;

/// What the program has asked of a sink.
#[derive(Clone)]
pub(super) struct SinkOptions {
    pub(super) client: ClientSettings,
    pub(super) id: String,
    /// The first is the sink's own.
    pub(super) topics: Vec<String>,
    /// Whether each of these batches was written, if its marker is gone.
    pub(super) settled: BTreeMap<Time, bool>,
}

impl SinkOptions {
    pub(super) fn topic(&self) -> &str {
        &self.topics[0]
    }

    /// How each of its errors begins.
    pub(super) fn problem(&self) -> String {
        format!("cannot write to the topic {:?} at {}", self.topic(), self.client.brokers)
    }

    pub(super) fn marker_group(&self) -> String {
        format!("{}-last-batch", self.id)
    }

    pub(super) fn owner_group(&self) -> String {
        format!("{}-workers", self.id)
    }

    pub(super) fn worker_id(&self, worker: usize) -> String {
        format!("{}-worker-{worker}", self.id)
    }
}
