//! A source with partitions, which a test writes to and which outlives the runs that read it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use microbeat_dstream::*;

use super::{Event, at};

#[derive(Clone, Default)]
pub(super) struct Topic(Arc<Mutex<Content>>);

#[derive(Default)]
struct Content {
    partitions: BTreeMap<u64, Partition>,
    records_per_batch: Option<usize>,
    has_ended: bool,
    is_broken: bool,
    is_cut_off: bool,
}

struct Partition {
    events: Vec<Event>,
    state: PartitionState,
}

impl Topic {
    /// Creates the partition if it is new.
    pub(super) fn append(&self, partition: u64, events: impl IntoIterator<Item = Event>) {
        let new = Partition { events: Vec::new(), state: PartitionState::Open };
        self.content().partitions.entry(partition).or_insert(new).events.extend(events);
    }

    /// Appends an event of key 0 at each of `seconds`.
    pub(super) fn write(&self, partition: u64, seconds: impl IntoIterator<Item = i64>) {
        self.write_key(partition, 0, seconds);
    }

    pub(super) fn write_key(
        &self,
        partition: u64,
        key: u8,
        seconds: impl IntoIterator<Item = i64>,
    ) {
        let event = |second| Event { time: at(second), key, value: 1 };
        self.append(partition, seconds.into_iter().map(event));
    }

    pub(super) fn set_state(&self, partition: u64, state: PartitionState) {
        self.content().partitions.get_mut(&partition).unwrap().state = state;
    }

    /// Makes a backlog of all beyond so many records. The lowest partition is read first.
    pub(super) fn limit_batches_to(&self, records: usize) {
        self.content().records_per_batch = Some(records);
    }

    /// Says that no more will come.
    pub(super) fn end(&self) {
        self.content().has_ended = true;
    }

    /// Makes each look at it fail.
    pub(super) fn set_broken(&self, is_broken: bool) {
        self.content().is_broken = is_broken;
    }

    /// Hides all that is unread.
    pub(super) fn set_cut_off(&self, is_cut_off: bool) {
        self.content().is_cut_off = is_cut_off;
    }

    pub(super) fn consumer(&self) -> Consumer {
        Consumer {
            topic: self.clone(),
            offsets: BTreeMap::new(),
            has_looked: false,
            is_draining: false,
            read_in_batch: 0,
            read_in_run: 0,
        }
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap()
    }
}

pub(super) struct Consumer {
    topic: Topic,
    offsets: BTreeMap<u64, usize>,
    /// Like a real source, it knows of no backlog until it has been asked to plan.
    has_looked: bool,
    is_draining: bool,
    read_in_batch: usize,
    read_in_run: u64,
}

impl Source for Consumer {
    type Record = Event;
    type Split = Vec<Event>;

    fn kind(&self) -> &'static str {
        "topic"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Reread
    }

    fn reader(&self) -> impl SplitReader<Vec<Event>, Event> + use<> {
        |split: &mut Vec<Event>, out: &mut Emitter<'_, Event>| out.emit_all(split.clone())
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        if let Some(saved) = saved {
            self.offsets = saved.decode::<u64, usize>()?.into_iter().collect();
        }
        Ok(())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.is_draining = context.is_draining();
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, Vec<Event>>) -> Result<Supply, BoxError> {
        let content = self.topic.content();
        if content.is_broken {
            return Err("the topic is broken".into());
        }
        self.has_looked = !content.is_cut_off;
        if content.is_cut_off {
            return Ok(Supply::Open);
        }
        let room = content.records_per_batch.unwrap_or(usize::MAX) - self.read_in_batch;
        for (&id, partition) in &content.partitions {
            let offset = self.offsets.entry(id).or_default();
            let unread = &partition.events[*offset..];
            if unread.is_empty() {
                continue;
            }
            let length = unread.len().min(room).min(4);
            if length > 0 {
                demand.offer_from(id, None, unread[..length].to_vec());
            }
            *offset += length;
            self.read_in_batch += length;
            self.read_in_run += length as u64;
            return Ok(Supply::Open);
        }
        Ok(if content.has_ended || self.is_draining { Supply::Ended } else { Supply::Open })
    }

    fn seal(&mut self) -> Backlog {
        self.read_in_batch = 0;
        let mut backlog = Backlog::default();
        for (&id, partition) in &self.topic.content().partitions {
            let unread = partition.events.len() - self.offsets.get(&id).unwrap_or(&0);
            if self.has_looked && unread > 0 {
                backlog.amount += unread as u64;
                backlog.partitions.push(id);
            }
        }
        backlog
    }

    fn amount_read(&self) -> Option<u64> {
        Some(self.read_in_run)
    }

    fn is_cut_off(&self) -> bool {
        self.topic.content().is_cut_off
    }

    fn partitions(&self) -> Vec<u64> {
        self.topic.content().partitions.keys().copied().collect()
    }

    fn partition_state(&self, partition: u64) -> PartitionState {
        self.topic.content().partitions[&partition].state
    }

    fn partition_name(&self, partition: u64) -> Option<String> {
        Some(format!("partition {partition}"))
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        for (partition, offset) in &self.offsets {
            changes.put(partition, offset)?;
        }
        Ok(())
    }
}
