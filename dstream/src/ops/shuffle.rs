//! Moves records to other workers, keeping the order of the input.

use crate::plan::{NodeId, Spec};
use crate::runtime::{Context, Flow, Operator, Port, Runs};
use crate::{DStream, Key, Origin, Storable};

/// Records are sent ahead in parcels of this many, so that encoding them need not wait for the seal.
const PARCEL: usize = 32 * 1024;

struct Outboxes<T> {
    /// By worker.
    to: Vec<Runs<T>>,
    /// The buffers of the last batch, since fresh memory costs more than the shuffle itself.
    spare: Vec<Vec<T>>,
}

/// Decides where records go.
trait Route<T>: 'static {
    fn sort(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<T>,
        outboxes: &mut Outboxes<T>,
    );
}

struct ByKey;

impl<K: Key, V> Route<(K, V)> for ByKey {
    fn sort(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<(K, V)>,
        Outboxes { to: outboxes, spare }: &mut Outboxes<(K, V)>,
    ) {
        match &mut outboxes[..] {
            [only] => only.run(origin, spare).append(chunk),
            _ => {
                let mut runs: smallvec::SmallVec<[_; 16]> =
                    outboxes.iter_mut().map(|outbox| outbox.run(origin, spare)).collect();
                let runs = runs.as_mut_slice();
                chunk.drain(..).for_each(|pair| runs[cx.router.owner(&pair.0)].push(pair));
            }
        }
    }
}

/// Cuts each chunk into equal pieces for the first `partitions` workers.
struct Evenly {
    partitions: usize,
    pieces: usize,
}

impl<T> Route<T> for Evenly {
    fn sort(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<T>,
        Outboxes { to: outboxes, spare }: &mut Outboxes<T>,
    ) {
        let partitions = self.partitions.min(outboxes.len());
        let size = chunk.len().div_ceil(partitions);
        let mut records = chunk.drain(..);
        while records.len() > 0 {
            self.pieces += 1;
            let outbox = &mut outboxes[(cx.index() + self.pieces) % partitions];
            outbox
                .run(&origin.piece(self.pieces as u64), spare)
                .extend(records.by_ref().take(size));
        }
    }
}

struct Shuffle<T, R> {
    node: NodeId,
    route: R,
    outboxes: Outboxes<T>,
    unsent: usize,
}

impl<T: Storable, R> Shuffle<T, R> {
    fn send(&mut self, cx: &Context) -> Flow {
        self.unsent = 0;
        let filled = self
            .outboxes
            .to
            .iter_mut()
            .map(std::mem::take)
            .enumerate()
            .filter(|(_, outbox)| outbox.len() > 0);
        { filled }.try_for_each(|(to, outbox)| cx.send(self.node, to, outbox))
    }
}

impl<T: Storable, R: Route<T>> Operator<T> for Shuffle<T, R> {
    type Out = T;

    fn push(&mut self, cx: &Context, origin: &Origin, chunk: &mut Vec<T>, _: &mut Port<T>) -> Flow {
        cx.hold(chunk);
        self.unsent += chunk.len();
        self.route.sort(cx, origin, chunk, &mut self.outboxes);
        if self.unsent >= PARCEL * self.outboxes.to.len() { self.send(cx) } else { Ok(()) }
    }

    fn close(&mut self, cx: &Context, out: &mut Port<T>) -> Flow {
        self.send(cx)?;
        let runs = Runs::merge(cx.receive(self.node)?).0;
        self.outboxes.spare.clear();
        runs.into_iter().try_for_each(|(origin, mut run)| {
            let was_well_used = run.len() >= run.capacity() / 4;
            out.forward(&origin, &mut run)?;
            self.outboxes.spare.extend(was_well_used.then_some(run));
            Ok(())
        })
    }
}

impl<T: Storable> DStream<T> {
    /// Spreads each batch evenly over `partitions` workers, or over all if there are fewer. The
    /// order of the records is kept. What follows runs after the seal.
    #[track_caller]
    pub fn repartition(&self, partitions: usize) -> Self {
        if partitions == 0 {
            self.graph.refuse("repartition", "there must be at least one partition");
        }
        self.shuffle("repartition", move || Evenly { partitions, pieces: 0 })
    }

    #[track_caller]
    fn shuffle<R: Route<T>>(
        &self,
        kind: &'static str,
        route: impl Fn() -> R + Send + 'static,
    ) -> Self {
        self.unary(Spec::new(kind), move |assembly| {
            let outboxes =
                Outboxes { to: vec![Runs::default(); assembly.cx.workers()], spare: Vec::new() };
            Shuffle { node: assembly.node, route: route(), outboxes, unsent: 0 }
        })
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// The same pairs, each on the worker that owns its key, after the seal and in input order.
    #[track_caller]
    pub(crate) fn by_key(&self) -> Self {
        if self.partitioned {
            self.clone()
        } else {
            self.shuffle("shuffle", || ByKey).partitioned(true)
        }
    }
}
