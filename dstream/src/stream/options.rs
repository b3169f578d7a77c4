//! Options that a program sets on the stage that made a stream.

use super::dstream::DStream;
use crate::bad_record::{BadRecord, OnBadRecord};
use crate::graph::{BadRecordOptions, NodeId, NodeSpec, Recovery, Role, Stage, Tap};
use crate::leader::StorageLevel;

impl<T> DStream<T> {
    /// Names the source or operator that made this stream, in errors, metrics and checkpoints.
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        self.graph.edit("named", |builder| builder.stage_of_mut(self.edge.node).name = name);
        self
    }

    /// Caps the source that made this stream: a batch takes at most one interval's worth.
    #[track_caller]
    pub fn max_rate(self, records_per_second: u64) -> Self {
        self.set_option("max_rate", "a source, with a positive rate", |spec| {
            match &mut spec.source {
                Some(source) if records_per_second > 0 => {
                    source.max_rate = Some(records_per_second);
                    true
                }
                _ => false,
            }
        });
        self
    }

    /// Chooses whether the receiver that made this stream writes ahead to the checkpoint.
    #[track_caller]
    pub fn storage_level(self, level: StorageLevel) -> Self {
        let wanted = "a source that cannot be read again";
        self.set_option("storage_level", wanted, |spec| match &mut spec.source {
            Some(source) if source.recovery != Recovery::Reread => {
                source.recovery = match level {
                    StorageLevel::MemoryAndDisk => Recovery::Log,
                    StorageLevel::MemoryOnly => Recovery::Lose,
                };
                true
            }
            _ => false,
        });
        self
    }

    /// Chooses what the source or `try_map` that made this stream does with a bad record.
    #[track_caller]
    pub fn on_bad_record(self, policy: OnBadRecord) -> Self {
        self.set_bad_record_option("on_bad_record", |options| options.policy = Some(policy));
        self
    }

    /// The dead letters of the source or `try_map` that made this stream, which then goes on past
    /// them. They must reach an output.
    #[track_caller]
    pub fn bad_records(&self) -> DStream<BadRecord> {
        self.set_bad_record_option("bad_records", |options| options.are_wanted = true);
        self.tap(Tap::BadRecords)
    }

    /// Changes an option of an earlier node, for the user's call of `method`.
    #[track_caller]
    pub(crate) fn edit_node(
        &self,
        method: &'static str,
        node: NodeId,
        change: impl FnOnce(&mut NodeSpec),
    ) {
        self.graph.edit(method, |builder| change(&mut builder.node_mut(node).spec));
    }

    /// Reports it if `method`, which sets an option that lives outside the graph, comes too late.
    #[track_caller]
    pub(crate) fn check_not_started(&self, method: &'static str) {
        self.graph.edit(method, |_| ());
    }

    #[track_caller]
    fn set_bad_record_option(&self, method: &'static str, set: impl FnOnce(&mut BadRecordOptions)) {
        let wanted = "a source, `try_map` or `event_time`";
        self.set_option(method, wanted, |spec| spec.bad_records.as_mut().map(set).is_some());
    }

    /// Changes the node that made this stream. If `set` says that it is not the `wanted` kind, the
    /// graph is refused.
    #[track_caller]
    fn set_option(
        &self,
        method: &'static str,
        wanted: &str,
        set: impl FnOnce(&mut NodeSpec) -> bool,
    ) {
        let call = Stage::new(method, Role::Operator);
        self.graph.edit(method, |builder| {
            if !set(&mut builder.node_mut(self.edge.node).spec) {
                builder.refuse(call.invalid(format!("it must be called directly on {wanted}")));
            }
        });
    }
}
