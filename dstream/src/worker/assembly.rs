//! Builds the nodes on one worker, and wires them together.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use microbeat_clock::Time;

use super::channel::Channel;
use super::operator::{Closing, Operator};
use super::port::{Consumer, Port};
use super::reader::{ReadSplit, SplitReader, erase_reader};
use super::rejects::Rejects;
use super::services::Services;
use super::signal::Signal;
use super::sink_context::SinkContext;
use super::writer::{Delivery, OutputStage, SinkWriter, Writing};
use crate::batch::Origin;
use crate::data::{Data, Storable};
use crate::error::{BoxError, Flow};
use crate::exchange::KeyOrder;
use crate::graph::{Edge, NodeId, Order, Tap};
use crate::state::NodeState;

/// Closes an operator, whatever its types.
type Close = Box<dyn FnMut(&Closing<'_>) -> Flow>;

/// One worker's instances of the live nodes.
#[derive(Default)]
pub(super) struct Instances {
    /// Children first.
    pub(super) operators: Vec<(NodeId, Close)>,
    pub(super) readers: HashMap<NodeId, ReadSplit>,
    pub(super) outputs: HashMap<NodeId, Rc<RefCell<dyn OutputStage>>>,
    /// Each is a `Consumer<T>` that waits for its parent to be built.
    consumers: HashMap<Edge, Vec<Box<dyn Any>>>,
    /// Each is a `RefCell<T>`, by the node that sets it.
    signals: HashMap<NodeId, Rc<dyn Any>>,
}

/// Adds one node to a worker, and gives it what it needs. Its children have been built already.
pub(crate) struct Assembly<'a> {
    pub(crate) node: NodeId,
    pub(crate) services: &'a Services,
    /// Opens the node's tables in the store.
    pub(crate) state: NodeState<'a>,
    /// The time of the node's first batch in this run.
    pub(crate) first_batch: Time,
    pub(super) instances: &'a mut Instances,
}

impl Assembly<'_> {
    /// One of the node's outputs. An operator is handed its main one, and opens only the others.
    pub(crate) fn port<T: Data>(&mut self, tap: Tap) -> Port<T> {
        let edge = Edge { node: self.node, tap };
        let waiting = self.instances.consumers.remove(&edge).unwrap_or_default();
        let typed = |consumer: Box<dyn Any>| *consumer.downcast().expect("streams are typed");
        let key_order = match self.services.plan.order(edge) {
            Order::Any | Order::PerKey => KeyOrder::Any,
            Order::Total => KeyOrder::Stable,
        };
        Port::new(self.services, edge, waiting.into_iter().rev().map(typed).collect(), key_order)
    }

    pub(crate) fn channel<T: Storable>(&self) -> Channel<T> {
        Channel::new(self.services, self.node)
    }

    /// The signal of `node`, which is this one or an ancestor.
    pub(crate) fn signal<T: Default + 'static>(&mut self, node: NodeId) -> Signal<T> {
        let signal =
            self.instances.signals.entry(node).or_insert_with(|| Rc::<RefCell<T>>::default());
        Signal(signal.clone().downcast().expect("a node has one type of signal"))
    }

    pub(crate) fn rejects(&mut self) -> Rejects {
        Rejects::new(self.services, self.node, self.port(Tap::BadRecords))
    }

    /// Subscribes to this node's parent number `parent`.
    pub(crate) fn consume<T: Data>(
        &mut self,
        parent: usize,
        take: impl FnMut(&Origin, &mut Vec<T>) -> Flow + 'static,
    ) {
        let edge = self.services.plan.node(self.node).parents[parent];
        let consumer = Consumer::<T> { node: self.node, take: Box::new(take) };
        self.instances.consumers.entry(edge).or_default().push(Box::new(consumer));
    }

    pub(crate) fn add_operator<T: Data, O: Operator<T>>(&mut self, operator: O) {
        let pushed = Rc::new(RefCell::new((operator, self.port(Tap::Main))));
        let closed = pushed.clone();
        self.consume(0, move |origin, chunk| {
            let (operator, out) = &mut *pushed.borrow_mut();
            operator.push(origin, chunk, out)
        });
        let close = move |closing: &Closing<'_>| {
            let (operator, out) = &mut *closed.borrow_mut();
            operator.close(closing, out)
        };
        self.instances.operators.push((self.node, Box::new(close)));
    }

    pub(crate) fn add_reader<S, T: Data>(&mut self, reader: impl SplitReader<S, T>)
    where
        S: serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
    {
        let read = erase_reader(reader, self.services, self.port(Tap::Main), self.rejects());
        self.instances.readers.insert(self.node, read);
    }

    pub(crate) fn add_writer<T: Data, Part>(
        &mut self,
        delivery: Delivery,
        footprint: fn(&T) -> Option<usize>,
        make_writer: impl FnMut(SinkContext) -> Result<Box<dyn SinkWriter<T, Part>>, BoxError> + 'static,
    ) where
        Part: serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
    {
        let writing =
            Writing::new(self.services, self.node, delivery, footprint, Box::new(make_writer));
        let writing = Rc::new(RefCell::new(writing));
        self.instances.outputs.insert(self.node, writing.clone());
        self.consume(0, move |origin, chunk| writing.borrow_mut().push(origin, chunk));
    }
}
