//! Applies a node's bad-record policy.

use std::fmt;
use std::rc::Rc;

use super::protocol::Reply;
use super::{Assembly, Context, Flow, Port};
use crate::notice::Throttle;
use crate::plan::{NodeId, Tap};
use crate::{BadRecord, Notice, NoticeKind, OnBadRecord, Origin, Text};

pub(crate) struct Rejects {
    cx: Rc<Context>,
    node: NodeId,
    label: String,
    dead_letters: Port<BadRecord>,
    halts: bool,
    /// The sources whose bad records have stopped the job. How it stops depends on each of them.
    halted_for: Vec<NodeId>,
    warnings: Throttle,
    total: u64,
    /// The origin that records came from last, and how many did.
    numbered: (Origin, usize),
}

impl Rejects {
    pub(crate) fn new(assembly: &mut Assembly<'_>) -> Self {
        let policy = assembly.spec().on_bad_record.unwrap_or(assembly.cx.settings.on_bad_record);
        Self {
            cx: assembly.cx.clone(),
            node: assembly.node,
            label: assembly.spec().label(),
            dead_letters: assembly.port(Tap::BadRecords),
            halts: policy == OnBadRecord::Stop,
            halted_for: Vec::new(),
            warnings: Throttle::default(),
            total: 0,
            numbered: Default::default(),
        }
    }

    pub(crate) fn reject(
        &mut self,
        origin: &Origin,
        position: String,
        cause: String,
        raw: Vec<u8>,
    ) -> Flow {
        self.cx.report(self.node).bad_records += 1;
        self.total += 1;
        let record = BadRecord { operator: self.label.clone(), position, cause, raw };
        let source = self.cx.lane.get().map_or(self.node, |(source, _)| source);
        if self.dead_letters.is_connected() {
            self.dead_letters.give_all(origin, [record])
        } else if self.halts && !self.halted_for.contains(&source) {
            self.halted_for.push(source);
            self.cx.reply(Reply::Halt(source, Box::new(record)))
        } else {
            if self.warnings.allows() {
                // The cause may quote the record, so only the log has it.
                log::warn!("{record}; skipped ({} so far on this worker)", self.total);
                let message = format!(
                    "skipped a bad record at {} ({} so far on this worker)",
                    record.position, self.total
                );
                self.cx.reply(Reply::Notice(Notice {
                    operator: record.operator,
                    kind: NoticeKind::BadRecordsSkipped,
                    message,
                }))?;
            }
            Ok(())
        }
    }

    /// Counts a chunk, and returns the number of its first record within its origin.
    pub(crate) fn number(&mut self, origin: &Origin, records: usize) -> usize {
        if self.numbered.0 != *origin {
            self.numbered = (origin.clone(), 0);
        }
        self.numbered.1 += records;
        self.numbered.1 - records + 1
    }

    /// Rejects a record that an operator was given, by its [number](Self::number).
    pub(crate) fn reject_record<T>(
        &mut self,
        origin: &Origin,
        number: usize,
        record: &T,
        cause: String,
    ) -> Flow
    where
        T: fmt::Debug + 'static,
    {
        let any: &dyn std::any::Any = record;
        let text = any.downcast_ref::<Text>().map(|text| text.as_bytes());
        let bytes = text
            .or(any.downcast_ref::<String>().map(String::as_bytes))
            .or(any.downcast_ref::<Vec<u8>>().map(Vec::as_slice));
        let raw = bytes.map_or_else(|| format!("{record:?}").into_bytes(), <[u8]>::to_vec);
        let position = match (self.cx.lane.get(), self.cx.place.borrow().as_str()) {
            (Some((source, _)), "") => {
                format!("a record from {}", self.cx.plan.specs[source].label())
            }
            (Some(_), place) => format!("record {number} of {place}"),
            (None, _) => format!("a record of the batch at {}", self.cx.time()),
        };
        self.reject(origin, position, cause, raw)
    }
}
