//! A table that all workers of a process share.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use microbeat_clock::Time;
use parking_lot::Mutex;

use crate::plan::{NodeId, Spec};
use crate::runtime::{Context, Flow, Operator, Port, Restore};
use crate::{BoxError, DStream, Data, NoticeKind, Origin};

type Loader<K, V> = Box<dyn FnMut() -> Result<HashMap<K, V>, BoxError> + Send>;

/// Reference data for [`DStream::lookup`], held once in each process. It is not checkpointed.
pub struct LookupTable<K, V>(Arc<Mutex<Shared<K, V>>>);

struct Shared<K, V> {
    current: Option<Arc<HashMap<K, V>>>,
    reload: Option<(Duration, Loader<K, V>)>,
    /// The batch time of the last attempt to load.
    tried: Time,
}

impl<K: Hash + Eq, V> LookupTable<K, V> {
    /// A table that never changes.
    pub fn fixed(rows: impl IntoIterator<Item = (K, V)>) -> Self {
        let current = Some(Arc::new(rows.into_iter().collect()));
        Self(Arc::new(Mutex::new(Shared { current, reload: None, tried: Time::MIN })))
    }

    /// A table that is loaded at the start, and again after each `every` of batch time.
    ///
    /// A batch sees one version throughout: `load` runs as a batch closes, which it delays. If the
    /// first load fails, so does the start. If a later one does, the last good table stays, and a
    /// [`Notice`](crate::Notice) says so.
    pub fn reloading<I>(
        every: Duration,
        mut load: impl FnMut() -> Result<I, BoxError> + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = (K, V)>,
    {
        let load: Loader<K, V> = Box::new(move || Ok(load()?.into_iter().collect()));
        Self(Arc::new(Mutex::new(Shared {
            current: None,
            reload: Some((every, load)),
            tried: Time::MIN,
        })))
    }
}

impl<K, V> Clone for LookupTable<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Lookup<K, W> {
    node: NodeId,
    table: LookupTable<K, W>,
    rows: Arc<HashMap<K, W>>,
}

impl<K, W> Lookup<K, W> {
    /// The first worker to come here for `time` does the loading for all.
    fn refresh(&mut self, cx: &Context, time: Time) -> Flow {
        let Shared { current, reload, tried } = &mut *self.table.0.lock();
        if let Some((every, load)) = reload
            && (current.is_none() || time > *tried && time >= *tried + *every)
        {
            *tried = time;
            match load() {
                Ok(rows) => *current = Some(Arc::new(rows)),
                Err(error) if current.is_none() => return Err(error),
                Err(error) => cx.notify(
                    self.node,
                    NoticeKind::ReloadFailed,
                    format_args!("keeping the last good table: {error}"),
                )?,
            }
        }
        self.rows = current.clone().unwrap_or_default();
        Ok(())
    }
}

impl<K: Data + Hash + Eq, V: Data, W: Data> Operator<(K, V)> for Lookup<K, W> {
    type Out = (K, (V, Option<W>));

    fn push(
        &mut self,
        _: &Context,
        origin: &Origin,
        chunk: &mut Vec<(K, V)>,
        out: &mut Port<Self::Out>,
    ) -> Flow {
        out.give_few(
            origin,
            chunk.drain(..).map(|(key, value)| {
                let found = self.rows.get(&key).cloned();
                (key, (value, found))
            }),
        )
    }

    fn close(&mut self, cx: &Context, _: &mut Port<Self::Out>) -> Flow {
        self.refresh(cx, cx.time())
    }

    fn restore(&mut self, cx: &Context, from: Restore<'_>) -> Flow {
        self.refresh(cx, from.next - cx.plan.specs[self.node].slide)
    }
}

impl<K: Data + Hash + Eq + Sync, V: Data> DStream<(K, V)> {
    /// Adds to each pair what `table` has for its key: a left outer join with no shuffle.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let prices = LookupTable::fixed([('a', 30)]);
    /// let output = run(vec![vec![('a', 1), ('b', 2)]], |orders| orders.lookup(&prices));
    /// assert_eq!(output, [[('a', (1, Some(30))), ('b', (2, None))]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn lookup<W: Data + Sync>(
        &self,
        table: &LookupTable<K, W>,
    ) -> DStream<(K, (V, Option<W>))> {
        let table = table.clone();
        self.unary(Spec::new("lookup"), move |assembly| Lookup {
            node: assembly.node,
            table: table.clone(),
            rows: Arc::default(),
        })
        .partitioned(self.partitioned)
    }
}
