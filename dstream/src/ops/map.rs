//! Operators that treat each record on its own, as it arrives.

use std::fmt::Debug;

use crate::batch::Origin;
use crate::data::Data;
use crate::error::{BoxError, Flow};
use crate::graph::{NodeSpec, Tap};
use crate::leader::NodeCode;
use crate::stream::DStream;
use crate::worker::{Assembly, Port};

impl<T: Data> DStream<T> {
    /// Applies `f` to each record.
    #[track_caller]
    pub fn map<U: Data>(&self, mut f: impl FnMut(T) -> U + Clone + Send + 'static) -> DStream<U> {
        self.each_chunk("map", move |origin, chunk, out| {
            out.give_few(origin, chunk.drain(..).map(&mut f))
        })
    }

    /// Replaces each record with any number of others.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![Text::from("b a")]], |lines| lines.flat_map(|line| line.words()));
    /// assert_eq!(output, [["a", "b"]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn flat_map<I>(
        &self,
        mut f: impl FnMut(T) -> I + Clone + Send + 'static,
    ) -> DStream<I::Item>
    where
        I: IntoIterator<Item: Data>,
    {
        self.each_chunk("flat_map", move |origin, chunk, out| {
            out.give_nested(origin, chunk.drain(..).map(&mut f))
        })
    }

    /// Keeps the records for which `keep` is true.
    #[track_caller]
    pub fn filter(&self, mut keep: impl FnMut(&T) -> bool + Clone + Send + 'static) -> Self {
        let mut places = Vec::new();
        let retain = move |origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<T>| {
            // Which records stay is hard to predict, so they are first listed without a branch.
            places.resize(chunk.len(), 0);
            let places = &mut places[..];
            let mut kept = 0;
            for (at, record) in chunk.iter().enumerate() {
                places[kept] = at;
                kept += usize::from(keep(record));
            }
            if kept < chunk.len() {
                for (to, &from) in places[..kept].iter().enumerate() {
                    chunk.swap(to, from);
                }
                chunk.truncate(kept);
            }
            out.forward(origin, chunk)
        };
        self.each_chunk("filter", retain).partitioned(self.is_partitioned())
    }

    /// Applies `f` to each record, and keeps the results that are `Some`.
    #[track_caller]
    pub fn filter_map<U: Data>(
        &self,
        mut f: impl FnMut(T) -> Option<U> + Clone + Send + 'static,
    ) -> DStream<U> {
        self.each_chunk("filter_map", move |origin, chunk, out| {
            out.give_few(origin, chunk.drain(..).filter_map(&mut f))
        })
    }

    /// Calls `f` on each record that passes. It is no output, so the stream must still reach one.
    #[track_caller]
    pub fn inspect(&self, mut f: impl FnMut(&T) + Clone + Send + 'static) -> Self {
        let show = move |origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<T>| {
            chunk.iter().for_each(&mut f);
            out.forward(origin, chunk)
        };
        self.each_chunk("inspect", show).partitioned(self.is_partitioned())
    }

    /// Applies `f` to each record. An error makes the record a bad one, which stops the job unless
    /// [`on_bad_record`](Self::on_bad_record) or [`bad_records`](Self::bad_records) follows.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![Text::from("7"), Text::from("x")]], |lines| {
    ///     lines.try_map(|line| Ok(line.parse::<u64>()?)).on_bad_record(OnBadRecord::Skip)
    /// });
    /// assert_eq!(output, [[7]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn try_map<U: Data>(
        &self,
        f: impl FnMut(&T) -> Result<U, BoxError> + Clone + Send + 'static,
    ) -> DStream<U>
    where
        T: Debug,
    {
        self.try_map_part(f, |record| record)
    }

    /// Like `try_map`, where only the `part` of a record is the user's, and goes into a dead letter.
    #[track_caller]
    pub(crate) fn try_map_part<U: Data, P: Debug + 'static>(
        &self,
        f: impl FnMut(&T) -> Result<U, BoxError> + Clone + Send + 'static,
        part: fn(&T) -> &P,
    ) -> DStream<U> {
        self.stage("try_map", |records| {
            records.stateless(NodeSpec::passing().with_bad_records(), move |assembly| {
                let mut f = f.clone();
                let mut rejects = assembly.rejects();
                move |origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<U>| {
                    let first = rejects.number(origin, chunk.len());
                    for (number, record) in (first..).zip(&*chunk) {
                        match f(record) {
                            Ok(mapped) => out.give(origin, mapped)?,
                            Err(cause) => rejects.reject_record(
                                origin,
                                number,
                                part(record),
                                cause.to_string(),
                            )?,
                        }
                    }
                    out.flush(origin)
                }
            })
        })
    }

    /// Pairs each record with its key.
    #[track_caller]
    pub fn key_by<K: Data>(
        &self,
        mut key: impl FnMut(&T) -> K + Clone + Send + 'static,
    ) -> DStream<(K, T)> {
        self.stage("key_by", |records| records.map(move |record| (key(&record), record)))
    }

    #[track_caller]
    fn each_chunk<U: Data>(
        &self,
        kind: &'static str,
        logic: impl FnMut(&Origin, &mut Vec<T>, &mut Port<U>) -> Flow + Clone + Send + 'static,
    ) -> DStream<U> {
        self.stage(kind, |records| records.stateless(NodeSpec::passing(), move |_| logic.clone()))
    }

    /// Adds a node that holds nothing, and so takes no part in closing a batch.
    fn stateless<U, L>(
        &self,
        spec: NodeSpec,
        make: impl Fn(&mut Assembly<'_>) -> L + Send + 'static,
    ) -> DStream<U>
    where
        U: Data,
        L: FnMut(&Origin, &mut Vec<T>, &mut Port<U>) -> Flow + 'static,
    {
        let code = NodeCode::new(move |assembly| {
            let mut logic = make(assembly);
            let mut out = assembly.port(Tap::Main);
            assembly.consume(0, move |origin, chunk| logic(origin, chunk, &mut out));
        });
        self.add_node(&[], spec, code)
    }
}

impl<K: Data, V: Data> DStream<(K, V)> {
    /// Applies `f` to each value.
    #[track_caller]
    pub fn map_values<U: Data>(
        &self,
        mut f: impl FnMut(V) -> U + Clone + Send + 'static,
    ) -> DStream<(K, U)> {
        let mapped =
            self.stage("map_values", |pairs| pairs.map(move |(key, value)| (key, f(value))));
        mapped.partitioned(self.is_partitioned())
    }

    /// Replaces each value with any number of others, under the same key.
    #[track_caller]
    pub fn flat_map_values<I>(
        &self,
        mut f: impl FnMut(V) -> I + Clone + Send + 'static,
    ) -> DStream<(K, I::Item)>
    where
        I: IntoIterator<Item: Data>,
    {
        let expand =
            move |(key, value): (K, V)| f(value).into_iter().map(move |value| (key.clone(), value));
        self.stage("flat_map_values", |pairs| pairs.flat_map(expand))
            .partitioned(self.is_partitioned())
    }
}
