//! Moves records to other workers, keeping the order of the input.

use std::rc::Rc;

use smallvec::SmallVec;

use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::exchange::{KeyOrder, Router};
use crate::graph::NodeSpec;
use crate::stream::DStream;
use crate::worker::{Assembly, Budget, Channel, Closing, Operator, Port, Run, Runs};

/// Records are sent ahead in parcels of this many, so that encoding them need not wait for the cutoff.
const PARCEL: usize = 32 * 1024;

/// The records on their way to each worker.
struct Outboxes<T> {
    router: Router,
    by_worker: Vec<Runs<T>>,
    /// The buffers of the last batch, since fresh memory costs more than the shuffle itself.
    spare: Vec<Vec<T>>,
    unsent: usize,
    channel: Channel<Runs<T>>,
    budget: Rc<Budget>,
}

impl<T: Storable> Outboxes<T> {
    fn new(assembly: &Assembly<'_>) -> Self {
        let router = assembly.services.router();
        Self {
            router,
            by_worker: vec![Runs::default(); router.workers],
            spare: Vec::new(),
            unsent: 0,
            channel: assembly.channel(),
            budget: assembly.services.budget.clone(),
        }
    }

    /// Lets `route` move all of `chunk` into the outboxes, and sends them if they are full enough.
    fn fill(&mut self, chunk: &mut Vec<T>, route: impl FnOnce(&mut Self, &mut Vec<T>)) -> Flow {
        self.budget.hold(chunk);
        self.unsent += chunk.len();
        route(self, chunk);
        if self.unsent >= PARCEL * self.router.workers { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Flow {
        self.unsent = 0;
        for (worker, outbox) in self.by_worker.iter_mut().enumerate() {
            let runs = std::mem::take(outbox);
            if !runs.is_empty() {
                self.channel.send(worker, runs)?;
            }
        }
        Ok(())
    }

    /// Sends the rest, and shows what all workers have sent to this one, in the order of the input.
    fn exchange(&mut self, mut take: impl FnMut(&Origin, &mut Vec<T>) -> Flow) -> Flow {
        self.send()?;
        let runs = Runs::merge(self.channel.receive()?);
        self.spare.clear();
        for Run(origin, mut records) in runs {
            let was_well_used = records.len() >= records.capacity() / 4;
            take(&origin, &mut records)?;
            if was_well_used {
                self.spare.push(records);
            }
        }
        Ok(())
    }
}

struct ByKey<K, V>(Outboxes<(K, V)>);

impl<K: Key, V: Storable> Operator<(K, V)> for ByKey<K, V> {
    type Out = (K, V);

    fn push(&mut self, origin: &Origin, chunk: &mut Vec<(K, V)>, _: &mut Port<(K, V)>) -> Flow {
        self.0.fill(chunk, |Outboxes { router, by_worker, spare, .. }, chunk| {
            let router = *router;
            let mut buffers: SmallVec<[_; 16]> =
                by_worker.iter_mut().map(|outbox| outbox.buffer(origin, spare)).collect();
            match buffers.as_mut_slice() {
                [only] => only.append(chunk),
                buffers => {
                    for pair in chunk.drain(..) {
                        buffers[router.owner(&pair.0)].push(pair);
                    }
                }
            }
        })
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<(K, V)>) -> Flow {
        if out.key_order() == KeyOrder::Any {
            return self.0.exchange(|origin, pairs| out.forward(origin, pairs));
        }
        // How the keys of one run are divided depends on the number of workers, so the order of
        // the input cannot be kept across keys. The order of the keys can.
        let mut all_pairs = Vec::new();
        self.0.exchange(|_, pairs| {
            all_pairs.append(pairs);
            Ok(())
        })?;
        out.give_by_key(all_pairs, |(key, _)| key)
    }
}

/// Cuts each chunk into equal pieces for the first `partitions` workers.
struct Evenly<T> {
    outboxes: Outboxes<T>,
    partitions: usize,
    pieces: usize,
}

impl<T: Storable> Operator<T> for Evenly<T> {
    type Out = T;

    fn push(&mut self, origin: &Origin, chunk: &mut Vec<T>, _: &mut Port<T>) -> Flow {
        self.outboxes.fill(chunk, |Outboxes { router, by_worker, spare, .. }, chunk| {
            let size = chunk.len().div_ceil(self.partitions);
            let mut records = chunk.drain(..);
            while records.len() > 0 {
                self.pieces += 1;
                let outbox = &mut by_worker[(router.worker + self.pieces) % self.partitions];
                let piece = origin.piece(self.pieces as u64);
                outbox.buffer(&piece, spare).extend(records.by_ref().take(size));
            }
        })
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<T>) -> Flow {
        self.outboxes.exchange(|origin, records| out.forward(origin, records))
    }
}

impl<T: Storable> DStream<T> {
    /// Spreads each batch evenly over `partitions` workers, or over all if there are fewer. The
    /// order of the records is kept. What follows runs after the cutoff.
    #[track_caller]
    pub fn repartition(&self, partitions: usize) -> Self {
        self.stage("repartition", |records| {
            if partitions == 0 {
                records.refuse("there must be at least one partition");
            }
            records.operator(NodeSpec::shuffling(), move |assembly| Evenly {
                outboxes: Outboxes::new(assembly),
                partitions: partitions.min(assembly.services.router().workers),
                pieces: 0,
            })
        })
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// The same pairs, each on the worker that owns its key, after the cutoff and with each key's in
    /// input order.
    pub(crate) fn by_key(&self) -> Self {
        if self.is_partitioned() {
            return self.clone();
        }
        let spec = NodeSpec { routes_by_key: true, ..NodeSpec::shuffling() };
        self.operator(spec, |assembly| ByKey(Outboxes::new(assembly))).partitioned(true)
    }
}
