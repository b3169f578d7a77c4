//! A table that all workers of a process share.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::Origin;
use crate::data::Data;
use crate::data::codec::{self, CodecError, ReadBack};
use crate::error::{BoxError, Flow};
use crate::graph::NodeSpec;
use crate::leader::NodeCode;
use crate::state::Changes;
use crate::stream::DStream;
use crate::worker::{Operator, Port, SideInput};

type Rows<K, V> = HashMap<K, V>;
type Load<K, V> = Box<dyn FnMut() -> Result<Rows<K, V>, BoxError> + Send>;

/// Reference data for [`DStream::lookup`], held once in each process.
pub struct LookupTable<K, V>(Supply<K, V>);

enum Supply<K, V> {
    Fixed(Arc<Rows<K, V>>),
    Reloading(Arc<Loader<K, V>>),
}

struct Loader<K, V> {
    every: Duration,
    load: Mutex<Load<K, V>>,
    /// These are taken where the rows are known to be serializable, as a fixed table's need not be.
    encode: fn(&Rows<K, V>) -> Result<Changes, CodecError>,
    decode: fn(&Changes) -> Result<Rows<K, V>, CodecError>,
}

impl<K: Hash + Eq, V> LookupTable<K, V> {
    /// A table that never changes. It is part of the program, and is not in the checkpoint.
    pub fn fixed(rows: impl IntoIterator<Item = (K, V)>) -> Self {
        Self(Supply::Fixed(Arc::new(rows.into_iter().collect())))
    }

    /// A table that is loaded at the start, and again after each `every` of batch time.
    ///
    /// A batch sees one version throughout: `load` runs as a batch closes, which it delays. In a
    /// cluster it runs in process 0. Each version that differs from the last goes into the
    /// checkpoint, so that a batch that is run again sees the table that it saw before.
    ///
    /// If the first load fails, so does the start. If a later one does, the last good table stays,
    /// and a [`Notice`](crate::Notice) says so.
    pub fn reloading<I>(
        every: Duration,
        mut load: impl FnMut() -> Result<I, BoxError> + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = (K, V)>,
        K: Serialize + DeserializeOwned,
        V: Serialize + DeserializeOwned,
    {
        Self(Supply::Reloading(Arc::new(Loader {
            every,
            load: Mutex::new(Box::new(move || Ok(load()?.into_iter().collect()))),
            encode: encode_rows,
            decode: |content| Ok(content.decode()?.into_iter().collect()),
        })))
    }
}

fn encode_rows<K, V>(rows: &Rows<K, V>) -> Result<Changes, CodecError>
where
    K: Serialize + DeserializeOwned + Eq,
    V: Serialize + DeserializeOwned,
{
    let mut key_read_back = ReadBack::default();
    let mut value_read_back = ReadBack::default();
    let mut content = Changes::default();
    let mut encoded_key = Vec::new();
    for (key, value) in rows {
        encoded_key.clear();
        codec::encode(key, &mut encoded_key)?;
        key_read_back.check_key(key, &encoded_key)?;
        value_read_back.check::<V>(content.put_value(&encoded_key, value)?)?;
    }
    Ok(content)
}

impl<K, V> Clone for LookupTable<K, V> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Supply::Fixed(rows) => Supply::Fixed(rows.clone()),
            Supply::Reloading(loader) => Supply::Reloading(loader.clone()),
        })
    }
}

/// One job's version of a reloading table.
struct Reloaded<K, V> {
    loader: Arc<Loader<K, V>>,
    rows: Mutex<Option<Arc<Rows<K, V>>>>,
}

impl<K, V> Reloaded<K, V> {
    fn rows(&self) -> Result<Arc<Rows<K, V>>, BoxError> {
        Ok(self.rows.lock().clone().ok_or("the table was never loaded")?)
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> SideInput for Reloaded<K, V> {
    fn period(&self) -> Duration {
        self.loader.every
    }

    fn is_loaded(&self) -> bool {
        self.rows.lock().is_some()
    }

    fn load(&self) -> Flow {
        let rows = self.loader.load.lock()()?;
        *self.rows.lock() = Some(Arc::new(rows));
        Ok(())
    }

    fn encode(&self) -> Result<Changes, BoxError> {
        Ok((self.loader.encode)(&*self.rows()?)?)
    }

    fn install(&self, content: &Changes) -> Flow {
        let rows = (self.loader.decode)(content)?;
        *self.rows.lock() = Some(Arc::new(rows));
        Ok(())
    }
}

enum Lookup<K, W> {
    Fixed(Arc<Rows<K, W>>),
    Reloaded(Arc<Reloaded<K, W>>),
}

impl<K: Data + Hash + Eq, V: Data, W: Data> Operator<(K, V)> for Lookup<K, W> {
    type Out = (K, (V, Option<W>));

    fn push(
        &mut self,
        origin: &Origin,
        chunk: &mut Vec<(K, V)>,
        out: &mut Port<Self::Out>,
    ) -> Flow {
        let rows = match self {
            Self::Fixed(rows) => rows.clone(),
            Self::Reloaded(table) => table.rows()?,
        };
        let joined = chunk.drain(..).map(|(key, value)| {
            let found = rows.get(&key).cloned();
            (key, (value, found))
        });
        out.give_few(origin, joined)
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
        let code = match &table.0 {
            Supply::Fixed(rows) => {
                let rows = rows.clone();
                NodeCode::new(move |assembly| {
                    assembly.add_operator::<(K, V), _>(Lookup::Fixed(rows.clone()));
                })
            }
            Supply::Reloading(loader) => {
                let unloaded = || Reloaded { loader: loader.clone(), rows: Mutex::default() };
                let table = self.graph.shared_for(loader, unloaded);
                let side_input = table.clone();
                let code = NodeCode::new(move |assembly| {
                    assembly.add_operator::<(K, V), _>(Lookup::Reloaded(table.clone()));
                });
                code.reading(side_input)
            }
        };
        self.stage("lookup", |pairs| {
            pairs.add_node(&[], NodeSpec::passing(), code).partitioned(pairs.is_partitioned())
        })
    }
}
