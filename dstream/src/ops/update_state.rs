use std::hash::BuildHasher;

use foldhash::HashMap;

use super::map_with_state::{Options, SharedOptions};
use crate::plan::Spec;
use crate::runtime::{Context, Flow, Operator, Port, Restore};
use crate::{Changes, DStream, Key, Origin, Storable, codec};

struct Entry<V, S> {
    state: Option<S>,
    values: Vec<V>,
    /// A hash of the encoding that was saved last. The function sees every key in every batch, so
    /// this is how one that it left alone is told from one that it changed.
    saved: Option<u64>,
}

impl<V, S> Default for Entry<V, S> {
    fn default() -> Self {
        Self { state: None, values: Vec::new(), saved: None }
    }
}

struct UpdateState<K, V, S, F> {
    f: F,
    options: SharedOptions<K, S>,
    entries: HashMap<K, Entry<V, S>>,
    removed: Vec<K>,
    /// Whether the function has run since the last save.
    may_have_changed: bool,
}

fn fingerprint<S: Storable>(state: &S, scratch: &mut Vec<u8>) -> Result<u64, codec::CodecError> {
    static KEYS: std::sync::LazyLock<std::hash::RandomState> =
        std::sync::LazyLock::new(Default::default);
    scratch.clear();
    codec::encode(state, scratch).map(|()| KEYS.hash_one(&*scratch))
}

impl<K: Key, V: 'static, S: Storable, F> Operator<(K, V)> for UpdateState<K, V, S, F>
where
    F: FnMut(&K, Vec<V>, Option<S>) -> Option<S> + 'static,
{
    type Out = (K, S);

    fn push(
        &mut self,
        _: &Context,
        _: &Origin,
        chunk: &mut Vec<(K, V)>,
        _: &mut Port<(K, S)>,
    ) -> Flow {
        chunk
            .drain(..)
            .for_each(|(key, value)| self.entries.entry(key).or_default().values.push(value));
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<(K, S)>) -> Flow {
        self.may_have_changed = true;
        let (origin, mut flow) = (Origin::new(cx.index() as u64), Ok(()));
        self.entries.retain(|key, entry| {
            entry.state = (self.f)(key, std::mem::take(&mut entry.values), entry.state.take());
            match &entry.state {
                Some(state) if flow.is_ok() => {
                    flow = out.give(&origin, (key.clone(), state.clone()))
                }
                None if entry.saved.is_some() => self.removed.push(key.clone()),
                _ => {}
            }
            entry.state.is_some()
        });
        self.entries.shrink_to(4 * self.entries.len());
        flow.and_then(|()| out.flush(&origin))
    }

    fn restore(&mut self, cx: &Context, mut from: Restore<'_>) -> Flow {
        for (key, state) in self.options.lock().initial(cx, &from) {
            self.entries.entry(key).or_default().state = Some(state);
        }
        let mut scratch = Vec::new();
        from.load(
            |key| cx.owns(key),
            |key, state| {
                let saved = fingerprint(&state, &mut scratch).ok();
                self.entries.insert(key, Entry { state: Some(state), values: Vec::new(), saved });
            },
        )
    }

    fn save(&mut self, _: &Context, changes: &mut Changes) -> Flow {
        self.removed.drain(..).try_for_each(|key| changes.remove(&key))?;
        let (mut scratch, may_have_changed) =
            (Vec::new(), std::mem::take(&mut self.may_have_changed));
        for (key, entry) in self.entries.iter_mut().take_while(|_| may_have_changed) {
            let Some(state) = &entry.state else { continue };
            let now = fingerprint(state, &mut scratch)?;
            if entry.saved.replace(now) != Some(now) {
                changes.put(key, state)?;
            }
        }
        Ok(())
    }

    fn state_size(&self) -> usize {
        self.entries.len()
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
        self.stream.configure("initial_state", || self.options.lock().initial.extend(state));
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
        let (kind, options) = ("update_state_by_key", Options::shared());
        let shared = options.clone();
        let stream = self.by_key().unary(Spec::new(kind).stored(kind), move |_| UpdateState {
            f: f.clone(),
            options: shared.clone(),
            entries: HashMap::default(),
            removed: Vec::new(),
            may_have_changed: true,
        });
        UpdateStateDStream { stream: stream.composed(kind, self).partitioned(true), options }
    }
}
