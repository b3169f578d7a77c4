//! One worker's tables.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::changes::{NamedChanges, StateChanges};
use super::keyed::{Keyed, KeyedTable};
use super::keyed_panes::{KeyedPaneTable, KeyedPanes};
use super::pane_log::PaneLog;
use super::panes::{PaneTable, Panes};
use super::reduced_panes::{ReducedPaneTable, ReducedPanes};
use super::replicated::{Replicated, ReplicatedTable};
use super::table::{StateTable, StoredViews};
use super::view::KeyState;
use super::window_totals::WindowTotals;
use crate::data::codec::CodecError;
use crate::data::{Key, Storable, TableHasher};
use crate::exchange::Router;
use crate::graph::NodeId;

/// The state that earlier runs left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredState {
    /// The [merged](crate::Changes::merge) views of every source and operator that has run before,
    /// even of those that hold nothing.
    pub owners: StateChanges,
    /// Checkpoint format 1 could store equal keys apart if they encode differently. Then the first
    /// of them is the newest and counts. Otherwise that means that `Eq` has changed, and is refused.
    pub may_repeat_keys: bool,
}

pub(crate) struct Store {
    router: Router,
    hasher: TableHasher,
    is_durable: bool,
    /// By node.
    tables: Vec<Vec<Rc<RefCell<dyn StateTable>>>>,
}

impl Store {
    pub(crate) fn new(nodes: usize, router: Router, hasher: TableHasher, is_durable: bool) -> Self {
        Self { router, hasher, is_durable, tables: vec![Vec::new(); nodes] }
    }

    /// Lets `node` open tables, which begin with what `stored` has under `name`.
    pub(crate) fn open<'a>(
        &'a mut self,
        node: NodeId,
        name: &str,
        stored: &'a StoredState,
    ) -> NodeState<'a> {
        let stored = stored.owners.get(name).map(|views| StoredViews {
            views,
            router: self.router,
            may_repeat_keys: stored.may_repeat_keys,
        });
        NodeState { store: self, node, stored, load_error: None }
    }

    /// What has changed in the tables of `node` since the last call. Nothing has without a checkpoint.
    pub(crate) fn take_changes(&mut self, node: NodeId) -> Result<NamedChanges, CodecError> {
        let mut views = NamedChanges::new();
        if self.is_durable {
            for table in &self.tables[node] {
                table.borrow_mut().save(&mut views)?;
            }
        }
        Ok(views)
    }

    /// How many keys or records `node` holds.
    pub(crate) fn size(&self, node: NodeId) -> usize {
        self.tables[node].iter().map(|table| table.borrow().len()).sum()
    }
}

/// Opens the tables of one node. The views of all the tables of one stage must differ in name.
pub(crate) struct NodeState<'a> {
    store: &'a mut Store,
    node: NodeId,
    stored: Option<StoredViews<'a>>,
    /// Kept for the worker, so that operators need not pass it on.
    load_error: Option<CodecError>,
}

impl NodeState<'_> {
    /// Whether the operator has never run with this checkpoint, or there is none.
    pub(crate) fn is_new(&self) -> bool {
        self.stored.is_none()
    }

    /// State by key. The node's input must be [`by_key`](crate::DStream::by_key).
    pub(crate) fn keyed<K: Key, S: KeyState>(&mut self) -> Keyed<K, S> {
        self.keyed_for_span(Duration::ZERO)
    }

    /// Like `keyed`, for timers that are set about `span` ahead and seldom have the same time. They
    /// are queued together if they are close, which is faster, and fire exactly all the same.
    pub(crate) fn keyed_for_span<K: Key, S: KeyState>(&mut self, span: Duration) -> Keyed<K, S> {
        let grain = (span / 16).max(Duration::from_millis(1));
        Keyed(self.add(KeyedTable::new(self.store.hasher.clone(), grain, self.store.is_durable)))
    }

    /// Panes that any worker may hold.
    pub(crate) fn panes<T: Storable>(&mut self, count_records: fn(&[T]) -> usize) -> Panes<T> {
        Panes(self.add(PaneTable::new(count_records, PaneLog::new(self.store.router.worker))))
    }

    /// Panes of pairs with each key's total by `reduce`. Each key must be on the worker that owns it.
    pub(crate) fn reduced_panes<K: Key, V: Storable, F, G>(
        &mut self,
        reduce: F,
        inverse: Option<G>,
    ) -> ReducedPanes<K, V, F, G>
    where
        F: FnMut(V, V) -> V + 'static,
        G: FnMut(V, V) -> V + 'static,
    {
        ReducedPanes(self.add(ReducedPaneTable {
            totals: WindowTotals::new(reduce, inverse, self.store.hasher.clone()),
            log: PaneLog::new(self.store.router.worker),
            unsaved: self.store.is_durable.then(Vec::new),
        }))
    }

    /// Values by pane and key. Each key must be on the worker that owns it.
    pub(crate) fn keyed_panes<K: Key, V: Storable>(&mut self) -> KeyedPanes<K, V> {
        KeyedPanes(self.add(KeyedPaneTable::new(self.store.hasher.clone(), self.store.is_durable)))
    }

    /// A value that is stored as `view`, and is `initial` until it is set.
    pub(crate) fn replicated<T: Storable>(
        &mut self,
        view: &'static str,
        initial: T,
    ) -> Replicated<T> {
        Replicated(self.add(ReplicatedTable::new(view, initial, self.store.router.worker)))
    }

    /// Fails if what was stored did not fit one of the tables.
    pub(crate) fn finish(self) -> Result<(), CodecError> {
        self.load_error.map_or(Ok(()), Err)
    }

    fn add<T: StateTable + 'static>(&mut self, mut table: T) -> Rc<RefCell<T>> {
        if let Some(stored) = &self.stored
            && let Err(error) = table.load(stored)
        {
            self.load_error.get_or_insert(error);
        }
        let table = Rc::new(RefCell::new(table));
        self.store.tables[self.node].push(table.clone());
        table
    }
}
