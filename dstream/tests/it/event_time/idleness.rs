//! When the watermark goes on without a partition or an input.

use microbeat_dstream::*;

use super::job::Job;
use super::{by_start, count_tens, keyed, secs};
use crate::assert_says;

/// Partition 0 stands at 5 s and partition 1 at 50 s, so the first window closes once 0 is idle.
fn job_with_a_slow_partition(idle_after: Option<u64>) -> Job<(i64, u64)> {
    let job = Job::new(move |events, _| {
        let mut events = keyed(events, 1);
        if let Some(idle_after) = idle_after {
            events = events.idle_after(secs(idle_after));
        }
        by_start(&count_tens(&events))
    });
    job.left.write(0, [5]);
    job.left.write(1, [50]);
    job
}

/// Keeps partition 1 busy, and returns the number of the batch that has output, from 1.
fn batches_until_output(job: &mut Job<(i64, u64)>) -> Option<usize> {
    for batch in 1..=400 {
        job.left.write(1, [50]);
        if !job.batch().is_empty() {
            return Some(batch);
        }
    }
    None
}

#[test]
fn a_partition_goes_idle_after_five_silent_minutes_with_one_notice() {
    let mut job = job_with_a_slow_partition(None);
    job.batch();
    assert_eq!(batches_until_output(&mut job), Some(300));
    assert_eq!((job.watermark(), job.held_by()), (Some(49), Some("partition 1")));
    job.batches(3);
    assert_eq!(
        job.notices(NoticeKind::WentIdle),
        ["partition 0 has gone idle, and no longer holds the watermark back"]
    );
}

#[test]
fn a_record_ends_the_silence() {
    let mut job = job_with_a_slow_partition(Some(4));
    job.batches(4);
    job.left.write(0, [6]);
    job.batch();
    assert_eq!(batches_until_output(&mut job), Some(4));
}

#[test]
fn a_partition_that_wakes_up_holds_the_watermark_again() {
    let mut job = job_with_a_slow_partition(Some(2));
    assert_eq!(batches_until_output(&mut job), Some(3));
    job.left.write(0, [55]);
    job.left.write(1, [90]);
    job.batch();
    assert_eq!((job.watermark(), job.held_by()), (Some(54), Some("partition 0")));
}

#[test]
fn a_blocked_partition_is_not_silent() {
    let mut job = job_with_a_slow_partition(Some(3));
    job.left.set_state(0, PartitionState::Blocked);
    assert_eq!(batches_until_output(&mut job), None);
    job.left.set_state(0, PartitionState::Open);
    assert_eq!(batches_until_output(&mut job), Some(3));
}

#[test]
fn a_partition_with_input_waiting_is_not_silent() {
    let mut job = job_with_a_slow_partition(Some(2));
    job.left.write(2, [1]);
    job.batch();
    job.left.limit_batches_to(1);
    job.left.write(0, [60; 10]);
    job.left.write(2, [2, 70]);
    assert_eq!(job.batches(11), []);
    assert_eq!((job.watermark(), job.held_by()), (Some(1), Some("partition 2")));
}

#[test]
fn an_empty_partition_holds_the_watermark_only_if_idle_after_is_set() {
    for (idle_after, batches) in [(None, 1), (Some(7), 7)] {
        let mut job = job_with_a_slow_partition(idle_after);
        job.left.write(0, [50]);
        job.left.write(2, []);
        assert_eq!(batches_until_output(&mut job), Some(batches));
    }
}

#[test]
fn an_empty_partition_that_is_blocked_holds_the_watermark() {
    let mut job = job_with_a_slow_partition(None);
    job.left.write(0, [50]);
    job.left.write(2, []);
    job.left.set_state(2, PartitionState::Blocked);
    assert_eq!(job.batches(3), []);
    job.left.write(2, [6, 50]);
    assert_eq!(job.batch(), [(0, 2)]);
}

#[test]
fn a_partition_that_seems_complete_goes_idle_within_seconds_unless_idle_after_is_set() {
    let fresh = PartitionState::Complete { unchanged_for: secs(0) };
    let old = PartitionState::Complete { unchanged_for: secs(3600) };
    let cases = [
        (fresh, None, 6),
        (old, None, 1),
        (old, Some(20), 21),
        (PartitionState::Gone, Some(20), 1),
    ];
    for (state, idle_after, batches) in cases {
        let mut job = job_with_a_slow_partition(idle_after);
        job.left.set_state(0, state);
        assert_eq!(batches_until_output(&mut job), Some(batches), "{state:?}, {idle_after:?}");
    }
}

#[test]
fn downtime_is_not_silence() {
    let mut job = job_with_a_slow_partition(Some(10));
    job.batches(2);
    job.restart_after(secs(3600));
    assert_eq!(batches_until_output(&mut job), Some(9));
}

#[test]
fn a_replay_makes_no_partition_idle_that_had_input_waiting() {
    let mut job = job_with_a_slow_partition(None);
    job.left.write(0, [60]);
    job.left.set_state(1, PartitionState::Complete { unchanged_for: secs(3600) });
    job.left.write(1, [51, 52]);
    job.left.limit_batches_to(3);
    assert_eq!(job.uncommitted_batch(), [(0, 1)]);
    job.restart(1);
    assert_eq!(job.replay(), [(0, 1)]);
    assert_eq!(job.notices(NoticeKind::WentIdle), [""; 0]);
}

#[test]
fn once_all_are_idle_the_watermark_is_the_latest_time_less_the_disorder() {
    let mut job = job_with_a_slow_partition(Some(2));
    assert_eq!(job.batches(3), [(0, 1)]);
    assert_eq!(job.batches(100), []);
    assert_eq!((job.watermark(), job.held_by()), (Some(49), None));
}

#[test]
fn a_join_waits_five_minutes_for_an_input_that_has_never_had_a_record() {
    let mut job = Job::new(|orders, payments| {
        keyed(orders, 0).left_outer_join_within(&keyed(payments, 0), secs(10)).map(|(id, _)| id)
    });
    job.left.write_key(0, 7, [0]);
    job.left.write(0, [100]);
    assert_eq!(job.batches(299), [0; 0]);
    assert_says(job.held_by().unwrap(), &["right"]);
    assert_eq!(job.batch(), [7]);
    assert_says(job.notices(NoticeKind::WentIdle).concat(), &["right", "has gone idle"]);
}

#[test]
fn the_wait_between_results_of_long_windows_is_no_notice() {
    let mut job = Job::new(|events, _| {
        let latest = keyed(events, 0).reduce_by_key(EventWindows::tumbling(secs(3600)), Ord::max);
        let latest = latest.named("hours").map(|(_, _, event)| event);
        by_start(&count_tens(&keyed(&latest, 0).idle_after(secs(2))))
    });
    for second in 0..5 {
        job.left.write(0, [second]);
        job.batch();
    }
    assert_eq!(job.notices(NoticeKind::WentIdle), [""; 0]);
}

fn advancing_job() -> Job<(i64, u64)> {
    let job =
        Job::new(|events, _| by_start(&count_tens(&keyed(events, 1).advance_when_idle(secs(2)))));
    job.left.write(0, [7]);
    job
}

#[test]
fn a_quiet_stream_can_let_the_watermark_follow_the_batch_time() {
    let mut job = advancing_job();
    let mut watermarks = Vec::new();
    for _ in 0..4 {
        assert_eq!(job.batch(), []);
        watermarks.extend(job.watermark());
    }
    assert_eq!(watermarks, [6, 6, 8, 9]);
    job.restart_after(secs(3600));
    assert_eq!(job.batch(), [(0, 1)]);
    assert_eq!(job.watermark(), Some(10));
}

#[test]
fn a_blocked_stream_is_not_quiet() {
    let mut job = advancing_job();
    job.left.set_state(0, PartitionState::Blocked);
    assert_eq!(job.batches(20), []);
    assert_eq!(job.watermark(), Some(6));
}
