//! The one timely dataflow: an exchange of type-erased parcels between all workers.
//!
//! All workers close a batch by the same steps, so a batch is a short run of timestamps, one for
//! each shuffle. Timely's frontier says when everything sent before a shuffle has arrived.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use timely::communication::{Allocator, Push};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{Message, Stamp};
use timely::dataflow::operators::Operator;

use super::Control;
use crate::RunError;
use crate::codec::{self, CodecError};
use crate::plan::NodeId;

/// Waking a parked thread costs more than most steps of a small batch, so a worker that expects
/// an answer yields for this long before it parks.
const PATIENCE: Duration = Duration::from_micros(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Channel {
    Command,
    Reply,
    /// Ends whatever the receiver is waiting for.
    Alarm,
    Shuffle(NodeId),
}

/// A value on its way to a worker: moved if that is in this process, and encoded if not.
#[derive(Serialize, Deserialize)]
pub(crate) enum Packed {
    Encoded(#[serde(with = "serde_bytes")] Vec<u8>),
    #[serde(skip)]
    Moved(Box<dyn Any + Send>),
}

impl Packed {
    pub(crate) fn unpack<T: DeserializeOwned + 'static>(self) -> Result<T, CodecError> {
        match self {
            Self::Encoded(bytes) => codec::decode(&bytes),
            Self::Moved(value) => Ok(*value.downcast().expect("both ends run the same plan")),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Parcel {
    from: usize,
    to: usize,
    channel: Channel,
    body: Packed,
}

impl Clone for Parcel {
    fn clone(&self) -> Self {
        unreachable!("timely clones only for a second consumer, and the mesh has one")
    }
}

/// Passes each list of parcels, all for one worker, on at once. Timely's own would wait for more.
struct ByAddress;

impl Distributor<Vec<Parcel>> for ByAddress {
    fn partition<T: Clone, P>(&mut self, parcels: &mut Vec<Parcel>, stamp: &Stamp<T>, to: &mut [P])
    where
        P: Push<Message<T, Vec<Parcel>>>,
    {
        if let Some(first) = parcels.first() {
            let pusher = &mut to[first.to];
            Message::push_at(parcels, stamp.clone(), pusher);
        }
    }

    fn flush<T: Clone, P: Push<Message<T, Vec<Parcel>>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

#[derive(Default)]
struct Arrivals {
    inboxes: RefCell<foldhash::HashMap<Channel, VecDeque<Parcel>>>,
    /// Every round before this one has arrived in full.
    frontier: Cell<u64>,
}

impl Arrivals {
    fn deliver(&self, parcel: Parcel) {
        self.inboxes.borrow_mut().entry(parcel.channel).or_default().push_back(parcel);
    }
}

pub(crate) struct Mesh {
    pub(crate) index: usize,
    pub(crate) workers: usize,
    /// The workers of this process.
    pub(crate) local: Range<usize>,
    input: RefCell<InputHandle<u64, CapacityContainerBuilder<Vec<Parcel>>>>,
    timely: RefCell<timely::worker::Worker>,
    arrivals: Rc<Arrivals>,
    /// Parcels for other processes, by worker, while they are sent `together`.
    gathered: RefCell<Option<BTreeMap<usize, Vec<Parcel>>>>,
    control: Control,
    patience: Duration,
}

impl Mesh {
    pub(super) fn new(allocator: Allocator, per_process: usize, control: Control) -> Self {
        let config = timely::WorkerConfig::default().idle_spin(Duration::ZERO);
        // A timely worker that is given no time of origin never parks.
        let mut timely = timely::worker::Worker::new(config, allocator, Some(Instant::now()));
        let (mut input, arrivals) = (InputHandle::new(), Rc::new(Arrivals::default()));
        let inbound = arrivals.clone();
        timely.dataflow::<u64, _, _>(|scope| {
            input.to_stream(scope).sink(
                DistributorPact(|_| ByAddress),
                "Mesh",
                move |(parcels, frontier)| {
                    parcels.for_each(|_, parcels: &mut Vec<Parcel>| {
                        parcels.drain(..).for_each(|p| inbound.deliver(p))
                    });
                    inbound.frontier.set(frontier.frontier().first().copied().unwrap_or(u64::MAX));
                },
            );
        });
        control.enlist_this_thread();
        let (index, workers) = (timely.index(), timely.peers());
        let first = index - index % per_process;
        // With more workers than cores, one that yields only takes time from one that works. Those
        // of other processes count, because they may share this machine.
        let has_own_core =
            std::thread::available_parallelism().is_ok_and(|cores| workers <= cores.get());
        let patience = if has_own_core { PATIENCE } else { Duration::ZERO };
        let (input, timely) = (RefCell::new(input), RefCell::new(timely));
        Self {
            index,
            workers,
            local: first..first + per_process,
            input,
            timely,
            arrivals,
            gathered: RefCell::default(),
            control,
            patience,
        }
    }

    pub(crate) fn pack<T>(&self, to: usize, value: T) -> Result<Packed, CodecError>
    where
        T: Serialize + Send + 'static,
    {
        match self.local.contains(&to) {
            true => Ok(Packed::Moved(Box::new(value))),
            false => codec::to_vec(&value).map(Packed::Encoded),
        }
    }

    /// Parcels from one worker to another arrive in order.
    pub(crate) fn send<T>(&self, to: usize, channel: Channel, value: T) -> Result<(), CodecError>
    where
        T: Serialize + Send + 'static,
    {
        self.post(to, channel, self.pack(to, value)?);
        Ok(())
    }

    fn post(&self, to: usize, channel: Channel, body: Packed) {
        let parcel = Parcel { from: self.index, to, channel, body };
        if to == self.index {
            self.arrivals.deliver(parcel);
        } else if let Some(gathered) = &mut *self.gathered.borrow_mut()
            && matches!(channel, Channel::Command | Channel::Reply)
            && !self.local.contains(&to)
        {
            gathered.entry(to).or_default().push(parcel);
        } else {
            self.input.borrow_mut().send_batch(&mut vec![parcel]);
        }
    }

    /// Commands and replies that `work` sends to a worker in another process leave as one message,
    /// once it ends or waits. Each message wakes two of the network's threads.
    pub(super) fn together<R>(&self, work: impl FnOnce() -> R) -> R {
        self.gathered.replace(Some(BTreeMap::new()));
        let result = work();
        self.send_gathered();
        result
    }

    fn send_gathered(&self) {
        for mut parcels in self.gathered.take().into_iter().flat_map(BTreeMap::into_values) {
            self.input.borrow_mut().send_batch(&mut parcels);
        }
    }

    /// The oldest parcel that has arrived on `channel`, and its sender.
    pub(super) fn take(&self, channel: Channel) -> Option<(usize, Packed)> {
        let parcel = self.arrivals.inboxes.borrow_mut().get_mut(&channel)?.pop_front()?;
        Some((parcel.from, parcel.body))
    }

    pub(super) fn has(&self, channel: Channel) -> bool {
        self.waiting(channel) > 0
    }

    pub(super) fn waiting(&self, channel: Channel) -> usize {
        self.arrivals.inboxes.borrow().get(&channel).map_or(0, VecDeque::len)
    }

    /// Says that this worker has sent all that it has for the shuffle at hand.
    pub(super) fn end_round(&self) {
        if self.workers > 1 {
            let mut input = self.input.borrow_mut();
            let next = input.time() + 1;
            input.advance_to(next);
        }
    }

    /// Waits for a parcel, and gives `None` once every worker has ended the round and none is left.
    pub(super) fn next_of_round(
        &self,
        channel: Channel,
    ) -> Result<Option<(usize, Packed)>, RunError> {
        if self.workers > 1 {
            let round = *self.input.borrow().time();
            self.wait(|| self.has(channel) || self.arrivals.frontier.get() >= round)?;
        }
        Ok(self.take(channel))
    }

    /// Steps timely until `done`. An alarm or an abort ends the wait with an error.
    pub(super) fn wait(&self, mut done: impl FnMut() -> bool) -> Result<(), RunError> {
        let began = Instant::now();
        self.send_gathered();
        self.step();
        loop {
            if self.has(Channel::Alarm) {
                return Err(RunError::Aborted);
            }
            self.control.check()?;
            if done() {
                return Ok(());
            } else if began.elapsed() < self.patience {
                std::thread::yield_now();
                self.step();
            } else {
                self.park(None);
            }
        }
    }

    pub(super) fn step(&self) {
        self.timely.borrow_mut().step();
    }

    /// Steps timely if it has work, or else parks until it has or the thread is unparked.
    pub(super) fn park(&self, timeout: Option<Duration>) {
        self.timely.borrow_mut().step_or_park(timeout);
    }
}

#[cfg(test)]
mod tests {
    use timely::communication::allocator::Thread;

    use super::*;

    #[test]
    fn an_idle_worker_rests_for_as_long_as_it_is_told() {
        let mesh = Mesh::new(Allocator::Thread(Thread::default()), 1, Control::default());
        let (began, rest) = (Instant::now(), Duration::from_millis(20));
        // The first few calls find work left from building the dataflow.
        let rested = (0..20).any(|_| {
            mesh.park(Some(rest));
            began.elapsed() >= rest
        });
        assert!(rested, "it came back at once, so an idle job would use a whole core");
    }
}
