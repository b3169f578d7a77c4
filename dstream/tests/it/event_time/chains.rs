//! Random partitions through random chains of operators, with crashes and changing workers.
//!
//! `PROPTEST_CASES` sets the number of cases.

use microbeat_dstream::*;
use proptest::collection::vec;
use proptest::prelude::*;

use super::job::Job;
use super::model::{Link, Operator, Step};
use super::topic::Topic;
use super::{Event, at, keyed, secs};
use crate::{seeded, sorted};

/// In batches. It is less than any `idle_after`.
const LONGEST_PAUSE: usize = 4;
/// Every partition ends in heartbeats so many seconds apart, which is a multiple of every slide.
const HEARTBEAT: i64 = 600;

#[derive(Clone, Debug)]
struct Input {
    disorder: u64,
    /// If it is set, a partition may be empty at first.
    idle_after: Option<u64>,
    records_per_batch: usize,
    partitions: Vec<Vec<Arrival>>,
}

#[derive(Clone, Copy, Debug)]
struct Arrival {
    batch: usize,
    event: Event,
}

/// What happens to a batch, with the workers of the next run.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Committed,
    /// One that only catches up comes first.
    Unread,
    RestartAfterCommit(usize),
    CrashBeforeCommit(usize),
}

impl Input {
    fn arrivals(&self) -> impl Iterator<Item = &Arrival> {
        self.partitions.iter().flatten()
    }

    fn write_batch(&self, topic: &Topic, batch: usize) {
        topic.limit_batches_to(self.records_per_batch);
        for (id, partition) in (0..).zip(&self.partitions) {
            let arrivals = partition.iter().filter(|arrival| arrival.batch == batch);
            topic.append(id, arrivals.map(|arrival| arrival.event));
        }
    }

    /// Writes enough heartbeats to push all else through any chain, and lets one batch read them.
    fn write_heartbeats(&self, topic: &Topic) -> Vec<Event> {
        topic.limit_batches_to(usize::MAX);
        let mut all = Vec::new();
        for id in 0..self.partitions.len() as u64 {
            let heartbeat = |n| Event { time: at(n * HEARTBEAT), key: id as u8, value: 1 };
            topic.append(id, (1..=8).map(heartbeat));
            all.extend((1..=8).map(heartbeat));
        }
        all
    }
}

fn partition(disorder: u64, may_start_empty: bool) -> impl Strategy<Value = Vec<Arrival>> {
    let pause = prop_oneof![4 => Just(0), 3 => Just(1), 1 => 2..=LONGEST_PAUSE];
    let records = vec((pause, 0..4_i64, 0..=disorder as i64, 0..3_u8, 0..100_u64), 1..16);
    (-20..20_i64, any::<bool>(), records).prop_map(move |(skew, is_backlog, records)| {
        let mut latest = skew;
        let mut batch = 0;
        let mut arrivals = Vec::new();
        for (pause, step, delay, key, value) in records {
            if !is_backlog && (may_start_empty || !arrivals.is_empty()) {
                batch += pause;
            }
            latest += step;
            arrivals.push(Arrival { batch, event: Event { time: at(latest - delay), key, value } });
        }
        arrivals
    })
}

fn input() -> impl Strategy<Value = Input> {
    let idle_after = proptest::option::of(Just(LONGEST_PAUSE as u64 + 1));
    (0..4_u64, idle_after, 2..12_usize).prop_flat_map(
        |(disorder, idle_after, records_per_batch)| {
            vec(partition(disorder, idle_after.is_some()), 1..=3).prop_map(move |partitions| {
                Input { disorder, idle_after, records_per_batch, partitions }
            })
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let windows = (1..=6_u64, 1..=6_u64, 0..3_u64).prop_map(|(length, slide, offset)| {
        Operator::Windows { length, slide: slide.min(length), offset }
    });
    let join = (0..6_u64, 0..6_u64, any::<[bool; 2]>()).prop_map(
        |(before, after, [keeps_left, keeps_right])| Operator::Join {
            before,
            after,
            keeps_left,
            keeps_right,
        },
    );
    let operator = prop_oneof![
        3 => windows,
        2 => (1..5_u64).prop_map(|gap| Operator::Sessions { gap }),
        1 => (0..5_u64).prop_map(|bound| Operator::Dedup { bound }),
        4 => join,
        1 => Just(Operator::AsOf),
        2 => (0..5_u64).prop_map(|silence| Operator::Process { silence }),
        1 => Just(Operator::FlatMap),
        1 => Just(Operator::Lookup),
    ];
    let link = prop_oneof![
        2 => Just(Link::Events),
        1 => Just(Link::Restamp),
        1 => Just(Link::RestampEarlier),
    ];
    (operator, link).prop_map(|(operator, link)| Step { operator, link })
}

fn fate() -> impl Strategy<Value = Fate> {
    prop_oneof![
        6 => Just(Fate::Committed),
        1 => Just(Fate::Unread),
        1 => (1..4_usize).prop_map(Fate::RestartAfterCommit),
        1 => (1..4_usize).prop_map(Fate::CrashBeforeCommit),
    ]
}

/// The first input goes through the steps, and the last is the right side of each join.
fn job(inputs: Vec<Input>, steps: Vec<Step>) -> Job<(Time, Event)> {
    Job::new(move |left, right| {
        let mut stamped = Vec::new();
        for (input, events) in inputs.iter().zip([left, right]) {
            let events = keyed(events, input.disorder);
            stamped.push(match input.idle_after {
                Some(idle_after) => events.idle_after(secs(idle_after)),
                None => events,
            });
        }
        let mut events = stamped[0].clone();
        for (n, step) in steps.iter().enumerate() {
            events = step.build(&events, &stamped[stamped.len() - 1], &format!("step {n}"));
        }
        events.map(|(_, event)| event).with_times()
    })
}

/// A late record would fail its batch, since nothing takes it.
fn check(inputs: &[Input], steps: &[Step], fates: &[Fate]) -> Result<(), TestCaseError> {
    let mut job = job(inputs.to_vec(), steps.to_vec());
    let topics = [job.left.clone(), job.right.clone()];
    let last_arrival = inputs.iter().flat_map(Input::arrivals).map(|arrival| arrival.batch).max();
    let mut output = Vec::new();
    for (batch, fate) in (0..last_arrival.unwrap() + 6).zip(fates.iter().cycle()) {
        for (input, topic) in inputs.iter().zip(&topics) {
            input.write_batch(topic, batch);
        }
        match *fate {
            Fate::Committed => output.extend(job.batch()),
            Fate::Unread => {
                output.extend(job.unread_batch());
                output.extend(job.batch());
            }
            Fate::RestartAfterCommit(workers) => {
                output.extend(job.batch());
                job.restart(workers);
            }
            Fate::CrashBeforeCommit(workers) => {
                let published = job.uncommitted_batch();
                job.restart(workers);
                prop_assert_eq!(&job.replay(), &published, "the replay of batch {}", batch);
                output.extend(published);
            }
        }
    }
    let mut written = Vec::new();
    for (input, topic) in inputs.iter().zip(&topics) {
        let mut events = input.write_heartbeats(topic);
        events.extend(input.arrivals().map(|arrival| arrival.event));
        written.push(events);
    }
    output.extend(job.batch());

    let is_heartbeat = |event: &Event| event.time > at(HEARTBEAT / 2);
    let mut expected = written[0].clone();
    let mut do_heartbeats_get_through = true;
    for step in steps {
        expected = step.model(&expected, &written[written.len() - 1]);
        // A second `event_time` goes no further than the results that it has seen.
        if step.link != Link::Events && !expected.iter().any(is_heartbeat) {
            do_heartbeats_get_through = false;
        }
    }
    let before_the_end = output.len();
    output.extend(job.last_batch());
    if do_heartbeats_get_through {
        let held_back = output[before_the_end..].iter().find(|(_, event)| !is_heartbeat(event));
        prop_assert_eq!(held_back, None, "the watermark has not moved");
    }
    let expected = Vec::from_iter(expected.into_iter().map(|event| (event.time, event)));
    prop_assert_eq!(sorted(output), expected);
    // An as-of join keeps each key's last version.
    if !steps.iter().any(|step| matches!(step.operator, Operator::AsOf)) {
        prop_assert_eq!(job.state_size(), 0);
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn no_record_is_late_and_results_equal_a_model_that_sorts_all_input_first(
        inputs in vec(input(), 1..=2),
        steps in vec(step(), 1..=4),
        fates in vec(fate(), 1..20),
    ) {
        check(&inputs, &steps, &fates)?;
    }
}
