//! When timed joins emit, and what they keep.

use std::time::Duration;

use microbeat_dstream::*;

use super::job::Job;
use super::{keyed, seconds, secs};

#[test]
fn a_producer_that_pauses_for_two_minutes_leaves_no_order_flagged() {
    let mut job = Job::new(|orders, payments| {
        let joined =
            keyed(orders, 0).left_outer_join_within(&keyed(payments, 0), Within::after(secs(10)));
        joined.filter(|(_, (_, payment))| payment.is_none()).map(|(id, _)| id)
    });
    let pay = |job: &Job<u8>, id: u8| job.right.write_key(0, id, [i64::from(id) + 10]);
    pay(&job, 0);
    for id in 0..120 {
        job.left.write_key(0, id, [i64::from(id)]);
        assert_eq!(job.batch(), [0; 0]);
    }
    for id in 1..120 {
        if id != 40 {
            pay(&job, id);
        }
    }
    assert_eq!(job.batch(), [40]);
}

#[test]
fn an_unmatched_record_comes_out_once_the_watermark_has_passed_its_own_bound() {
    let mut job = Job::new(|left, right| {
        let within = Within { before: secs(2), after: secs(5) };
        let joined = keyed(left, 0).full_outer_join_within(&keyed(right, 0), within);
        joined.map(|(key, _)| key).filter(|&key| key != 0)
    });
    job.left.write_key(0, 1, [0]);
    job.right.write_key(0, 2, [0]);
    let mut output = Vec::new();
    for second in 1..=7 {
        job.left.write(0, [second]);
        job.right.write(0, [second]);
        output.extend(job.batch().into_iter().map(|key| (second, key)));
    }
    assert_eq!(output, [(3, 2), (6, 1)]);
}

#[test]
fn a_join_without_a_bound_gives_its_unmatched_records_at_the_end() {
    let mut job = Job::new(|left, right| {
        keyed(left, 0).full_outer_join_within(&keyed(right, 0), Duration::MAX).map(|(key, _)| key)
    });
    job.left.write_key(0, 1, [0]);
    job.left.write_key(0, 2, [10]);
    job.right.write_key(0, 1, [5000]);
    job.right.write_key(0, 3, [5000]);
    assert_eq!(job.batch(), [1]);
    job.restart(3);
    assert_eq!(job.last_batch(), [2, 3]);
    assert_eq!(job.state_size(), 0);
}

#[test]
fn an_as_of_join_keeps_only_the_versions_that_can_still_be_asked_for() {
    let mut job = Job::new(|sales, prices| {
        let priced = keyed(sales, 0).join_as_of(&keyed(prices, 0));
        priced
            .map(|(_, (sale, price))| (seconds(sale.time), price.map(|price| seconds(price.time))))
    });
    job.right.write(0, (1000..2000).step_by(2));
    job.left.write(0, [999, 1000, 1501]);
    assert_eq!(job.batch(), [(999, None), (1000, Some(1000))]);
    let with_half_of_the_versions = job.checkpoint_size();

    job.left.write(0, [5000]);
    job.right.write_key(0, 1, [5000]);
    assert_eq!(job.batch(), [(1501, Some(1500))]);
    assert!(job.checkpoint_size() < with_half_of_the_versions / 10);
    job.restart(3);
    assert_eq!(job.last_batch(), [(5000, Some(1998))]);
}
