//! The steps of a chain, each as an operator and as a plain calculation on all input, sorted.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_dstream::*;

use super::{Event, at, keyed, secs};
use crate::pipelines::chain;
use crate::sorted;

type Events = EventStream<(u8, Event)>;

/// Spans are in seconds. No result depends on the order among equal times, which is that of arrival.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operator {
    Windows {
        length: u64,
        slide: u64,
        offset: u64,
    },
    Sessions {
        gap: u64,
    },
    Dedup {
        bound: u64,
    },
    Join {
        before: u64,
        after: u64,
        keeps_left: bool,
        keeps_right: bool,
    },
    AsOf,
    /// Emits how long each record came after the one before, and a sum once the key falls silent.
    Process {
        silence: u64,
    },
    FlatMap,
    Lookup,
}

/// How an operator's results get their times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    Events,
    /// A second `event_time`, with the time that `events` would give.
    Restamp,
    /// A second `event_time`, with a window's start or the time of a join's right side.
    RestampEarlier,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) operator: Operator,
    pub(super) link: Link,
}

impl Step {
    /// Adds the step behind `input`. A join has `other` as its right side.
    pub(super) fn build(self, input: &Events, other: &Events, name: &str) -> Events {
        match self.operator {
            Operator::Windows { length, slide, offset } => {
                let windows = EventWindows::sliding(secs(length), secs(slide)).offset(secs(offset));
                let sums = input.map_values(|event| event.value).reduce_by_key(windows, add);
                self.go_on(sums.named(name), move |(span, key, sum)| self.window(span, key, sum))
            }
            Operator::Sessions { gap } => {
                let windows = EventWindows::sessions(secs(gap));
                let sums = input.map_values(|event| event.value).reduce_by_key(windows, add);
                self.go_on(sums.named(name), |(span, key, value)| Event {
                    time: span.end,
                    key,
                    value,
                })
            }
            Operator::Dedup { bound } => {
                self.go_on(input.dedup_within(secs(bound)).named(name), |(_, event)| by_time(event))
            }
            Operator::Join { before, after, keeps_left, keeps_right } => {
                let within = Within { before: secs(before), after: secs(after) };
                match (keeps_left, keeps_right) {
                    (false, false) => self.go_on(
                        input.join_within(other, within).named(name),
                        move |(_, (left, right))| self.pair(Some(left), Some(right)),
                    ),
                    (true, false) => self.go_on(
                        input.left_outer_join_within(other, within).named(name),
                        move |(_, (left, right))| self.pair(Some(left), right),
                    ),
                    (false, true) => self.go_on(
                        input.right_outer_join_within(other, within).named(name),
                        move |(_, (left, right))| self.pair(left, Some(right)),
                    ),
                    (true, true) => self.go_on(
                        input.full_outer_join_within(other, within).named(name),
                        move |(_, (left, right))| self.pair(left, right),
                    ),
                }
            }
            Operator::AsOf => {
                let joined = input.join_as_of(other).named(name);
                self.go_on(joined, |(_, (event, version))| with_version(event, version))
            }
            Operator::Process { silence } => {
                let watched = input.process(move |&key, call, run, context| {
                    watch(secs(silence), key, call, run, context);
                });
                self.go_on(watched.named(name), |event| event)
            }
            Operator::FlatMap => {
                input.flat_map(|(_, event)| spread(event)).key_by(|event| event.key)
            }
            Operator::Lookup => {
                let found = input.lookup(&LookupTable::fixed([(1, 100)]));
                found.map_values(|(event, row)| Event {
                    value: event.value + row.unwrap_or(0),
                    ..event
                })
            }
        }
    }

    /// What [`build`](Self::build) must give.
    pub(super) fn model(self, input: &[Event], other: &[Event]) -> Vec<Event> {
        let mut input = input.to_vec();
        input.sort_by_key(|event| (event.key, event.time));
        let runs = |gap| input.chunk_by(move |a, b| a.key == b.key && b.time <= a.time + secs(gap));
        let mut results = Vec::new();
        match self.operator {
            Operator::Windows { length, slide, offset } => {
                let mut sums = BTreeMap::new();
                for event in &input {
                    let second = event.time.as_micros().div_euclid(1_000_000);
                    for start in second - length as i64 + 1..=second {
                        if (start - offset as i64) % slide as i64 == 0 {
                            *sums.entry((at(start), event.key)).or_default() += event.value;
                        }
                    }
                }
                for ((start, key), sum) in sums {
                    results.push(self.window(Span { start, end: start + secs(length) }, key, sum));
                }
            }
            Operator::Sessions { gap } => results.extend(runs(gap).map(|run| sum_after(run, gap))),
            Operator::Dedup { bound } => {
                for &event in &input {
                    let covers = |kept: &Event| {
                        kept.key == event.key && event.time <= kept.time + secs(bound)
                    };
                    if !results.last().is_some_and(covers) {
                        results.push(by_time(event));
                    }
                }
            }
            Operator::Join { before, after, keeps_left, keeps_right } => {
                let matches = |left: &Event, right: &Event| {
                    let times = left.time - secs(before)..=left.time + secs(after);
                    left.key == right.key && times.contains(&right.time)
                };
                for left in &input {
                    for right in other.iter().filter(|right| matches(left, right)) {
                        results.push(self.pair(Some(*left), Some(*right)));
                    }
                    if keeps_left && !other.iter().any(|right| matches(left, right)) {
                        results.push(self.pair(Some(*left), None));
                    }
                }
                for right in other {
                    if keeps_right && !input.iter().any(|left| matches(left, right)) {
                        results.push(self.pair(None, Some(*right)));
                    }
                }
            }
            Operator::AsOf => {
                for &event in &input {
                    let is_known =
                        |other: &&Event| other.key == event.key && other.time <= event.time;
                    results.push(with_version(event, other.iter().filter(is_known).max().copied()));
                }
            }
            Operator::Process { silence } => {
                for run in runs(silence) {
                    let mut previous = run[0].time;
                    for &event in run {
                        results
                            .push(Event { value: event.time.since(previous).as_secs(), ..event });
                        previous = event.time;
                    }
                    results.push(sum_after(run, silence));
                }
            }
            Operator::FlatMap => results.extend(input.iter().copied().flat_map(spread)),
            Operator::Lookup => {
                for &event in &input {
                    let row = if event.key == 1 { 100 } else { 0 };
                    results.push(Event { value: event.value + row, ..event });
                }
            }
        }
        sorted(results)
    }

    fn go_on<R: Data, L>(
        self,
        results: EventResults<R, L>,
        to_event: impl Fn(R) -> Event + Clone + Send + 'static,
    ) -> Events {
        match self.link {
            Link::Events => results.events().map(to_event).key_by(|event| event.key),
            Link::Restamp | Link::RestampEarlier => keyed(&results.map(to_event), 0),
        }
    }

    fn window(self, span: Span, key: u8, value: u64) -> Event {
        let last_instant = span.end - Duration::from_micros(1);
        let time = if self.link == Link::RestampEarlier { span.start } else { last_instant };
        Event { time, key, value }
    }

    fn pair(self, left: Option<Event>, right: Option<Event>) -> Event {
        let timed = if self.link == Link::RestampEarlier { right.or(left) } else { left.or(right) };
        let value_of = |side: Option<Event>| side.map_or(0, |event| event.value + 1);
        Event { value: chain(value_of(left), value_of(right)), ..timed.unwrap() }
    }
}

fn add(a: u64, b: u64) -> u64 {
    a + b
}

/// Gives all events of one time the same value.
fn by_time(event: Event) -> Event {
    Event { value: event.time.as_millis().rem_euclid(1009) as u64, ..event }
}

fn with_version(event: Event, version: Option<Event>) -> Event {
    let version = version.map_or(0, |version| by_time(version).value + 1);
    Event { value: chain(event.value, version), ..event }
}

fn spread(event: Event) -> Vec<Event> {
    match event.key {
        0 => vec![event, Event { key: 1, ..event }],
        1 => vec![Event { key: 2, ..event }],
        _ => Vec::new(),
    }
}

fn sum_after(run: &[Event], gap: u64) -> Event {
    let last = run[run.len() - 1];
    Event {
        time: last.time + secs(gap),
        key: last.key,
        value: run.iter().map(|event| event.value).sum(),
    }
}

/// `run` has the time of the key's last record, and the sum since it was last silent.
fn watch(
    silence: Duration,
    key: u8,
    call: Call<Event>,
    run: &mut State<Event>,
    context: &mut KeyContext<Event>,
) {
    let time = context.time();
    let so_far = run.remove().unwrap_or(Event { time, key, value: 0 });
    let Call::Record(event) = call else {
        return context.emit(Event { time, ..so_far });
    };
    context.cancel_timer(so_far.time + silence);
    context.set_timer(time + silence);
    context.emit(Event { time, key, value: time.since(so_far.time).as_secs() });
    run.update(Event { time, key, value: so_far.value + event.value });
}
