//! The window that keeps partial results: a queue of panes, each with one value for each of its keys.

use std::time::Duration;

use microbeat_clock::Time;

use super::window::horizon;
use crate::batch::Origin;
use crate::data::{Data, Key, Storable};
use crate::error::Flow;
use crate::exchange::KeyOrder;
use crate::graph::{NodeSpec, Order};
use crate::state::{Keyed, Pane, ReducedPanes, Timer, Value, key_state};
use crate::stream::DStream;
use crate::worker::{Closing, Operator, Port};

key_state! {
    /// A key's part of a pane that spans several batches and has not ended.
    struct OpenPane<V> {
        open_value: Value<V>,
        open_until: Timer,
    }
}

struct ReduceWindow<K, V, F, G> {
    length: Duration,
    slide: Duration,
    /// The longest span that every window is a whole number of.
    pane_length: Duration,
    reduce: F,
    /// The batch's pairs, one for each key.
    arrived: Vec<(K, V)>,
    open_pane: Keyed<K, OpenPane<V>>,
    /// Those that have ended, by that time.
    panes: ReducedPanes<K, V, F, G>,
}

impl<K: Key, V: Storable, F: FnMut(V, V) -> V, G: FnMut(V, V) -> V> ReduceWindow<K, V, F, G> {
    fn add_batch(&mut self, closing: &Closing<'_>) -> Flow {
        let end = closing.time().ceil(self.pane_length, closing.zero);
        // A pane whose end was jumped must end before the next begins.
        self.end_open_pane(closing.time())?;
        if end == closing.time() && self.open_pane.first_timer().is_none() {
            self.panes.push(end, &mut self.arrived);
            return Ok(());
        }
        self.open_pane.update_each(&mut self.arrived, |_, value, pane| {
            let so_far = pane.open_value.get_mut();
            *so_far = Some(match so_far.take() {
                Some(so_far) => (self.reduce)(so_far, value),
                None => value,
            });
            pane.open_until.set(Some(end));
            Ok(())
        })?;
        self.end_open_pane(closing.time() + Duration::from_micros(1))
    }

    /// Moves the open pane to the queue if it ends before `limit`.
    fn end_open_pane(&mut self, limit: Time) -> Flow {
        let mut ended = Pane { time: Time::MIN, items: Vec::new() };
        self.open_pane.fire(limit, KeyOrder::Any, |key, pane| {
            ended.time = pane.open_until.get().unwrap_or(ended.time);
            ended.items.extend(pane.open_value.get_mut().take().map(|value| (key.clone(), value)));
            pane.open_until.set(None);
            Ok(())
        })?;
        self.panes.push(ended.time, &mut ended.items);
        Ok(())
    }
}

impl<K: Key, V: Storable, F, G> Operator<(K, V)> for ReduceWindow<K, V, F, G>
where
    F: FnMut(V, V) -> V + 'static,
    G: FnMut(V, V) -> V + 'static,
{
    type Out = (K, V);

    fn push(&mut self, _: &Origin, chunk: &mut Vec<(K, V)>, _: &mut Port<(K, V)>) -> Flow {
        self.arrived.append(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing<'_>, out: &mut Port<(K, V)>) -> Flow {
        let horizon = horizon(closing, self.length, self.slide);
        if closing.time() <= horizon {
            self.arrived.clear();
        }
        self.add_batch(closing)?;
        // This comes second, so that a key that stays is not freed and made anew.
        self.panes.drop_through(horizon);
        if !closing.is_due {
            return Ok(());
        }
        out.give_by_key(self.panes.totals().iter(), |(key, _)| key)
    }
}

pub(crate) fn common_divisor(a: Duration, b: Duration) -> Duration {
    if b.is_zero() {
        a
    } else {
        common_divisor(b, Duration::from_nanos_u128(a.as_nanos() % b.as_nanos()))
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// Reduces each key's values in the [`window`](Self::window) to one. `f` must be associative
    /// and commutative.
    ///
    /// It keeps partial results, not records. The average cost of a slide does not grow with the
    /// window's length, though one slide in each length does that length's share of it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![('a', 5)], vec![('a', 3)], vec![], vec![]], |pairs| {
    ///     pairs.reduce_by_key_and_window(std::cmp::max, secs(2), secs(1))
    /// });
    /// assert_eq!(output, [vec![('a', 5)], vec![('a', 5)], vec![('a', 3)], vec![]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn reduce_by_key_and_window(
        &self,
        f: impl FnMut(V, V) -> V + Clone + Send + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self {
        self.reduce_window(f, None::<fn(V, V) -> V>, length, slide)
    }

    /// The same answer as [`reduce_by_key_and_window`](Self::reduce_by_key_and_window), with every
    /// slide at the same cost. `inverse(f(a, b), b)` must be `a`. A key that leaves the window is gone.
    #[track_caller]
    pub fn reduce_by_key_and_window_with_inverse(
        &self,
        f: impl FnMut(V, V) -> V + Clone + Send + 'static,
        inverse: impl FnMut(V, V) -> V + Clone + Send + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self {
        self.reduce_window(f, Some(inverse), length, slide)
    }

    #[track_caller]
    fn reduce_window(
        &self,
        reduce: impl FnMut(V, V) -> V + Clone + Send + 'static,
        inverse: Option<impl FnMut(V, V) -> V + Clone + Send + 'static>,
        length: Duration,
        slide: Duration,
    ) -> Self {
        self.stage("reduce_by_key_and_window", |pairs| {
            let spec =
                NodeSpec::gathering(Order::Any).with_window("reducing window", length, slide);
            let totals =
                pairs.reduce_by_key(reduce.clone()).operator(spec, move |assembly| ReduceWindow {
                    length,
                    slide,
                    pane_length: common_divisor(length, slide),
                    reduce: reduce.clone(),
                    arrived: Vec::new(),
                    open_pane: assembly.state.keyed(),
                    panes: assembly.state.reduced_panes(reduce.clone(), inverse.clone()),
                });
            totals.partitioned(true)
        })
    }
}

impl<T: Data> DStream<T> {
    /// Reduces the [`window`](Self::window) to one record, or to none if it is empty.
    #[track_caller]
    pub fn reduce_by_window(
        &self,
        f: impl FnMut(T, T) -> T + Clone + Send + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self
    where
        T: Storable,
    {
        self.reduce_whole_window(f, None::<fn(T, T) -> T>, length, slide)
    }

    /// The same answer as [`reduce_by_window`](Self::reduce_by_window). `inverse(f(a, b), b)` must be `a`.
    #[track_caller]
    pub fn reduce_by_window_with_inverse(
        &self,
        f: impl FnMut(T, T) -> T + Clone + Send + 'static,
        inverse: impl FnMut(T, T) -> T + Clone + Send + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self
    where
        T: Storable,
    {
        self.reduce_whole_window(f, Some(inverse), length, slide)
    }

    /// The number of records in the [`window`](Self::window), also when it is 0.
    #[track_caller]
    pub fn count_by_window(&self, length: Duration, slide: Duration) -> DStream<u64> {
        self.stage("count_by_window", |records| {
            records.count().reduce_by_window_with_inverse(|a, b| a + b, |a, b| a - b, length, slide)
        })
    }

    /// Each distinct record in the [`window`](Self::window), and how often it occurs.
    #[track_caller]
    pub fn count_by_value_and_window(&self, length: Duration, slide: Duration) -> DStream<(T, u64)>
    where
        T: Key,
    {
        self.stage("count_by_value_and_window", |records| {
            let ones = records.map(|record| (record, 1));
            ones.reduce_by_key_and_window_with_inverse(|a, b| a + b, |a, b| a - b, length, slide)
        })
    }

    #[track_caller]
    fn reduce_whole_window(
        &self,
        reduce: impl FnMut(T, T) -> T + Clone + Send + 'static,
        inverse: Option<impl FnMut(T, T) -> T + Clone + Send + 'static>,
        length: Duration,
        slide: Duration,
    ) -> Self
    where
        T: Storable,
    {
        self.stage("reduce_by_window", |records| {
            let batch_totals = records.reduce(reduce.clone()).key_by(|_| ());
            batch_totals.reduce_window(reduce, inverse, length, slide).map(|((), total)| total)
        })
    }
}
