//! What becomes of late records.

use microbeat_clock::Time;

use crate::bad_record::OnBadRecord;
use crate::batch::Origin;
use crate::data::Data;
use crate::error::Flow;
use crate::graph::{EventTimeRole, NodeId, Plan, Tap};
use crate::notice::{Notice, NoticeKind, Throttle};
use crate::worker::{Assembly, LateRecord, Partition, Port, Reply, Services};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    /// The program has asked for them with `late`, or given them up with `drop_late`.
    Expected,
    Skip,
    Stop,
}

pub(super) struct Lateness<T> {
    node: NodeId,
    services: Services,
    policy: Policy,
    out: Port<(Time, T)>,
    /// Where the records that have stopped the job came from. How it stops depends on each source.
    halted_for: Vec<Option<NodeId>>,
    warnings: Throttle,
}

impl<T: Data> Lateness<T> {
    /// For the node that is being built, which is `gate` or the operator behind it.
    pub(super) fn new(assembly: &mut Assembly<'_>, gate: NodeId, stampers: &[NodeId]) -> Self {
        let out = assembly.port(Tap::Side);
        let Services { plan, settings, .. } = assembly.services;
        let drops_late = matches!(
            plan.node(gate).spec.event_time,
            Some(EventTimeRole::Gate { drops_late: true })
        );
        let skips =
            |node| own_policy(plan, node).unwrap_or(settings.on_bad_record) == OnBadRecord::Skip;
        let is_skipped = match own_policy(plan, gate) {
            Some(policy) => policy == OnBadRecord::Skip,
            None => stampers.iter().all(|&stamper| skips(stamper)),
        };
        let policy = if out.is_connected() || drops_late {
            Policy::Expected
        } else if is_skipped {
            Policy::Skip
        } else {
            Policy::Stop
        };
        Self {
            node: assembly.node,
            services: assembly.services.clone(),
            policy,
            out,
            halted_for: Vec::new(),
            warnings: Throttle::default(),
        }
    }

    /// Drains records that are late under `watermark`. The first of them came from `partition`.
    pub(super) fn take(
        &mut self,
        origin: &Origin,
        records: &mut Vec<(Time, T)>,
        watermark: Time,
        partition: Option<Partition>,
    ) -> Flow {
        let Some(&(time, _)) = records.first() else { return Ok(()) };
        self.services.meter.report(self.node).late_records += records.len() as u64;
        let source = partition.map(|partition| partition.source);
        if self.policy == Policy::Stop && !self.halted_for.contains(&source) {
            self.halted_for.push(source);
            let late = LateRecord { node: self.node, partition, time, watermark };
            self.services.tell_leader(Reply::Late(late))?;
        } else if self.warnings.allows() {
            let operator = self.services.plan.stage_of(self.node).label();
            let message = format!(
                "records are late, such as one at {} under a watermark of {}",
                time.rfc3339(),
                watermark.rfc3339()
            );
            let notice = Notice::logged(&operator, NoticeKind::BadRecordsSkipped, message);
            if self.policy != Policy::Expected {
                self.services.tell_leader(Reply::Notice(notice))?;
            }
        }
        self.out.forward(origin, records)
    }
}

fn own_policy(plan: &Plan, node: NodeId) -> Option<OnBadRecord> {
    plan.node(node).spec.bad_records?.policy
}
