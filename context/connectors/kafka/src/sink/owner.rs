//! When every worker produces, a group of the sink's says which run may write, and on how many workers.
//!
//! A run first names itself there, and then fences off the ids of all earlier workers. A worker
//! connects first, and then looks whether its run is still named. So one of an earlier run either
//! sees that it must stop, or is fenced off.

use std::thread;

use microbeat_dstream::{BoxError, SinkContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::options::SinkOptions;
use super::producer::Transactional;
use super::retry::code_of;
use crate::broker::{Broker, Committed};
use crate::partition::TopicPartition;

pub(super) struct Owner {
    broker: Broker,
    slot: TopicPartition,
    run: String,
}

impl Owner {
    pub(super) fn new(options: &SinkOptions, context: &SinkContext) -> Result<Self, BoxError> {
        Ok(Self {
            broker: Broker::new(&options.client, &options.owner_group())?,
            slot: TopicPartition::new(options.topic(), 0),
            run: format!("{:x}", context.run),
        })
    }

    /// Ends the transactions of all earlier workers, for a run in which so many `workers` produce.
    pub(super) fn take_over(&self, options: &SinkOptions, workers: usize) -> Result<(), BoxError> {
        let earlier = self.read()?.map_or(0, |committed| committed.position.next as usize);
        // This run's own ids are tried too, so that a lack of rights shows at once.
        let ids = earlier.max(workers);
        self.write(ids)?;
        thread::scope(|scope| {
            let fence = |worker| {
                Transactional::connect(&options.client, &options.worker_id(worker)).map(drop)
            };
            let threads = Vec::from_iter((0..ids).map(|worker| scope.spawn(move || fence(worker))));
            threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
        })?;
        Ok(self.write(workers)?)
    }

    /// Like `take_over`, for a run in which no worker produces. If none ever has, that needs no rights here.
    pub(super) fn dismiss_workers(&self, options: &SinkOptions) -> Result<(), BoxError> {
        match self.read() {
            Ok(Some(committed)) if committed.position.next > 0 => self.take_over(options, 0),
            Err(error) if code_of(&error) != Some(RDKafkaErrorCode::GroupAuthorizationFailed) => {
                Err(error.into())
            }
            Ok(_) | Err(_) => Ok(()),
        }
    }

    pub(super) fn check(&self) -> Result<(), BoxError> {
        if self.read()?.is_some_and(|committed| committed.metadata != self.run) {
            return Err("another run of the job has taken over".into());
        }
        Ok(())
    }

    /// Keeps the brokers from forgetting this run.
    pub(super) fn renew(&self, workers: usize) -> Result<(), BoxError> {
        self.check()?;
        Ok(self.write(workers)?)
    }

    fn read(&self) -> KafkaResult<Option<Committed>> {
        Ok(self.broker.committed([&self.slot])?.remove(&self.slot))
    }

    fn write(&self, workers: usize) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&self.slot.topic, self.slot.id);
        element.set_offset(Offset::Offset(workers as i64))?;
        element.set_metadata(&self.run);
        self.broker.commit(&list)
    }
}
