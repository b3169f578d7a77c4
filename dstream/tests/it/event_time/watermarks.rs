//! The watermark waits for the slowest partition, input and operator.

use microbeat_dstream::*;

use super::job::Job;
use super::{Event, by_start, count_tens, keyed, secs, total};
use crate::assert_says;

#[test]
fn a_union_waits_for_an_input_that_is_thirty_seconds_behind() {
    let mut job =
        Job::new(|fast, slow| by_start(&count_tens(&keyed(fast, 5).union(&keyed(slow, 5)))));
    let mut counts = Vec::new();
    for second in 0..100 {
        job.left.write(0, [second + 30]);
        job.right.write(1, [second]);
        counts.extend(job.batch());
        assert_eq!(job.watermark(), Some(second - 5));
        assert_eq!(job.held_by(), Some("partition 1"));
    }
    counts.extend(job.last_batch());
    assert_eq!(total(&counts), 200);
}

#[test]
fn a_join_waits_for_an_input_that_is_thirty_seconds_behind() {
    let mut job = Job::new(|orders, payments| {
        keyed(orders, 5).join_within(&keyed(payments, 5), secs(60)).map(|(id, _)| id)
    });
    let mut paid = Vec::new();
    for id in 0..100 {
        job.left.write_key(0, id + 30, [i64::from(id) + 30]);
        job.right.write_key(0, id, [i64::from(id)]);
        paid.extend(job.batch());
    }
    assert_eq!(paid, Vec::from_iter(30..100));
}

#[test]
fn the_slowest_partition_holds_the_watermark_and_is_named() {
    let mut job = Job::new(|events, _| by_start(&count_tens(&keyed(events, 2))));
    job.left.write(0, [40]);
    job.left.write(1, [9]);
    assert_eq!(job.batch(), []);
    assert_eq!((job.watermark(), job.held_by()), (Some(7), Some("partition 1")));
    job.left.write(1, [70]);
    assert_eq!(job.batch(), [(0, 1)]);
    assert_eq!((job.watermark(), job.held_by()), (Some(38), Some("partition 0")));
}

#[test]
fn a_partition_whose_backlog_is_unread_holds_the_watermark() {
    let mut job = Job::new(|events, _| by_start(&count_tens(&keyed(events, 0))));
    job.left.limit_batches_to(30);
    job.left.write(0, 0..60);
    job.left.write(1, 0..60);
    assert_eq!(job.batches(2), []);
    assert_eq!((job.watermark(), job.held_by()), (None, Some("partition 1")));
    assert_eq!(job.batch(), [(0, 20), (10, 20)]);
}

#[test]
fn a_batch_that_only_catches_up_after_a_replay_does_not_overtake_the_backlog() {
    let mut job = Job::new(|events, _| by_start(&count_tens(&keyed(events, 0))));
    job.left.limit_batches_to(2);
    job.left.write(0, [1, 10]);
    job.left.write(1, [2, 10]);
    job.uncommitted_batch();
    job.restart(3);
    assert_eq!(job.replay(), []);
    assert_eq!(job.unread_batch(), []);
    assert_eq!(job.batch(), [(0, 2)]);
}

#[test]
fn a_second_event_time_counts_all_of_a_backlog_behind_any_operator() {
    type First = fn(&EventStream<(u8, Event)>) -> DStream<Event>;
    let firsts: [First; 3] = [
        |events| events.dedup_within(secs(0)).map(|(_, event)| event),
        |events| {
            events
                .reduce_by_key(EventWindows::tumbling(secs(1)), Ord::max)
                .named("seconds")
                .map(|most| most.2)
        },
        |events| events.join_within(events, secs(0)).map(|(_, (event, _))| event),
    ];
    for first in firsts {
        let mut job =
            Job::new(move |events, _| by_start(&count_tens(&keyed(&first(&keyed(events, 5)), 0))));
        job.left.limit_batches_to(50);
        job.left.write_key(0, 0, 0..200);
        job.left.write_key(1, 1, 0..200);
        assert_eq!(total(&job.batches(8)), 380);
        assert_eq!(total(&job.last_batch()), 20);
    }
}

#[test]
fn a_second_event_time_waits_for_pairs_that_an_idle_join_can_still_make() {
    let mut job = Job::new(|orders, payments| {
        let orders = keyed(orders, 0).idle_after(secs(2));
        let payments = keyed(payments, 0).idle_after(secs(2));
        let paid = orders.join_within(&payments, secs(60)).map(|(_, (order, _))| order);
        by_start(&count_tens(&keyed(&paid, 0)))
    });
    job.left.write_key(0, 1, [5]);
    job.left.write_key(0, 2, [30]);
    job.right.write_key(0, 2, [31]);
    assert_eq!(job.batches(5), []);
    job.right.write_key(0, 1, [40]);
    assert_eq!(job.batch(), []);
    assert_eq!(job.last_batch(), [(0, 1), (30, 1)]);
}

#[test]
fn results_that_wait_for_an_idle_input_are_not_overtaken_by_another() {
    let mut job = Job::new(|quiet, busy| {
        let kept = keyed(quiet, 0).idle_after(secs(2)).dedup_within(secs(1)).events();
        by_start(&count_tens(&kept.union(&keyed(busy, 0))))
    });
    job.left.write(0, [5]);
    job.right.write(0, [100]);
    assert_eq!(job.batches(5), []);
    job.left.write(0, [50]);
    assert_eq!(job.batch(), [(0, 1)]);
}

#[test]
fn an_input_that_has_ended_holds_nothing() {
    let mut job =
        Job::new(|left, right| by_start(&count_tens(&keyed(left, 1).union(&keyed(right, 1)))));
    job.left.write(0, [5]);
    job.right.write(0, [50]);
    assert_eq!(job.batch(), []);
    job.left.end();
    assert_eq!(job.batch(), [(0, 1)]);
    job.right.end();
    assert_eq!(job.batches(3), []);
    assert_eq!((job.watermark(), job.held_by()), (Some(49), None));
}

#[test]
fn a_source_that_fails_has_not_ended() {
    let mut job = Job::new(|events, _| by_start(&count_tens(&keyed(events, 0))));
    job.left.write(0, [5]);
    job.left.write(1, [50]);
    job.batch();
    job.left.set_broken(true);
    assert_eq!(job.batch(), []);
    assert_says(job.end().unwrap(), &["the topic is broken"]);

    job.left.set_broken(false);
    job.restart(2);
    job.left.write(0, [6, 10]);
    assert_eq!(job.batch(), [(0, 2)]);
}

#[test]
fn a_finished_file_does_not_hold_the_watermark_through_short_drains() {
    let mut job = Job::new(|events, _| by_start(&count_tens(&keyed(events, 0))));
    job.settings.draining = true;
    job.restart(2);
    job.left.write(0, [5]);
    job.left.set_state(0, PartitionState::Complete { unchanged_for: secs(6) });
    assert_eq!(job.batch(), []);
    job.restart(2);
    job.left.write(1, [50]);
    assert_eq!(job.batch(), [(0, 1)]);
}

#[test]
fn a_drain_with_a_checkpoint_ends_no_partition() {
    for state in [PartitionState::Open, PartitionState::Complete { unchanged_for: secs(1) }] {
        let mut job = Job::new(|events, _| by_start(&count_tens(&keyed(events, 0))));
        job.settings.draining = true;
        job.restart(2);
        job.left.write(0, [5]);
        job.left.write(1, [50]);
        job.left.set_state(0, state);
        assert_eq!(job.batches(3), [], "{state:?}");
        job.restart_after(secs(3600));
        job.left.write(0, [6, 10]);
        assert_eq!(job.batch(), [(0, 2)]);
    }
}
