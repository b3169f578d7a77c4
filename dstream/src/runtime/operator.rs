//! The interface of operators, and how a worker wires them together.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use microbeat_clock::Time;
use serde::{Serialize, de::DeserializeOwned};

use super::port::Consumer;
use super::reading::ReadStage;
use super::writing::WriteStage;
use super::{Context, Port};
use crate::codec::{self, FieldCheck};
use crate::plan::{Edge, NodeId, Spec, Tap};
use crate::{BoxError, Changes, Data, Origin};

pub(crate) type Flow = Result<(), BoxError>;

/// One worker's instance of a node with one parent.
pub(crate) trait Operator<T>: 'static {
    type Out: Data;

    /// Takes a chunk: while the batch is open, or as a node before this one closes it.
    fn push(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<T>,
        out: &mut Port<Self::Out>,
    ) -> Flow;

    /// The parent has pushed all of its batch. Every worker closes the same nodes in the same order.
    fn close(&mut self, _cx: &Context, _out: &mut Port<Self::Out>) -> Flow {
        Ok(())
    }

    /// Called once, before anything else.
    fn restore(&mut self, _cx: &Context, _from: Restore<'_>) -> Flow {
        Ok(())
    }

    /// Writes what has changed since the last call. Called only with a checkpoint.
    fn save(&mut self, _cx: &Context, _changes: &mut Changes) -> Flow {
        Ok(())
    }

    fn state_size(&self) -> usize {
        0
    }
}

/// The stored state of one node, from all the workers that wrote it.
pub(crate) struct Restore<'a> {
    /// Nothing if the node is new to the checkpoint, or there is none.
    pub(crate) stored: Option<&'a Changes>,
    /// The time of the node's next batch.
    pub(crate) next: Time,
    pub(super) rekeyed: &'a mut Changes,
}

impl Restore<'_> {
    /// Decodes the entries whose keys are `wanted`, refusing any that would lose a field.
    pub(crate) fn load<K, V>(
        &mut self,
        mut wanted: impl FnMut(&K) -> bool,
        mut take: impl FnMut(K, V),
    ) -> Flow
    where
        K: Serialize + DeserializeOwned,
        V: Serialize + DeserializeOwned,
    {
        let (mut keys, mut values) = (FieldCheck::default(), FieldCheck::default());
        for entry in self.stored.iter().flat_map(|stored| stored.entries()) {
            let (stored_key, value) = entry?;
            let key = codec::decode(stored_key)?;
            if wanted(&key) {
                keys.check(&key, stored_key)?;
                // New code spells this key differently, and a later removal would miss the old entry.
                if keys.encoded() != stored_key {
                    self.rekeyed.put_encoded(stored_key, &[]);
                    self.rekeyed.put_encoded(keys.encoded(), value);
                }
                let decoded = codec::decode(value)?;
                values.check(&decoded, value)?;
                take(key, decoded);
            }
        }
        Ok(())
    }
}

/// An operator without its types.
pub(super) trait Stage {
    fn close(&mut self, cx: &Context) -> Flow;
    fn restore(&mut self, cx: &Context, from: Restore<'_>) -> Flow;
    fn save(&mut self, cx: &Context, changes: &mut Changes) -> Flow;
    fn state_size(&self) -> usize;
}

struct Wired<T, O: Operator<T>> {
    operator: O,
    out: Port<O::Out>,
}

impl<T, O: Operator<T>> Stage for Wired<T, O> {
    fn close(&mut self, cx: &Context) -> Flow {
        self.operator.close(cx, &mut self.out)
    }

    fn restore(&mut self, cx: &Context, from: Restore<'_>) -> Flow {
        self.operator.restore(cx, from)
    }

    fn save(&mut self, cx: &Context, changes: &mut Changes) -> Flow {
        self.operator.save(cx, changes)
    }

    fn state_size(&self) -> usize {
        self.operator.state_size()
    }
}

/// One worker's instances of the live nodes.
#[derive(Default)]
pub(super) struct Instances {
    /// Children first.
    pub(super) operators: Vec<(NodeId, Rc<RefCell<dyn Stage>>)>,
    pub(super) readers: HashMap<NodeId, Box<dyn ReadStage>>,
    pub(super) writers: HashMap<NodeId, Rc<RefCell<dyn WriteStage>>>,
    consumers: HashMap<Edge, Vec<Subscriber>>,
}

/// A node, and its `Consumer<T>` that waits for the parent to be built.
type Subscriber = (NodeId, Box<dyn Any>);

/// Adds one node to a worker, on which its children have been built already.
pub(crate) struct Assembly<'a> {
    pub(crate) cx: &'a Rc<Context>,
    pub(crate) node: NodeId,
    pub(super) instances: &'a mut Instances,
}

impl Assembly<'_> {
    pub(crate) fn spec(&self) -> &Spec {
        &self.cx.plan.specs[self.node]
    }

    pub(crate) fn port<T: Data>(&mut self, tap: Tap) -> Port<T> {
        let waiting =
            self.instances.consumers.remove(&Edge { node: self.node, tap }).unwrap_or_default();
        let typed =
            |(node, any): (_, Box<dyn Any>)| (node, *any.downcast().expect("streams are typed"));
        let (owner, consumers) = (
            (tap == Tap::Main).then_some(self.node),
            waiting.into_iter().rev().map(typed).collect(),
        );
        Port { cx: self.cx.clone(), owner, consumers, chunk: Vec::new() }
    }

    /// Subscribes to this node's parent number `parent`.
    pub(crate) fn consume<T: Data>(
        &mut self,
        parent: usize,
        consumer: impl FnMut(&Origin, &mut Vec<T>) -> Flow + 'static,
    ) {
        let (edge, consumer): (_, Consumer<T>) = (self.spec().parents[parent], Box::new(consumer));
        self.instances.consumers.entry(edge).or_default().push((self.node, Box::new(consumer)));
    }

    pub(crate) fn add_operator<T: Data, O: Operator<T>>(&mut self, operator: O) {
        let wired = Rc::new(RefCell::new(Wired::<T, O> { operator, out: self.port(Tap::Main) }));
        self.instances.operators.push((self.node, wired.clone()));
        let cx = self.cx.clone();
        self.consume(0, move |origin, chunk| {
            let Wired { operator, out } = &mut *wired.borrow_mut();
            operator.push(&cx, origin, chunk, out)
        });
    }
}
