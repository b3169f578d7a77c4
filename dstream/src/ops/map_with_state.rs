//! State that a function changes for each record.

use std::rc::Rc;
use std::time::Duration;

use microbeat_clock::Time;

use super::state_options::{SharedOptions, StateOptions};
use crate::batch::Origin;
use crate::data::{Data, Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeId, NodeSpec, Tap};
use crate::state::{Keyed, Timer, Value, key_state};
use crate::stream::DStream;
use crate::worker::{Assembly, Closing, Operator, Port, Position};

/// One key's state, inside the function of [`DStream::map_with_state`].
#[derive(Debug)]
pub struct State<'a, S> {
    value: &'a mut Option<S>,
    time: Time,
    timing_out: bool,
}

impl<'a, S> State<'a, S> {
    pub(crate) fn new(value: &'a mut Option<S>, time: Time) -> Self {
        Self { value, time, timing_out: false }
    }

    /// The state, if the key has any.
    pub fn get(&self) -> Option<&S> {
        self.value.as_ref()
    }

    /// The state, to change in place, if the key has any.
    pub fn get_mut(&mut self) -> Option<&mut S> {
        self.value.as_mut()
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

key_state! {
    struct PerKey<S> {
        state: Value<S>,
        /// The time of the key's last batch. It is kept only under a timeout.
        last_seen: Timer,
    }
}

struct MapWithState<K, S, F> {
    f: F,
    timeout: Option<Duration>,
    keys: Keyed<K, PerKey<S>>,
    snapshots: Port<(K, S)>,
    position: Rc<Position>,
    sources: Vec<NodeId>,
}

impl<K: Key, S: Storable, F> MapWithState<K, S, F> {
    fn new(assembly: &mut Assembly<'_>, f: F, options: &StateOptions<K, S>) -> Self {
        let mut keys = assembly.state.keyed::<K, PerKey<S>>();
        keys.insert_all(options.initial_share(assembly), |state, key| key.state.set(Some(state)));
        if options.timeout.is_some() {
            // Initial state, and state from before the program had a timeout, is idle from now.
            keys.update_all(|_, key| key.last_seen.set_no_later_than(assembly.first_batch));
        }
        Self {
            f,
            timeout: options.timeout,
            keys,
            snapshots: assembly.port(Tap::Side),
            position: assembly.services.position.clone(),
            sources: assembly.services.plan.sources_of(assembly.node),
        }
    }
}

impl<K: Key, V, S: Storable, U: Data, F> Operator<(K, V)> for MapWithState<K, S, F>
where
    F: FnMut(&K, Option<V>, &mut State<'_, S>) -> Option<U> + 'static,
{
    type Out = U;

    fn push(&mut self, origin: &Origin, chunk: &mut Vec<(K, V)>, out: &mut Port<U>) -> Flow {
        let time = self.position.batch_time();
        let can_time_out = self.timeout.is_some();
        self.keys.update_each(chunk, |key, value, PerKey { state, last_seen }| {
            let mut state = State::new(state.get_mut(), time);
            let emitted = (self.f)(key, Some(value), &mut state);
            last_seen.set((can_time_out && state.exists()).then_some(time));
            match emitted {
                Some(record) => out.give(origin, record),
                None => Ok(()),
            }
        })?;
        out.flush(origin)
    }

    fn close(&mut self, closing: &Closing<'_>, out: &mut Port<U>) -> Flow {
        let time = closing.time();
        if let Some(timeout) = self.timeout {
            let origin = out.closing_origin();
            self.keys.fire(
                closing.caught_up(&self.sources) - timeout,
                out.key_order(),
                |key, PerKey { state, last_seen }| {
                    last_seen.set(None);
                    let mut state =
                        State { value: &mut state.get_mut().take(), time, timing_out: true };
                    match (self.f)(key, None, &mut state) {
                        Some(record) => out.give(&origin, record),
                        None => Ok(()),
                    }
                },
            )?;
            out.flush(&origin)?;
        }
        if self.snapshots.is_connected() {
            self.keys.scan(
                |key, PerKey { state, .. }| Some((key.clone(), state.get()?.clone())),
                |pairs| self.snapshots.give_by_key(pairs, |(key, _)| key),
            )?;
        }
        Ok(())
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
    /// the batch of its last record. That needs no input. But if input was waiting at that time, in a
    /// backlog or after a restart, the call waits until that input has been read.
    #[track_caller]
    pub fn timeout(self, idle: Duration) -> Self {
        self.stream.check_not_started("timeout");
        self.options.lock().timeout = Some(idle);
        self
    }

    /// The state before the first batch. It is not used once the checkpoint knows this operator.
    #[track_caller]
    pub fn initial_state(self, state: impl IntoIterator<Item = (K, S)>) -> Self {
        self.stream.check_not_started("initial_state");
        self.options.lock().initial.extend(state);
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
        let options = StateOptions::shared();
        let final_options = options.clone();
        let stream = self.stage("map_with_state", |pairs| {
            let spec = NodeSpec::keyed().with_state("map_with_state");
            pairs.by_key().operator(spec, move |assembly| {
                MapWithState::new(assembly, f.clone(), &final_options.lock())
            })
        });
        MapWithStateDStream { stream, options }
    }
}
