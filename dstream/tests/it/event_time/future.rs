//! Records whose times are ahead of the clock.

use microbeat_dstream::*;

use super::job::Job;
use super::{by_start, count_tens, keyed, secs, total};
use crate::assert_says;

const TWO_HOURS: i64 = 7200;

fn counting_job() -> Job<(i64, u64)> {
    Job::new(|events, _| by_start(&count_tens(&keyed(events, 0))))
}

#[test]
fn a_record_from_a_fast_clock_is_kept_and_makes_no_other_late() {
    let mut job = counting_job().in_real_time();
    job.left.write(0, [TWO_HOURS]);
    let mut counts = Vec::new();
    for second in 0..100 {
        job.left.write(0, [second]);
        counts.extend(job.batch());
        assert_eq!(job.watermark(), Some(second));
        if second == 50 {
            job.restart(3);
        }
    }
    counts.extend(job.last_batch());
    assert_eq!(total(&counts), 101);
    assert_eq!(counts.last(), Some(&(TWO_HOURS, 1)));
}

#[test]
fn a_time_moves_the_watermark_once_the_clock_gets_there_also_after_a_restart() {
    let mut job = counting_job().in_real_time();
    job.left.write(0, [1, 20]);
    job.batch();
    job.restart(1);
    assert_eq!(job.batches(18), []);
    assert_eq!(job.batch(), [(0, 1)]);
    assert_eq!(job.watermark(), Some(20));
}

#[test]
fn ordinary_skew_is_not_the_future() {
    let mut job = counting_job().in_real_time();
    job.left.write(0, [3, 4]);
    job.batch();
    assert_eq!(job.watermark(), Some(3));
}

#[test]
fn a_time_that_the_clock_passed_in_downtime_waits_for_the_backlog() {
    for is_committed in [true, false] {
        let mut job = counting_job().in_real_time();
        job.left.write(0, [0, TWO_HOURS]);
        if is_committed {
            job.batch();
        } else {
            job.uncommitted_batch();
        }
        job.restart_after(secs(10_000));
        if !is_committed {
            job.replay();
        }
        job.left.limit_batches_to(10);
        job.left.write(0, 1..=30);
        assert_eq!(job.batches(3), [(0, 10), (10, 10), (20, 10), (30, 1)]);
    }
}

#[test]
fn the_watermark_keeps_up_with_the_clock_if_all_times_are_ahead_of_it() {
    let mut job = counting_job().in_real_time();
    for now in 1..=900 {
        job.left.write(0, [now + 300]);
        job.batch();
        if now > 300 {
            let watermark = job.watermark().unwrap();
            assert!((now - 15..=now).contains(&watermark), "{watermark} at {now}");
        }
    }
}

#[test]
fn a_manual_clock_or_a_long_max_ahead_lets_any_time_move_the_watermark() {
    let trusting =
        Job::new(|events, _| by_start(&count_tens(&keyed(events, 0).max_ahead(secs(100_000)))));
    for mut job in [counting_job(), trusting.in_real_time()] {
        job.left.write(0, [1, TWO_HOURS]);
        assert_eq!(job.batch(), [(0, 1)]);
    }
}

#[test]
fn a_time_more_than_a_day_ahead_is_a_bad_record() {
    let mut job = counting_job();
    job.left.write(0, [5, 90_000]);
    let error = job.try_batch().unwrap_err();
    assert_says(error, &["event_time at", "1970-01-02T01:00:00Z", "past the clock"]);
}

#[test]
fn max_ahead_after_a_union_holds_for_both_sides() {
    let mut job = Job::new(|left, right| {
        by_start(&count_tens(&keyed(left, 1).union(&keyed(right, 1)).max_ahead(secs(3600))))
    });
    job.right.write(0, [TWO_HOURS]);
    assert_says(job.try_batch().unwrap_err(), &["past the clock"]);
}

#[test]
fn a_time_that_is_skipped_never_moves_the_watermark() {
    let mut job = Job::new(|events, _| {
        let stamped = events.event_time(|event| event.time, secs(0)).max_ahead(secs(5));
        by_start(&count_tens(&stamped.on_bad_record(OnBadRecord::Skip).key_by(|event| event.key)))
    });
    job.left.write(0, [1, 15]);
    assert_eq!(job.batches(20), []);
    assert_eq!(job.last_batch(), [(0, 1)]);
}
