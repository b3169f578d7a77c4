//! The splits of the open batch, as the checkpoint stores them: by source name, and within that by
//! sequence number and partition.

use std::time::{Duration, Instant};

use crate::data::codec::{self, CodecError};
use crate::exchange::Packed;
use crate::graph::Plan;
use crate::state::{Entry, NamedChanges};
use crate::worker::{Partition, Task};

/// Input from receivers is due to be written ahead once it is this old, or this large.
const LOG_DELAY: Duration = Duration::from_millis(200);
const LOG_SIZE: usize = 16 << 20;

/// Splits that have been journalled and not yet handed on.
#[derive(Default)]
pub(super) struct Journal {
    splits: NamedChanges,
    bytes: usize,
    oldest: Option<Instant>,
}

impl Journal {
    pub(super) fn record(
        &mut self,
        plan: &Plan,
        partition: Partition,
        sequence: u64,
        split: &[u8],
    ) -> Result<(), CodecError> {
        let name = plan.stage_of(partition.source).name();
        let key = codec::to_vec(&(sequence, partition.id))?;
        self.splits.entry(name.to_owned()).or_default().put_encoded(&key, split);
        self.bytes += split.len();
        self.oldest.get_or_insert_with(Instant::now);
        Ok(())
    }

    /// How long its content may still wait to be written ahead.
    pub(super) fn due_in(&self) -> Duration {
        match self.oldest {
            None => Duration::MAX,
            Some(_) if self.bytes >= LOG_SIZE => Duration::ZERO,
            Some(oldest) => LOG_DELAY.saturating_sub(oldest.elapsed()),
        }
    }

    pub(super) fn take(&mut self) -> NamedChanges {
        std::mem::take(self).splits
    }
}

/// The tasks for the journalled `splits` of the plan's sources, in their order.
pub(super) fn tasks(plan: &Plan, splits: &NamedChanges) -> Result<Vec<Task>, CodecError> {
    let mut tasks = Vec::new();
    for (source, _) in plan.sources() {
        let Some(splits) = splits.get(plan.stage_of(source).name()) else { continue };
        for entry in splits.entries() {
            let Entry { key, value } = entry?;
            let (sequence, id) = codec::decode(key)?;
            let split = Packed::Encoded(value.to_vec());
            tasks.push(Task { partition: Partition { source, id }, sequence, split });
        }
    }
    tasks.sort_by_key(|task| task.sequence);
    Ok(tasks)
}
