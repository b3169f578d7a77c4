//! Applies a node's bad-record policy.

use std::any::Any;
use std::fmt::Debug;

use super::port::Port;
use super::protocol::Reply;
use super::services::Services;
use crate::bad_record::{BadRecord, OnBadRecord};
use crate::batch::Origin;
use crate::data::text::Text;
use crate::error::Flow;
use crate::graph::NodeId;
use crate::notice::{Notice, NoticeKind, Throttle};

pub(crate) struct Rejects {
    services: Services,
    node: NodeId,
    policy: OnBadRecord,
    dead_letters: Option<Port<BadRecord>>,
    /// The sources whose bad records have stopped the job. How it stops depends on each of them.
    halted_for: Vec<NodeId>,
    warnings: Throttle,
    total: u64,
    /// The origin that records came from last.
    origin: Origin,
    records_of_origin: usize,
}

impl Rejects {
    pub(super) fn new(services: &Services, node: NodeId, dead_letters: Port<BadRecord>) -> Self {
        let dead_letters = dead_letters.is_connected().then_some(dead_letters);
        Self { dead_letters, ..Self::without_dead_letters(services, node) }
    }

    pub(super) fn without_dead_letters(services: &Services, node: NodeId) -> Self {
        let own_policy =
            services.plan.node(node).spec.bad_records.and_then(|options| options.policy);
        Self {
            services: services.clone(),
            node,
            policy: own_policy.unwrap_or(services.settings.on_bad_record),
            dead_letters: None,
            halted_for: Vec::new(),
            warnings: Throttle::default(),
            total: 0,
            origin: Origin::default(),
            records_of_origin: 0,
        }
    }

    pub(super) fn policy(&self) -> OnBadRecord {
        self.policy
    }

    pub(crate) fn reject(
        &mut self,
        origin: &Origin,
        position: String,
        cause: String,
        raw: Vec<u8>,
    ) -> Flow {
        self.services.meter.report(self.node).bad_records += 1;
        self.total += 1;
        let operator = self.services.plan.stage_of(self.node).label();
        let record = BadRecord { operator, position, cause, raw, is_late: false };
        if let Some(dead_letters) = &mut self.dead_letters {
            return dead_letters.give_all(origin, [record]);
        }
        let via =
            self.services.position.partition().map_or(self.node, |partition| partition.source);
        if self.policy == OnBadRecord::Stop && !self.halted_for.contains(&via) {
            self.halted_for.push(via);
            return self.services.tell_leader(Reply::Halt { via, record: Box::new(record) });
        }
        // A job that stops at input which it can read again skips none of that.
        let is_skipped = self.policy != OnBadRecord::Stop || !self.services.plan.is_rereadable(via);
        if !is_skipped || !self.warnings.allows() {
            return Ok(());
        }
        // The cause may quote the record, so only the log has it.
        let so_far = format!("{} so far on this worker", self.total);
        log::warn!("{record}; skipped ({so_far})");
        self.services.tell_leader(Reply::Notice(Notice {
            message: format!("skipped a bad record at {} ({so_far})", record.position),
            operator: record.operator,
            kind: NoticeKind::BadRecordsSkipped,
        }))
    }

    /// Counts a chunk, and returns the number of its first record within its origin, from 1.
    pub(crate) fn number(&mut self, origin: &Origin, records: usize) -> usize {
        if self.origin != *origin {
            self.origin = origin.clone();
            self.records_of_origin = 0;
        }
        let first = self.records_of_origin + 1;
        self.records_of_origin += records;
        first
    }

    /// Rejects a record that an operator was given, by its [number](Self::number).
    pub(crate) fn reject_record<T: Debug + 'static>(
        &mut self,
        origin: &Origin,
        number: usize,
        record: &T,
        cause: String,
    ) -> Flow {
        let Services { plan, position, .. } = &self.services;
        let place = match (position.partition(), position.place.borrow().as_str()) {
            (Some(partition), "") => {
                format!("a record from {}", plan.stage_of(partition.source).label())
            }
            (Some(_), place) => format!("record {number} of {place}"),
            (None, _) => format!("a record of the batch at {}", position.batch_time().rfc3339()),
        };
        self.reject(origin, place, cause, raw_bytes(record))
    }
}

/// Text and bytes as they are, and anything else as `Debug` writes it.
fn raw_bytes<T: Debug + 'static>(record: &T) -> Vec<u8> {
    let any: &dyn Any = record;
    if let Some(text) = any.downcast_ref::<Text>() {
        text.as_bytes().to_vec()
    } else if let Some(string) = any.downcast_ref::<String>() {
        string.as_bytes().to_vec()
    } else if let Some(bytes) = any.downcast_ref::<Vec<u8>>() {
        bytes.clone()
    } else {
        format!("{record:?}").into_bytes()
    }
}
