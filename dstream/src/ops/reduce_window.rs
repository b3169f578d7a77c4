//! The window that keeps partial results.
//!
//! It is a queue of panes, each holding one value for each of its keys. With an inverse, a pane
//! that leaves is subtracted from its keys' totals. Without one, the queue is two stacks: each key
//! has a total for the newer panes and one for the older, and an older pane holds, in place of its
//! own values, what that total becomes when it leaves. When the older stack runs out the newer is
//! turned over, so each value is reduced twice in all, whatever the window's length.

use std::collections::VecDeque;
use std::time::Duration;

use hashbrown::HashTable;
use microbeat_clock::Time;

use super::panes::Panes;
use crate::plan::NodeId;
use crate::runtime::{Context, Flow, Operator, Port, Restore, Router};
use crate::{Changes, DStream, Data, Key, Origin, Storable};

/// A key's index in `slots`.
type SlotId = u32;

struct Slot<K, V> {
    /// `None` while the slot is free.
    key: Option<K>,
    /// How many panes have the key.
    panes: u32,
    /// Where the key is in the newest pane, if it is in that pane at all.
    position: u32,
    older: Option<V>,
    newer: Option<V>,
}

struct Pane<V> {
    end: Time,
    slots: Vec<SlotId>,
    values: Vec<Option<V>>,
}

struct ReduceWindow<K, V, F, G> {
    node: NodeId,
    panes: Panes,
    /// The longest span that every window is a whole number of.
    pane_length: Duration,
    reduce: F,
    inverse: Option<G>,
    arrived: Vec<(K, V)>,
    index: HashTable<SlotId>,
    slots: Vec<Slot<K, V>>,
    free: Vec<SlotId>,
    /// Oldest first. The first `older` of them are the older stack.
    queue: VecDeque<Pane<V>>,
    older: usize,
}

#[inline]
fn reduce_into<V>(total: &mut Option<V>, value: V, reduce: &mut impl FnMut(V, V) -> V) {
    *total = Some(match total.take() {
        Some(so_far) => reduce(so_far, value),
        None => value,
    });
}

impl<K: Key, V: Storable, F: FnMut(V, V) -> V, G: FnMut(V, V) -> V> ReduceWindow<K, V, F, G> {
    fn slot_of(&mut self, router: &Router, key: K) -> SlotId {
        let (hash, slots) = (router.hash(&key), &mut self.slots);
        if let Some(&id) =
            self.index.find(hash, |&id| slots[id as usize].key.as_ref() == Some(&key))
        {
            return id;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            slots.push(Slot { key: None, panes: 0, position: 0, older: None, newer: None });
            SlotId::try_from(slots.len() - 1).expect("a worker's window has fewer than 2^32 keys")
        });
        slots[id as usize].key = Some(key);
        self.index.insert_unique(hash, id, |&id| {
            slots[id as usize].key.as_ref().map_or(0, |key| router.hash(key))
        });
        id
    }

    fn add(&mut self, cx: &Context, time: Time, pairs: impl ExactSizeIterator<Item = (K, V)>) {
        let end = time.ceil(self.pane_length, cx.zero.get());
        let mut pane = self.queue.pop_back_if(|newest| newest.end == end).unwrap_or_else(|| Pane {
            end,
            slots: Vec::with_capacity(pairs.len()),
            values: Vec::with_capacity(pairs.len()),
        });
        for (key, value) in pairs {
            let id = self.slot_of(&cx.router, key);
            let slot = &mut self.slots[id as usize];
            reduce_into(&mut slot.newer, value.clone(), &mut self.reduce);
            if pane.slots.get(slot.position as usize) == Some(&id) {
                reduce_into(&mut pane.values[slot.position as usize], value, &mut self.reduce);
            } else {
                (slot.position, slot.panes) = (pane.slots.len() as u32, slot.panes + 1);
                pane.slots.push(id);
                pane.values.push(Some(value));
            }
        }
        self.queue.push_back(pane);
    }

    /// Moves every pane that is complete at `now` to the older stack.
    fn turn_over(&mut self, now: Time) {
        self.older = self.queue.iter().take_while(|pane| pane.end < now).count();
        for pane in self.queue.range_mut(..self.older).rev() {
            for (&id, value) in pane.slots.iter().zip(&mut pane.values) {
                let (slot, own) = (&mut self.slots[id as usize], value.take());
                (slot.newer, *value) = (None, slot.older.clone());
                slot.older = own.into_iter().chain(slot.older.take()).reduce(&mut self.reduce);
            }
        }
        for pane in self.queue.range(self.older..) {
            pane.slots
                .iter()
                .zip(&pane.values)
                .for_each(|(&id, value)| self.slots[id as usize].newer = value.clone());
        }
    }

    fn expire(&mut self, cx: &Context, horizon: Time) {
        while self.queue.front().is_some_and(|pane| pane.end <= horizon) {
            if self.inverse.is_none() && self.older == 0 {
                self.turn_over(cx.time());
            }
            self.older = self.older.saturating_sub(1);
            let pane = self.queue.pop_front().expect("there is a front");
            for (id, value) in pane.slots.into_iter().zip(pane.values) {
                let slot = &mut self.slots[id as usize];
                slot.panes -= 1;
                match &mut self.inverse {
                    _ if slot.panes == 0 => self.release(&cx.router, id),
                    Some(inverse) => {
                        slot.newer = slot
                            .newer
                            .take()
                            .zip(value)
                            .map(|(total, leaving)| inverse(total, leaving))
                    }
                    None => slot.older = value,
                }
            }
        }
    }

    fn release(&mut self, router: &Router, id: SlotId) {
        let slot = &mut self.slots[id as usize];
        (slot.older, slot.newer) = (None, None);
        let key = slot.key.take().expect("a slot in a pane has a key");
        self.index
            .find_entry(router.hash(&key), |&other| other == id)
            .expect("every key is in the index")
            .remove();
        self.free.push(id);
    }

    /// Renumbers the slots after a burst of keys has left, so that a slide costs what the window holds.
    fn compact(&mut self) {
        if self.free.len() <= 1024 + 3 * self.index.len() {
            return;
        }
        let count = |next: &mut SlotId, slot: &Slot<K, V>| {
            Some(std::mem::replace(next, *next + SlotId::from(slot.key.is_some())))
        };
        let renumbered: Vec<SlotId> = self.slots.iter().scan(0, count).collect();
        let in_panes = self.queue.iter_mut().flat_map(|pane| &mut pane.slots);
        self.index.iter_mut().chain(in_panes).for_each(|id| *id = renumbered[*id as usize]);
        self.slots.retain(|slot| slot.key.is_some());
        self.slots.shrink_to_fit();
        self.free = Vec::new();
    }
}

impl<K: Key, V: Storable, F, G> Operator<(K, V)> for ReduceWindow<K, V, F, G>
where
    F: FnMut(V, V) -> V + 'static,
    G: FnMut(V, V) -> V + 'static,
{
    type Out = (K, V);

    fn push(
        &mut self,
        _: &Context,
        _: &Origin,
        chunk: &mut Vec<(K, V)>,
        _: &mut Port<(K, V)>,
    ) -> Flow {
        self.arrived.append(chunk);
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<(K, V)>) -> Flow {
        let (mut arrived, horizon) = (std::mem::take(&mut self.arrived), self.panes.horizon(cx));
        if !arrived.is_empty() && cx.time() > horizon {
            self.panes.store(cx, &arrived)?;
            self.add(cx, cx.time(), arrived.drain(..));
            self.arrived = arrived;
        }
        // After adding, so that a key that stays is not freed and made anew.
        self.expire(cx, horizon);
        self.compact();
        if !cx.is_due(self.node) {
            return Ok(());
        }
        let totals = self.slots.iter().filter_map(|slot| {
            let total = slot
                .older
                .clone()
                .into_iter()
                .chain(slot.newer.clone())
                .reduce(&mut self.reduce)?;
            Some((slot.key.clone()?, total))
        });
        out.give_all(&Origin::new(cx.index() as u64), totals)
    }

    fn restore(&mut self, cx: &Context, from: Restore<'_>) -> Flow {
        for ((time, _), mut pairs) in self.panes.load::<Vec<(K, V)>>(cx, from, |_| true)? {
            pairs.retain(|(key, _)| cx.owns(key));
            self.add(cx, time, pairs.into_iter());
        }
        Ok(())
    }

    fn save(&mut self, cx: &Context, changes: &mut Changes) -> Flow {
        self.panes.save(cx, changes)
    }

    fn state_size(&self) -> usize {
        self.index.len()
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
        self.reduce_by_key(f.clone())
            .slide(f, None::<fn(V, V) -> V>, length, slide)
            .composed("reduce_by_key_and_window", self)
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
        self.reduce_by_key(f.clone())
            .slide(f, Some(inverse), length, slide)
            .composed("reduce_by_key_and_window", self)
    }

    #[track_caller]
    fn slide(
        &self,
        reduce: impl FnMut(V, V) -> V + Clone + Send + 'static,
        inverse: Option<impl FnMut(V, V) -> V + Clone + Send + 'static>,
        length: Duration,
        slide: Duration,
    ) -> Self {
        self.unary(Panes::spec("reducing window", length, slide), move |assembly| ReduceWindow {
            node: assembly.node,
            panes: Panes::new(length, slide),
            pane_length: common_divisor(length, slide),
            reduce: reduce.clone(),
            inverse: inverse.clone(),
            arrived: Vec::new(),
            index: HashTable::new(),
            slots: Vec::new(),
            free: Vec::new(),
            queue: VecDeque::new(),
            older: 0,
        })
        .partitioned(true)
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
        let totals =
            self.reduce(f.clone()).key_by(|_| ()).reduce_by_key_and_window(f, length, slide);
        totals.map(|((), total)| total).composed("reduce_by_window", self)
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
        let totals = self
            .reduce(f.clone())
            .key_by(|_| ())
            .reduce_by_key_and_window_with_inverse(f, inverse, length, slide);
        totals.map(|((), total)| total).composed("reduce_by_window", self)
    }

    /// The number of records in the [`window`](Self::window), also when it is 0.
    #[track_caller]
    pub fn count_by_window(&self, length: Duration, slide: Duration) -> DStream<u64> {
        self.count()
            .reduce_by_window_with_inverse(|a, b| a + b, |a, b| a - b, length, slide)
            .composed("count_by_window", self)
    }

    /// Each distinct record in the [`window`](Self::window), and how often it occurs.
    #[track_caller]
    pub fn count_by_value_and_window(&self, length: Duration, slide: Duration) -> DStream<(T, u64)>
    where
        T: Key,
    {
        self.map(|record| (record, 1))
            .reduce_by_key_and_window_with_inverse(|a, b| a + b, |a, b| a - b, length, slide)
            .composed("count_by_value_and_window", self)
    }
}
