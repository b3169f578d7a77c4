//! The one timely dataflow: an exchange of type-erased parcels between all workers.
//!
//! All workers close a batch by the same steps, so a batch is a short run of timestamps, one for
//! each shuffle. Timely's frontier says when everything sent before a shuffle has arrived.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use timely::communication::Push;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{Message, Stamp};
use timely::dataflow::operators::Operator;

use super::links::Endpoint;
use super::packed::Packed;
use crate::control::Control;
use crate::data::codec::{self, CodecError, ReadBack};
use crate::error::RunError;

/// Waking a parked thread costs more than most steps of a small batch, so a worker that expects
/// an answer yields for this long before it parks.
const PATIENCE: Duration = Duration::from_micros(150);

/// The queue in which a parcel waits at its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Inbox {
    Command,
    Reply,
    /// Ends whatever the receiver is waiting for.
    Alarm,
    /// Has the records for the node of this index.
    Shuffle(usize),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub(crate) from: usize,
    to: usize,
    inbox: Inbox,
    pub(crate) body: Packed,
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
    inboxes: RefCell<foldhash::HashMap<Inbox, VecDeque<Parcel>>>,
    /// Every round before this one has arrived in full.
    frontier: Cell<u64>,
}

impl Arrivals {
    fn deliver(&self, parcel: Parcel) {
        self.inboxes.borrow_mut().entry(parcel.inbox).or_default().push_back(parcel);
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
    /// Blocks until the other workers of this process have come this far.
    pub(crate) fn new(endpoint: Endpoint, per_process: usize, control: Control) -> Self {
        let config = timely::WorkerConfig::default().idle_spin(Duration::ZERO);
        // A timely worker that is given no time of origin never parks.
        let mut timely =
            timely::worker::Worker::new(config, endpoint.into_allocator(), Some(Instant::now()));
        let mut input = InputHandle::new();
        let arrivals = Rc::new(Arrivals::default());
        let inbound = arrivals.clone();
        timely.dataflow::<u64, _, _>(|scope| {
            input.to_stream(scope).sink(
                DistributorPact(|_| ByAddress),
                "Mesh",
                move |(parcels, frontier)| {
                    parcels.for_each(|_, parcels: &mut Vec<Parcel>| {
                        for parcel in parcels.drain(..) {
                            inbound.deliver(parcel);
                        }
                    });
                    inbound.frontier.set(frontier.frontier().first().copied().unwrap_or(u64::MAX));
                },
            );
        });
        control.add_worker();
        let index = timely.index();
        let workers = timely.peers();
        let first = index - index % per_process;
        // With more workers than cores, one that yields only takes time from one that works. Those
        // of other processes count, because they may share this machine.
        let has_own_core =
            std::thread::available_parallelism().is_ok_and(|cores| workers <= cores.get());
        let patience = if has_own_core { PATIENCE } else { Duration::ZERO };
        Self {
            index,
            workers,
            local: first..first + per_process,
            input: RefCell::new(input),
            timely: RefCell::new(timely),
            arrivals,
            gathered: RefCell::default(),
            control,
            patience,
        }
    }

    /// The process that `worker` runs in.
    pub(crate) fn process_of(&self, worker: usize) -> usize {
        worker / self.local.len()
    }

    fn pack<T>(&self, to: usize, value: T) -> Result<Packed, CodecError>
    where
        T: Serialize + Send + 'static,
    {
        if self.local.contains(&to) {
            Ok(Packed::Moved(Box::new(value)))
        } else {
            codec::to_vec(&value).map(Packed::Encoded)
        }
    }

    /// Like `pack`, for a type of the user's, which may not read back what it writes.
    pub(crate) fn pack_checked<T>(
        &self,
        to: usize,
        value: T,
        read_back: &mut ReadBack,
    ) -> Result<Packed, CodecError>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let packed = self.pack(to, value)?;
        if let Packed::Encoded(bytes) = &packed {
            read_back.check::<T>(bytes)?;
        }
        Ok(packed)
    }

    /// Parcels from one worker to another arrive in order.
    pub(crate) fn send<T>(&self, to: usize, inbox: Inbox, value: T) -> Result<(), CodecError>
    where
        T: Serialize + Send + 'static,
    {
        self.post(to, inbox, self.pack(to, value)?);
        Ok(())
    }

    pub(crate) fn post(&self, to: usize, inbox: Inbox, body: Packed) {
        let parcel = Parcel { from: self.index, to, inbox, body };
        if to == self.index {
            self.arrivals.deliver(parcel);
        } else if let Some(gathered) = &mut *self.gathered.borrow_mut()
            && matches!(inbox, Inbox::Command | Inbox::Reply)
            && !self.local.contains(&to)
        {
            gathered.entry(to).or_default().push(parcel);
        } else {
            self.input.borrow_mut().send_batch(&mut vec![parcel]);
        }
    }

    /// Commands and replies that `work` sends to a worker in another process leave as one message,
    /// once it ends or waits. Each message wakes two of the network's threads.
    pub(crate) fn together<R>(&self, work: impl FnOnce() -> R) -> R {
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

    /// The oldest parcel that has arrived in `inbox`.
    pub(crate) fn take(&self, inbox: Inbox) -> Option<Parcel> {
        self.arrivals.inboxes.borrow_mut().get_mut(&inbox)?.pop_front()
    }

    pub(crate) fn has(&self, inbox: Inbox) -> bool {
        self.waiting(inbox) > 0
    }

    pub(crate) fn waiting(&self, inbox: Inbox) -> usize {
        self.arrivals.inboxes.borrow().get(&inbox).map_or(0, VecDeque::len)
    }

    /// Says that this worker has sent all that it has for the shuffle at hand.
    pub(crate) fn end_round(&self) {
        if self.workers > 1 {
            let mut input = self.input.borrow_mut();
            let next = input.time() + 1;
            input.advance_to(next);
        }
    }

    /// Waits for a parcel, and gives `None` once every worker has ended the round and none is left.
    pub(crate) fn next_of_round(&self, inbox: Inbox) -> Result<Option<Parcel>, RunError> {
        if self.workers > 1 {
            let round = *self.input.borrow().time();
            self.wait(|| self.has(inbox) || self.arrivals.frontier.get() >= round)?;
        }
        Ok(self.take(inbox))
    }

    /// Steps timely until `done`. An alarm or an abort ends the wait with an error.
    pub(crate) fn wait(&self, mut done: impl FnMut() -> bool) -> Result<(), RunError> {
        let began = Instant::now();
        self.send_gathered();
        self.step();
        loop {
            if self.has(Inbox::Alarm) {
                return Err(RunError::Aborted);
            }
            self.control.check()?;
            if done() {
                return Ok(());
            }
            if began.elapsed() < self.patience {
                std::thread::yield_now();
                self.step();
            } else {
                self.park(None);
            }
        }
    }

    pub(crate) fn step(&self) {
        self.timely.borrow_mut().step();
    }

    /// Steps timely if it has work, or else parks until it has or the thread is unparked.
    fn park(&self, timeout: Option<Duration>) {
        self.timely.borrow_mut().step_or_park(timeout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exchange::links::{Peers, connect};

    #[test]
    fn an_idle_worker_rests_for_as_long_as_it_is_told() {
        let control = Control::default();
        let mut network = connect(Peers::default(), 1, &control).unwrap();
        let mesh = Mesh::new(network.endpoints.remove(0), 1, control);
        let began = Instant::now();
        let rest = Duration::from_millis(20);
        // The first few calls find work left from building the dataflow.
        let rested = (0..20).any(|_| {
            mesh.park(Some(rest));
            began.elapsed() >= rest
        });
        assert!(rested, "it came back at once, so an idle job would use a whole core");
    }
}
