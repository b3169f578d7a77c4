//! `unpaid_orders` and `card_alerts` on topics, against a plain calculation.

use microbeat::kafka::KafkaSource;
use microbeat::prelude::*;

use crate::SECOND;
use crate::broker::{Topic, brokers, eventually, while_frozen};
use crate::program::{LAST_ATTEMPT, LAST_ORDER, Program, part};
use crate::shop::{self, CARD_FLAGS, ORDER_FLAGS, partitioned};

const PARTITIONS: i32 = 3;
const STEPS: usize = 4;

fn url(topic: Topic) -> String {
    format!("kafka://{}/{}", brokers(), topic.0)
}

fn write_part(topic: Topic, lines: &[shop::Line], step: usize) {
    for (partition, lines) in (0..).zip(partitioned(lines, PARTITIONS as usize)) {
        topic.write(partition, part(&lines, step, STEPS));
    }
}

fn write_to_all(topic: Topic, line: &str) {
    for partition in 0..PARTITIONS {
        topic.write(partition, &[line]);
    }
}

#[test]
fn unpaid_orders_live_with_kills_and_as_a_backlog() {
    let shop = shop::orders(40_000);
    let orders = Topic::new("orders", PARTITIONS, &[]);
    let payments = Topic::new("payments", PARTITIONS, &[]);
    let args = format!("{} {} {ORDER_FLAGS}", url(orders), url(payments));
    let live = Program::new("unpaid_orders", args.clone());
    write_part(orders, &shop.orders, 0);
    write_part(payments, &shop.payments, 0);
    for step in 1..STEPS {
        let mut running = live.start(&format!("--checkpoint checkpoint --workers {step}"));
        write_part(orders, &shop.orders, step);
        write_part(payments, &shop.payments, step);
        live.await_lines(&mut running, shop.expected.len() * step / STEPS);
    }
    write_to_all(orders, LAST_ORDER);
    write_to_all(payments, LAST_ORDER);
    live.drain("--checkpoint checkpoint");
    assert_eq!(live.saved(), shop.expected);

    let backlog = Program::new("unpaid_orders", args);
    for step in 1..STEPS {
        let mut running = backlog.start(&format!("--checkpoint checkpoint --workers {step}"));
        backlog.await_lines(&mut running, shop.expected.len() * step / STEPS);
    }
    backlog.drain("--checkpoint checkpoint");
    assert_eq!(backlog.saved(), shop.expected);
}

#[test]
fn card_alerts_live_with_kills_and_as_a_backlog() {
    let cards = shop::cards(200);
    let attempts = Topic::new("attempts", PARTITIONS, &[]);
    let args = format!("{} {CARD_FLAGS}", url(attempts));
    let live = Program::new("card_alerts", args.clone());
    write_part(attempts, &cards.attempts, 0);
    for step in 1..STEPS {
        let mut running = live.start(&format!("--checkpoint checkpoint --workers {step}"));
        write_part(attempts, &cards.attempts, step);
        live.await_lines(&mut running, cards.expected.len() * step / STEPS);
    }
    write_to_all(attempts, LAST_ATTEMPT);
    live.drain("--checkpoint checkpoint");
    assert_eq!(live.saved(), cards.expected);

    let backlog = Program::new("card_alerts", args);
    backlog.drain("--checkpoint checkpoint");
    assert_eq!(backlog.saved(), cards.expected);
}

#[test]
fn a_partition_does_not_go_idle_while_the_broker_is_away() {
    let topic = Topic::new("away", 1, &[]);
    topic.write(0, &["1"]);
    let job = crate::job(1, 0, None);
    let seconds = job
        .input(KafkaSource::new(brokers(), topic.0, [topic.0]).json::<i64>())
        .event_time(|&second| Time::from_millis(second * 1000), Duration::ZERO)
        .advance_when_idle(SECOND);
    let windows = seconds.key_by(|_| ()).count_by_key(EventWindows::tumbling(SECOND / 2));
    let counts = job.capture(&windows.map(|(_, (), count)| count));
    job.advance(1).unwrap();
    while_frozen(|| job.advance(2).unwrap());
    assert_eq!(counts.take_records().concat(), [0; 0]);
    eventually(|| job.advance(1).is_ok() && counts.take_records().concat() == [1]);
}

#[test]
fn no_key_times_out_while_the_broker_is_away() {
    let topic = Topic::new("heartbeats", 1, &[]);
    topic.write(0, &["sensor"]);
    let job = crate::job(1, 0, None);
    let beats = job.input(KafkaSource::new(brokers(), topic.0, [topic.0]).text());
    let silent =
        beats.map(|name| (name, ())).map_with_state(|name, beat, state: &mut State<()>| {
            if beat.is_none() {
                return Some(name.clone());
            }
            state.update(());
            None
        });
    let silent = job.capture(&silent.timeout(SECOND).into());
    job.advance(1).unwrap();
    while_frozen(|| job.advance(3).unwrap());
    assert!(silent.take_records().concat().is_empty());
    eventually(|| job.advance(1).is_ok() && silent.take_records().concat() == ["sensor"]);
}
