//! The one timely dataflow: an exchange of type-erased parcels between all workers.
//!
//! All workers close a batch by the same steps, so a batch is a short run of timestamps, one for
//! each shuffle. Timely's frontier says when everything sent before a shuffle has arrived.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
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
use crate::codec::{self, CodecError};
use crate::plan::NodeId;
use crate::{BoxError, RunError};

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

/// Passes each parcel on at once. Timely's own distributor would wait for more.
struct ByAddress;

impl Distributor<Vec<Parcel>> for ByAddress {
    fn partition<T: Clone, P>(&mut self, parcels: &mut Vec<Parcel>, stamp: &Stamp<T>, to: &mut [P])
    where
        P: Push<Message<T, Vec<Parcel>>>,
    {
        for parcel in parcels.drain(..) {
            let pusher = &mut to[parcel.to];
            Message::push_at(&mut vec![parcel], stamp.clone(), pusher);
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
        } else {
            self.input.borrow_mut().send_batch(&mut vec![parcel]);
        }
    }

    /// The oldest parcel that has arrived on `channel`, and its sender.
    pub(super) fn take(&self, channel: Channel) -> Option<(usize, Packed)> {
        let parcel = self.arrivals.inboxes.borrow_mut().get_mut(&channel)?.pop_front()?;
        Some((parcel.from, parcel.body))
    }

    pub(super) fn has(&self, channel: Channel) -> bool {
        self.arrivals.inboxes.borrow().get(&channel).is_some_and(|inbox| !inbox.is_empty())
    }

    /// Waits until every worker has come here, and returns all that was sent to this one for
    /// `node`, in the order of the senders.
    pub(crate) fn finish_shuffle<T: DeserializeOwned + 'static>(
        &self,
        node: NodeId,
    ) -> Result<Vec<T>, BoxError> {
        if self.workers > 1 {
            let round = self.input.borrow().time() + 1;
            self.input.borrow_mut().advance_to(round);
            self.wait(|| self.arrivals.frontier.get() >= round)?;
        }
        let mut parcels: Vec<_> =
            std::iter::from_fn(|| self.take(Channel::Shuffle(node))).collect();
        parcels.sort_by_key(|(from, _)| *from);
        parcels.into_iter().map(|(_, body)| Ok(body.unpack()?)).collect()
    }

    /// Steps timely until `done`. An alarm or an abort ends the wait with an error.
    pub(super) fn wait(&self, mut done: impl FnMut() -> bool) -> Result<(), RunError> {
        let began = Instant::now();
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
