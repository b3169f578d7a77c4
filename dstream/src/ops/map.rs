//! Operators that treat each record on its own, as it arrives.

use std::fmt::Debug;

use crate::plan::{Parts, Spec, Tap};
use crate::runtime::{Assembly, Flow, Port, Rejects};
use crate::{BoxError, DStream, Data, Origin};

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
            let (places, mut kept) = (&mut places[..], 0);
            for (at, record) in chunk.iter().enumerate() {
                places[kept] = at;
                kept += usize::from(keep(record));
            }
            if kept < chunk.len() {
                places[..kept].iter().enumerate().for_each(|(to, &from)| chunk.swap(to, from));
                chunk.truncate(kept);
            }
            out.forward(origin, chunk)
        };
        self.each_chunk("filter", retain).partitioned(self.partitioned)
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
        self.filter(move |record| {
            f(record);
            true
        })
        .composed("inspect", self)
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
        self.each_chunk_with(Spec { rejects: true, ..Spec::new("try_map") }, move |assembly| {
            let (mut f, mut rejects) = (f.clone(), Rejects::new(assembly));
            move |origin: &Origin, chunk: &mut Vec<T>, out: &mut Port<U>| {
                let first = rejects.number(origin, chunk.len());
                for (number, record) in (first..).zip(&*chunk) {
                    match f(record) {
                        Ok(mapped) => out.give(origin, mapped)?,
                        Err(cause) => {
                            rejects.reject_record(origin, number, record, cause.to_string())?
                        }
                    }
                }
                out.flush(origin)
            }
        })
    }

    /// Pairs each record with its key.
    #[track_caller]
    pub fn key_by<K: Data>(
        &self,
        mut key: impl FnMut(&T) -> K + Clone + Send + 'static,
    ) -> DStream<(K, T)> {
        self.map(move |record| (key(&record), record)).composed("key_by", self)
    }

    #[track_caller]
    fn each_chunk<U: Data>(
        &self,
        kind: &'static str,
        logic: impl FnMut(&Origin, &mut Vec<T>, &mut Port<U>) -> Flow + Clone + Send + 'static,
    ) -> DStream<U> {
        self.each_chunk_with(Spec::new(kind), move |_| logic.clone())
    }

    /// Adds a node that holds nothing, and so takes no part in closing a batch.
    pub(crate) fn each_chunk_with<U, L>(
        &self,
        spec: Spec,
        make: impl Fn(&mut Assembly<'_>) -> L + Send + 'static,
    ) -> DStream<U>
    where
        U: Data,
        L: FnMut(&Origin, &mut Vec<T>, &mut Port<U>) -> Flow + 'static,
    {
        self.child(
            spec,
            Parts::new(move |assembly| {
                let (mut logic, mut out) = (make(assembly), assembly.port(Tap::Main));
                assembly.consume(0, move |origin, chunk| logic(origin, chunk, &mut out));
            }),
        )
    }
}

impl<K: Data, V: Data> DStream<(K, V)> {
    /// Applies `f` to each value.
    #[track_caller]
    pub fn map_values<U: Data>(
        &self,
        mut f: impl FnMut(V) -> U + Clone + Send + 'static,
    ) -> DStream<(K, U)> {
        self.map(move |(key, value)| (key, f(value)))
            .composed("map_values", self)
            .partitioned(self.partitioned)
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
        self.flat_map(move |(key, value): (K, V)| {
            f(value).into_iter().map(move |value| (key.clone(), value))
        })
        .composed("flat_map_values", self)
        .partitioned(self.partitioned)
    }
}
