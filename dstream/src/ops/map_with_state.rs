use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;
use parking_lot::Mutex;

use super::Keyed;
use crate::plan::{Spec, Tap};
use crate::runtime::{Context, Flow, Operator, Port, Restore};
use crate::{Changes, DStream, Data, Key, Origin, Storable};

/// One key's state, inside the function of [`DStream::map_with_state`].
#[derive(Debug)]
pub struct State<'a, S> {
    value: &'a mut Option<S>,
    time: Time,
    timing_out: bool,
}

impl<S> State<'_, S> {
    /// The state, if the key has any.
    pub fn get(&self) -> Option<&S> {
        self.value.as_ref()
    }

    /// The state, to change in place. A key that has none is given the default.
    pub fn get_or_default(&mut self) -> &mut S
    where
        S: Default,
    {
        self.value.get_or_insert_default()
    }

    /// Whether the key has state.
    pub fn exists(&self) -> bool {
        self.value.is_some()
    }

    /// Sets the state.
    pub fn update(&mut self, state: S) {
        *self.value = Some(state);
    }

    /// Removes the state, and returns it.
    pub fn remove(&mut self) -> Option<S> {
        self.value.take()
    }

    /// Whether this is the key's last call, with no value. Its state is removed afterwards.
    pub fn is_timing_out(&self) -> bool {
        self.timing_out
    }

    /// The batch time.
    pub fn time(&self) -> Time {
        self.time
    }
}

/// What the user may still set after the operator was added.
pub(super) struct Options<K, S> {
    pub(super) initial: Vec<(K, S)>,
    timeout: Option<Duration>,
}

pub(super) type SharedOptions<K, S> = Arc<Mutex<Options<K, S>>>;

impl<K: Key, S: Clone> Options<K, S> {
    pub(super) fn shared() -> SharedOptions<K, S> {
        Arc::new(Mutex::new(Self { initial: Vec::new(), timeout: None }))
    }

    /// This worker's share of the initial state, unless there is stored state.
    pub(super) fn initial(&self, cx: &Context, from: &Restore<'_>) -> Vec<(K, S)> {
        let initial = if from.stored.is_none() { &self.initial[..] } else { &[] };
        initial.iter().filter(|(key, _)| cx.owns(key)).cloned().collect()
    }
}

struct MapWithState<K, S, F> {
    f: F,
    options: SharedOptions<K, S>,
    timeout: Option<Duration>,
    state: Keyed<K, S>,
    snapshots: Port<(K, S)>,
}

impl<K: Key, V, S: Storable, U: Data, F> Operator<(K, V)> for MapWithState<K, S, F>
where
    F: FnMut(&K, Option<V>, &mut State<'_, S>) -> Option<U> + 'static,
{
    type Out = U;

    fn push(
        &mut self,
        cx: &Context,
        origin: &Origin,
        chunk: &mut Vec<(K, V)>,
        out: &mut Port<U>,
    ) -> Flow {
        let time = cx.time();
        for (key, value) in chunk.drain(..) {
            let mapped = self.state.update(key, |key, cell| {
                cell.stamp = time;
                (self.f)(
                    key,
                    Some(value),
                    &mut State { value: &mut cell.value, time, timing_out: false },
                )
            });
            if let Some(record) = mapped {
                out.give(origin, record)?;
            }
        }
        out.flush(origin)
    }

    fn close(&mut self, cx: &Context, out: &mut Port<U>) -> Flow {
        let (time, last) = (cx.time(), Origin::new(u64::MAX));
        if let Some(timeout) = self.timeout {
            self.state.expire(time - timeout, |key, cell| {
                let emitted = (self.f)(
                    key,
                    None,
                    &mut State { value: &mut cell.value.take(), time, timing_out: true },
                );
                emitted.map_or(Ok(()), |record| out.give(&last, record))
            })?;
            out.flush(&last)?;
        }
        if self.snapshots.is_connected() {
            let all = self.state.iter().map(|(key, state)| (key.clone(), state.clone()));
            self.snapshots.give_all(&Origin::new(cx.index() as u64), all)?;
        }
        Ok(())
    }

    fn restore(&mut self, cx: &Context, from: Restore<'_>) -> Flow {
        for (key, state) in self.options.lock().initial(cx, &from) {
            self.state.update(key, |_, cell| (cell.value, cell.stamp) = (Some(state), from.next));
        }
        self.state.restore(cx, from)
    }

    fn save(&mut self, _: &Context, changes: &mut Changes) -> Flow {
        self.state.save(changes)
    }

    fn state_size(&self) -> usize {
        self.state.len()
    }
}

/// The stream that [`DStream::map_with_state`] emits, and that operator's options.
#[must_use = "a stream that reaches no output is not computed"]
pub struct MapWithStateDStream<K, S, U> {
    stream: DStream<U>,
    options: SharedOptions<K, S>,
}

impl<K, S, U> MapWithStateDStream<K, S, U> {
    /// Gives a key a last call and removes it, in the first batch that is more than `idle` after
    /// the batch of its last record. That needs no input.
    #[track_caller]
    pub fn timeout(self, idle: Duration) -> Self {
        self.stream.configure("timeout", || self.options.lock().timeout = Some(idle));
        self
    }

    /// The state before the first batch. It is not used once the checkpoint knows this operator.
    #[track_caller]
    pub fn initial_state(self, state: impl IntoIterator<Item = (K, S)>) -> Self {
        self.stream.configure("initial_state", || self.options.lock().initial.extend(state));
        self
    }

    /// See [`DStream::named`].
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { stream: self.stream.named(name), ..self }
    }

    /// Every key and its state, after each batch.
    pub fn state_snapshots(&self) -> DStream<(K, S)> {
        self.stream.tap(Tap::Side).partitioned(true)
    }
}

impl<K, S, U> std::ops::Deref for MapWithStateDStream<K, S, U> {
    type Target = DStream<U>;
    fn deref(&self) -> &DStream<U> {
        &self.stream
    }
}

impl<K, S, U> From<MapWithStateDStream<K, S, U>> for DStream<U> {
    fn from(mapped: MapWithStateDStream<K, S, U>) -> Self {
        mapped.stream
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// Calls `f` for each pair, in input order, with its key's state, and emits what it returns.
    /// The value is `None` only when the key [times out](MapWithStateDStream::timeout).
    ///
    /// A batch costs what the keys that it touches cost, however many are held.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 1), ('a', 2)], vec![], vec![]], |pairs| {
    ///     let totals = pairs.map_with_state(|key, value, total: &mut State<u64>| {
    ///         *total.get_or_default() += value.unwrap_or(0);
    ///         Some((*key, *total.get()?, total.is_timing_out()))
    ///     });
    ///     totals.timeout(secs(1)).into()
    /// });
    /// assert_eq!(output, [vec![('a', 1, false), ('a', 3, false)], vec![], vec![('a', 3, true)]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn map_with_state<S: Storable, U: Data>(
        &self,
        f: impl FnMut(&K, Option<V>, &mut State<'_, S>) -> Option<U> + Clone + Send + 'static,
    ) -> MapWithStateDStream<K, S, U> {
        let (kind, options) = ("map_with_state", Options::shared());
        let shared = options.clone();
        let stream = self.by_key().unary(Spec::new(kind).stored(kind), move |assembly| {
            let timeout = shared.lock().timeout;
            let state = Keyed::new(assembly.cx, timeout.map(|_| Duration::from_millis(1)));
            MapWithState {
                f: f.clone(),
                options: shared.clone(),
                timeout,
                state,
                snapshots: assembly.port(Tap::Side),
            }
        });
        MapWithStateDStream { stream: stream.composed(kind, self), options }
    }
}
