//! What the source tells the watermark, and the order in which it reads a backlog.

use std::time::Duration;

use microbeat_dstream::{DStream, EventStream, EventWindows, State, Time};
use microbeat_kafka::KafkaSource;
use microbeat_rig::{Captured, Rig, assert_says};
use rdkafka::producer::{BaseProducer, Producer};

use crate::broker::{PATIENCE, Topic, brokers, client, eventually, send};

const SECOND: Duration = Duration::from_secs(1);

fn numbers(rig: &Rig, topic: Topic) -> DStream<i64> {
    rig.input(KafkaSource::new(brokers(), topic.0, [topic.0]).json())
}

fn as_seconds(numbers: &DStream<i64>) -> EventStream<i64> {
    numbers.event_time(|&second| Time::from_millis(second * 1000), Duration::ZERO)
}

/// The counts of the ten-second windows that close.
fn counts(seconds: &EventStream<i64>) -> Captured<u64> {
    let windows = seconds.key_by(|_| ()).count_by_key(EventWindows::tumbling(10 * SECOND));
    Captured::of(&windows.map(|(_, (), count)| count))
}

#[test]
fn an_open_transaction_holds_the_watermark_until_it_ends() {
    let topic = Topic::new("held", 2, &[]);
    let producer: BaseProducer = client(&[("transactional.id", "held")]);
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    send(&producer, ["1", "2", "11"].map(|second| topic.record(0, second)));
    topic.write(1, &["3", "12", "25"]);
    let mut rig = Rig::new(2);
    let counts = counts(&as_seconds(&numbers(&rig, topic)).idle_after(2 * SECOND));
    rig.advance(10).unwrap();
    assert_eq!(counts.take_records(), [0; 0]);

    producer.commit_transaction(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    send(&producer, [topic.record(0, "13")]);
    let mut closed = Vec::new();
    let mut await_windows = |count| {
        eventually(|| {
            rig.advance(5).unwrap();
            closed.extend(counts.take_records());
            closed.len() >= count
        });
        closed.clone()
    };
    assert_eq!(await_windows(1), [3]);
    producer.abort_transaction(PATIENCE).unwrap();
    assert_eq!(await_windows(2), [3, 2]);
}

#[test]
fn an_empty_partition_is_waited_for_only_with_idle_after() {
    let topic = Topic::new("half-empty", 2, &[]);
    topic.write(0, &["1", "11"]);
    let mut rig = Rig::new(1);
    let numbers = numbers(&rig, topic);
    let by_default = counts(&as_seconds(&numbers));
    let patient = counts(&as_seconds(&numbers).idle_after(5 * SECOND));
    rig.advance(3).unwrap();
    assert_eq!(by_default.take_records(), [1]);
    assert_eq!(patient.take_records(), [0; 0]);
    rig.advance(5).unwrap();
    assert_eq!(patient.take_records(), [1]);
    assert_says(rig.notices(), &["topic \"half-empty\" partition 1 has gone idle"]);
}

#[test]
fn a_backlog_is_read_in_step() {
    const SECONDS: i64 = 4000;
    let topic = Topic::new("in-step", 3, &[]);
    // The last partition has a tenth as many records, so equal shares would let it run far ahead.
    for (partition, gap) in [(0, 1), (1, 1), (2, 10)] {
        let seconds: Vec<_> =
            (0..SECONDS).step_by(gap).map(|second| format!("{second:200}")).collect();
        topic.write(partition, &Vec::from_iter(seconds.iter().map(String::as_str)));
    }
    for workers in [1, 3] {
        let mut rig = Rig::new(workers);
        let source = KafkaSource::new(brokers(), format!("in-step-{workers}"), [topic.0]);
        let numbers = rig.input(source.json()).max_rate(20);
        let counts = counts(&as_seconds(&numbers));
        let read = Captured::of(&numbers);
        let mut total = 0;
        let mut open = 0;
        while total < SECONDS as u64 * 21 / 10 {
            rig.advance(1).unwrap();
            let records = read.take_records().len() as u64;
            total += records;
            open += records;
            open -= counts.take_records().iter().sum::<u64>();
            assert!(open <= 250, "{open} of {total} records are in open windows");
        }
    }
}

#[test]
fn a_timeout_fires_though_the_source_is_always_behind() {
    let topic = Topic::new("behind", 1, &[]);
    topic.write(0, &["1", "2", "2", "2", "2", "2"]);
    let mut rig = Rig::new(1);
    let keys = numbers(&rig, topic).max_rate(1).map(|key| (key, ()));
    let timed_out = keys.map_with_state(|&key, _, state: &mut State<()>| {
        if state.is_timing_out() {
            return Some(key);
        }
        state.update(());
        None
    });
    let timed_out = Captured::of(&timed_out.timeout(SECOND));
    let producer = client(&[]);
    let mut run = |batches| {
        for _ in 0..batches {
            send(&producer, [topic.record(0, "2")]);
            rig.advance(1).unwrap();
        }
        timed_out.take_records()
    };
    assert_eq!(run(6), [0; 0]);
    assert_eq!(run(6), [1]);
}
