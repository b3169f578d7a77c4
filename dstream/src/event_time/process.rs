//! A keyed function that gets records and its own timers in the order of event time.

use std::time::Duration;

use microbeat_clock::Time;

use super::gate::Limits;
use super::results::EventResults;
use super::stage::{Late, timed_state};
use super::stream::EventStream;
use super::watermark::{HoldBack, Watermarks};
use crate::batch::Origin;
use crate::data::{Data, Key, Storable};
use crate::error::Flow;
use crate::graph::{NodeId, NodeSpec, Order};
use crate::ops::State;
use crate::state::{Keyed, List, Timer, Value, key_state};
use crate::worker::{Closing, Operator, Port};

/// Why the function of [`EventStream::process`] is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call<V> {
    /// The key's next record.
    Record(V),
    /// The timer that was set for this event time. It comes after the records of that time.
    Timer(Time),
    /// The timer that was set for this batch time.
    BatchTimer(Time),
}

/// What the function of [`EventStream::process`] can do for its key, besides changing its state.
pub struct KeyContext<'a, U> {
    time: Time,
    emitted: &'a mut Vec<(Time, U)>,
    timers: &'a mut List<()>,
    batch_timers: &'a mut List<()>,
    accepts_timers: bool,
}

impl<U> KeyContext<'_, U> {
    /// The event time of the call, which never goes back for a key: that of the record or the timer,
    /// or for a batch timer the watermark. It is also the time of what is emitted.
    pub fn time(&self) -> Time {
        self.time
    }

    /// Emits a record.
    pub fn emit(&mut self, record: U) {
        self.emitted.push((self.time, record));
    }

    /// Asks for a call once the watermark has passed `time`. A key has one timer for each time.
    ///
    /// When input ends for good, all timers fire. So that this ends, a timer after the latest event
    /// time and after the key's last record can then set no new one.
    pub fn set_timer(&mut self, time: Time) {
        if self.accepts_timers {
            set(self.timers, time);
        }
    }

    /// Cancels the timer for `time`, if there is one.
    pub fn cancel_timer(&mut self, time: Time) {
        self.timers.remove(time);
    }

    /// Asks for a call in the first batch whose time is `time` or later, even if no input comes.
    /// [`State::time`] is the time of this batch. Like a timeout, the call waits until the input that
    /// was waiting at that time has been read.
    pub fn set_batch_timer(&mut self, time: Time) {
        set(self.batch_timers, time);
    }

    /// Cancels the batch timer for `time`, if there is one.
    pub fn cancel_batch_timer(&mut self, time: Time) {
        self.batch_timers.remove(time);
    }
}

fn set(timers: &mut List<()>, time: Time) {
    if !timers.has(time) {
        timers.insert(time, ());
    }
}

key_state! {
    struct PerKey<V, S> {
        state: Value<S>,
        /// Records that wait for the watermark.
        waiting: List<V>,
        timers: List<()>,
        batch_timers: List<()>,
        /// The time of the first record or timer.
        next: Timer,
    }
}

key_state! {
    /// A table has one queue of timers, so those of batch time are queued in another.
    struct BatchQueue {
        next_batch_timer: Timer,
    }
}

struct Process<K, V, S, U, F> {
    caller: Caller<U, F>,
    watermarks: Watermarks,
    sources: Vec<NodeId>,
    keys: Keyed<K, PerKey<V, S>>,
    batch_queue: Keyed<K, BatchQueue>,
}

/// Calls the user's function, one key at a time.
struct Caller<U, F> {
    f: F,
    batch_time: Time,
    /// The latest event time, once input has ended for good.
    end_of_input: Option<Time>,
    emitted: Vec<(Time, U)>,
}

impl<U: Data, F> Caller<U, F> {
    /// Makes the calls for all of a key's records and timers before `watermark`. None has a time
    /// before `now`.
    fn catch_up<K, V, S>(
        &mut self,
        key: &K,
        state: &mut PerKey<V, S>,
        mut now: Time,
        watermark: Time,
    ) -> Flow
    where
        F: FnMut(&K, Call<V>, &mut State<'_, S>, &mut KeyContext<'_, U>),
    {
        loop {
            let next_record = state.waiting.first_time().unwrap_or(Time::MAX);
            if let Some((time, ())) = state.timers.pop_before(watermark.min(next_record)) {
                now = now.max(time);
                self.call(key, Call::Timer(time), state, now);
                if state.timers.has(time) {
                    return Err(format!(
                        "the timer for {} has set itself again, and would never end",
                        time.rfc3339()
                    )
                    .into());
                }
            } else if let Some((time, record)) = state.waiting.pop_before(watermark) {
                now = now.max(time);
                self.call(key, Call::Record(record), state, now);
            } else {
                state.set_next();
                return Ok(());
            }
        }
    }

    fn call<K, V, S>(&mut self, key: &K, call: Call<V>, state: &mut PerKey<V, S>, time: Time)
    where
        F: FnMut(&K, Call<V>, &mut State<'_, S>, &mut KeyContext<'_, U>),
    {
        // The results of a window can be later than all input.
        let is_past_the_end = state.waiting.first_time().is_none()
            && matches!(call, Call::Timer(time) if self.end_of_input.is_some_and(|end| time > end));
        let mut context = KeyContext {
            time,
            emitted: &mut self.emitted,
            timers: &mut state.timers,
            batch_timers: &mut state.batch_timers,
            accepts_timers: !is_past_the_end,
        };
        (self.f)(key, call, &mut State::new(state.state.get_mut(), self.batch_time), &mut context);
    }
}

impl<V, S> PerKey<V, S> {
    fn set_next(&mut self) {
        self.next.set(self.waiting.first_time().into_iter().chain(self.timers.first_time()).min());
    }
}

impl<K: Key, V: Storable, S: Storable, U: Data, F> Process<K, V, S, U, F>
where
    F: FnMut(&K, Call<V>, &mut State<'_, S>, &mut KeyContext<'_, U>),
{
    /// Makes the calls that are due as the watermark moves from `previous` to `watermark`.
    fn fire_event_time(
        &mut self,
        previous: Time,
        watermark: Time,
        origin: Origin,
        out: &mut Port<(Time, U)>,
    ) -> Flow {
        let mut requeued = Vec::new();
        self.keys.fire(watermark, out.key_order(), |key, state| {
            let first_batch_timer = state.batch_timers.first_time();
            self.caller.catch_up(key, state, previous, watermark)?;
            if state.batch_timers.first_time() != first_batch_timer {
                requeued.push((key.clone(), state.batch_timers.first_time()));
            }
            self.caller.emitted.drain(..).try_for_each(|record| out.give(&origin, record))
        })?;
        self.batch_queue.insert_all(requeued, |first, queued| queued.next_batch_timer.set(first));
        out.flush(&origin)
    }

    /// Fires the batch timers up to `through`, at the event time `now`. Any that these calls set wait
    /// for the next batch.
    fn fire_batch_time(
        &mut self,
        through: Time,
        now: Time,
        origin: Origin,
        out: &mut Port<(Time, U)>,
    ) -> Flow {
        let limit = through + Duration::from_micros(1);
        let mut due_keys = Vec::new();
        self.batch_queue.fire(limit, out.key_order(), |key, queued| {
            queued.next_batch_timer.set(None);
            due_keys.push((key.clone(), ()));
            Ok(())
        })?;
        let mut requeued = Vec::new();
        self.keys.update_each(&mut due_keys, |key, (), state| {
            for time in state.batch_timers.times_before(limit) {
                // An earlier call may have cancelled it.
                if state.batch_timers.remove(time).is_some() {
                    self.caller.call(key, Call::BatchTimer(time), state, now);
                }
            }
            state.set_next();
            requeued.push((key.clone(), state.batch_timers.first_time()));
            self.caller.emitted.drain(..).try_for_each(|record| out.give(&origin, record))
        })?;
        self.batch_queue.insert_all(requeued, |first, queued| queued.next_batch_timer.set(first));
        out.flush(&origin)
    }
}

impl<K: Key, V: Storable, S: Storable, U: Data, F> Operator<(K, (Time, V))>
    for Process<K, V, S, U, F>
where
    F: FnMut(&K, Call<V>, &mut State<'_, S>, &mut KeyContext<'_, U>) + 'static,
{
    type Out = (Time, U);

    fn push(
        &mut self,
        _: &Origin,
        chunk: &mut Vec<(K, (Time, V))>,
        _: &mut Port<(Time, U)>,
    ) -> Flow {
        self.keys.update_each(chunk, |_, (time, record), state| {
            state.waiting.insert(time, record);
            state.next.set_no_later_than(time);
            Ok(())
        })
    }

    fn close(&mut self, closing: &Closing<'_>, out: &mut Port<(Time, U)>) -> Flow {
        self.caller.batch_time = closing.time();
        let previous = self.watermarks.previous();
        let mut now = self.watermarks.current();
        if closing.cutoff.batch.last {
            // Batch timers need an event time, so the watermark halts for them where input ends.
            now = previous.max(self.watermarks.from_gate.get().input.latest);
            self.caller.end_of_input = Some(now);
        }
        let origin = out.closing_origin();
        self.fire_event_time(previous, now, origin.under(0), out)?;
        // Later batches of a stop only flush windows, and what was emitted in them would be late.
        if previous != Time::MAX {
            self.fire_batch_time(closing.caught_up(&self.sources), now, origin.under(1), out)?;
        }
        if closing.cutoff.batch.last {
            self.fire_event_time(now, Time::MAX, origin.under(2), out)?;
        }
        self.watermarks.publish(HoldBack::default());
        Ok(())
    }
}

impl<K: Key, V: Storable> EventStream<(K, V)> {
    /// Calls `f` for each key's records and timers, in the order of their event times, with the key's
    /// state. Through its [`KeyContext`], `f` emits any number of records, and sets and cancels timers.
    ///
    /// A record waits until the watermark has passed it, and one that is before the watermark is late.
    /// Records of one time come in the order that they were read. State and timers are in the checkpoint,
    /// and a key is forgotten once it has neither.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// // Tells of a sensor that is silent for ten seconds.
    /// let output = run(vec![vec![('a', 5), ('a', 0), ('b', 30)]], |pings| {
    ///     let pings = pings.event_time(|&(_, second)| Time::from_millis(second * 1000), secs(5));
    ///     let silent = pings.process(|sensor, call, deadline: &mut State<Time>, context| {
    ///         if let Some(old) = deadline.remove() {
    ///             context.cancel_timer(old);
    ///         }
    ///         match call {
    ///             Call::Record(_) => {
    ///                 deadline.update(context.time() + secs(10));
    ///                 context.set_timer(context.time() + secs(10));
    ///             }
    ///             _ => context.emit((*sensor, context.time().as_millis())),
    ///         }
    ///     });
    ///     silent.into()
    /// });
    /// assert_eq!(output, [[('a', 15_000)]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn process<S: Storable, U: Data>(
        &self,
        f: impl FnMut(&K, Call<V>, &mut State<'_, S>, &mut KeyContext<'_, U>) + Clone + Send + 'static,
    ) -> EventResults<U, Late<K, V>> {
        let gated = self.gate("process", Limits::strict);
        let gate = gated.gate.clone();
        let spec = timed_state(NodeSpec::gathering(Order::PerKey), "process");
        gated.timed_results(gated.by_key().operator(spec, move |assembly| Process {
            caller: Caller {
                f: f.clone(),
                batch_time: Time::MIN,
                end_of_input: None,
                emitted: Vec::new(),
            },
            watermarks: gate.watermarks(assembly),
            sources: assembly.services.plan.sources_of(assembly.node),
            keys: assembly.state.keyed_for_span(Duration::from_secs(1)),
            batch_queue: assembly.state.keyed(),
        }))
    }
}
