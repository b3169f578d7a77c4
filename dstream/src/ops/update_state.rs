//! State that a function changes for every key in every batch.

use super::state_options::{SharedOptions, StateOptions};
use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeSpec, Order};
use crate::state::{Keyed, Pending, Value, key_state};
use crate::stream::DStream;
use crate::worker::{Closing, Operator, Port};

key_state! {
    struct PerKey<V, S> {
        state: Value<S>,
        new_values: Pending<V>,
    }
}

struct UpdateState<K, V, S, F> {
    f: F,
    keys: Keyed<K, PerKey<V, S>>,
}

impl<K: Key, V: Storable, S: Storable, F> Operator<(K, V)> for UpdateState<K, V, S, F>
where
    F: FnMut(&K, Vec<V>, Option<S>) -> Option<S> + 'static,
{
    type Out = (K, S);

    fn push(&mut self, _: &Origin, chunk: &mut Vec<(K, V)>, _: &mut Port<(K, S)>) -> Flow {
        self.keys.update_each(chunk, |_, value, PerKey { new_values, .. }| {
            new_values.0.push(value);
            Ok(())
        })
    }

    fn close(&mut self, _: &Closing<'_>, out: &mut Port<(K, S)>) -> Flow {
        self.keys.update_all(|key, PerKey { state, new_values }| {
            state.rewrite(|old| (self.f)(key, std::mem::take(&mut new_values.0), old));
        });
        self.keys.scan(
            |key, PerKey { state, .. }| Some((key.clone(), state.get()?.clone())),
            |pairs| out.give_by_key(pairs, |(key, _)| key),
        )
    }
}

/// The stream that [`DStream::update_state_by_key`] emits, and that operator's options.
#[must_use = "a stream that reaches no output is not computed"]
pub struct UpdateStateDStream<K, S> {
    stream: DStream<(K, S)>,
    options: SharedOptions<K, S>,
}

impl<K, S> UpdateStateDStream<K, S> {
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
}

impl<K, S> std::ops::Deref for UpdateStateDStream<K, S> {
    type Target = DStream<(K, S)>;
    fn deref(&self) -> &Self::Target {
        &self.stream
    }
}

impl<K, S> From<UpdateStateDStream<K, S>> for DStream<(K, S)> {
    fn from(updated: UpdateStateDStream<K, S>) -> Self {
        updated.stream
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// In each batch, calls `f` once for every key that has new values or state, and emits the
    /// whole state. Values are in input order; returning `None` removes the key.
    ///
    /// A batch costs what all keys held cost. [`map_with_state`](Self::map_with_state) does not.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 1), ('a', 2)], vec![('b', 5)]], |pairs| {
    ///     pairs
    ///         .update_state_by_key(|_key, values, total| Some(total.unwrap_or(0) + values.iter().sum::<u64>()))
    ///         .into()
    /// });
    /// assert_eq!(output, [vec![('a', 3)], vec![('a', 3), ('b', 5)]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn update_state_by_key<S: Storable>(
        &self,
        f: impl FnMut(&K, Vec<V>, Option<S>) -> Option<S> + Clone + Send + 'static,
    ) -> UpdateStateDStream<K, S> {
        let options = StateOptions::shared();
        let final_options = options.clone();
        let stream = self.stage("update_state_by_key", |pairs| {
            let spec = NodeSpec::gathering(Order::PerKey).with_state("update_state_by_key");
            pairs.by_key().operator(spec, move |assembly| {
                let mut keys = assembly.state.keyed::<K, PerKey<V, S>>();
                let initial = final_options.lock().initial_share(assembly);
                keys.insert_all(initial, |state, key| key.state.set(Some(state)));
                UpdateState { f: f.clone(), keys }
            })
        });
        UpdateStateDStream { stream: stream.partitioned(true), options }
    }
}
