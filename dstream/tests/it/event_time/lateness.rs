//! What a late record does, and what the error says of it.

use microbeat_dstream::*;

use super::job::Job;
use super::{Counts, Event, by_start, count_tens, keyed, seconds, secs};
use crate::assert_says;

type Operator = fn(&EventStream<(u8, Event)>) -> DStream<u8>;

/// One of each kind that judges lateness by itself.
const OPERATORS: [Operator; 6] = [
    |events| count_tens(events).map(|(_, key, _)| key),
    |events| events.count_by_key(EventWindows::sessions(secs(3))).map(|(_, key, _)| key),
    |events| events.dedup_within(secs(3)).map(|(key, _)| key),
    |events| events.join_within(events, secs(3)).map(|(key, _)| key),
    |events| events.join_as_of(events).map(|(key, _)| key),
    |events| events.process(|&key, _, _: &mut State<()>, context| context.emit(key)).into(),
];

fn job_at_sixty_seconds(operator: Operator) -> Job<u8> {
    let mut job = Job::new(move |events, _| operator(&keyed(events, 2).idle_after(secs(2))));
    job.left.write(3, [62]);
    job.batch();
    job
}

#[test]
fn the_error_says_how_late_from_where_and_what_to_do() {
    for operator in OPERATORS {
        let mut job = job_at_sixty_seconds(operator);
        job.left.write(3, [53]);
        let error = job.try_batch().unwrap_err().to_string();
        assert_says(
            &error,
            &[
                "a late record from partition 3",
                "1970-01-01T00:00:53Z, is 7s behind the watermark, 1970-01-01T00:01:00Z",
                "More disorder in `event_time` prevents the next",
                ".late()",
                ".drop_late()",
            ],
        );
        assert!(!error.contains("idle"), "{error}");
    }
}

#[test]
fn the_error_says_if_the_partition_is_new() {
    for operator in OPERATORS {
        let mut job = job_at_sixty_seconds(operator);
        job.left.write(4, [10, 70]);
        assert_says(job.try_batch().unwrap_err(), &["partition 4", "was idle or is new"]);
    }
}

#[test]
fn the_error_says_if_the_partition_was_idle() {
    for operator in OPERATORS {
        let mut job = Job::new(move |events, _| operator(&keyed(events, 2).idle_after(secs(2))));
        job.left.write(0, [5]);
        job.left.write(1, [62]);
        job.batches(3);
        job.left.write(0, [6, 70]);
        let error = job.try_batch().unwrap_err();
        assert_says(error, &["partition 0", "was idle or is new", "`idle_after`"]);
    }
}

#[test]
fn the_error_says_if_a_shuffle_has_hidden_the_partition() {
    let mut job = Job::new(|events, _| {
        let sessions = keyed(events, 0).count_by_key(EventWindows::sessions(secs(10)));
        let starts = sessions.map(|(span, key, value)| Event { time: span.start, key, value });
        by_start(&count_tens(&keyed(&starts, 0)))
    });
    job.left.write_key(0, 1, (0..=60).step_by(5));
    job.left.write_key(1, 2, [30]);
    job.left.write_key(1, 3, [60]);
    job.batch();
    job.left.write(0, [100]);
    job.left.write(1, [100]);
    assert_says(job.try_batch().unwrap_err(), &["behind a shuffle", "`events()`", "disorder"]);
}

#[test]
fn each_remedy_gets_past_the_record_after_a_restart_and_counts_it_in_open_windows() {
    fn counts(events: &EventStream<(u8, Event)>) -> Counts {
        events.count_by_key(EventWindows::sliding(secs(20), secs(10))).named("counts")
    }
    type Remedy = fn(&DStream<Event>) -> DStream<(i64, u64)>;
    let remedies: [Remedy; 4] = [
        |events| by_start(&counts(&keyed(events, 0)).drop_late()),
        |events| by_start(&counts(&keyed(events, 0)).on_bad_record(OnBadRecord::Skip)),
        |events| {
            let stamped = events.event_time(|event| event.time, secs(0));
            by_start(&counts(&stamped.on_bad_record(OnBadRecord::Skip).key_by(|event| event.key)))
        },
        |events| {
            let counts = counts(&keyed(events, 0));
            counts.late().foreach_batch(|_, _| Ok(()));
            by_start(&counts)
        },
    ];
    for remedy in remedies {
        let mut job = Job::new(|events, _| by_start(&counts(&keyed(events, 0))));
        job.left.write(0, [21]);
        job.batch();
        job.left.write(0, [19]);
        assert_says(job.try_batch().unwrap_err(), &["a late record"]);
        job.restart(1);
        assert_says(job.try_batch().unwrap_err(), &["a late record"]);
        job.upgrade(move |events, _| remedy(events));
        assert_eq!(job.batch(), []);
        assert_eq!(job.late_records(), 1);
        assert_eq!(job.last_batch(), [(10, 2), (20, 1)]);
    }
}

#[test]
fn a_job_that_skips_bad_records_counts_a_record_in_the_59_windows_that_are_open() {
    let mut job = Job::new(|events, _| {
        let hours = keyed(events, 5).count_by_key(EventWindows::sliding(secs(3600), secs(60)));
        hours.filter(|&(_, key, _)| key == 1).map(|(window, _, _)| seconds(window.start))
    });
    job.settings.on_bad_record = OnBadRecord::Skip;
    job.restart(2);
    job.left.write(0, [7206]);
    job.batch();
    job.left.write_key(0, 1, [7199]);
    job.batch();
    assert_says(job.notices(NoticeKind::BadRecordsSkipped).concat(), &["late", "01:59:59Z"]);
    assert_eq!(job.last_batch(), Vec::from_iter((3660..=7140).step_by(60)));
}

#[test]
fn a_record_is_late_for_a_window_only_once_that_has_closed() {
    let mut job = Job::new(|events, _| {
        let counts = count_tens(&keyed(events, 0));
        by_start(&counts).union(&counts.late().map(|(time, _)| (seconds(time), 0)))
    });
    let mut output = Vec::new();
    let mut late_records = Vec::new();
    for seconds in [vec![9], vec![10, 1], vec![2, 15], vec![11, 20]] {
        job.left.write(0, seconds);
        output.push(job.batch());
        late_records.push(job.late_records());
    }
    assert_eq!(output, [vec![], vec![(0, 2)], vec![(2, 0)], vec![(10, 3)]]);
    assert_eq!(late_records, [0, 0, 1, 0]);
}

#[test]
fn a_click_behind_the_watermark_joins_its_open_session_and_is_not_late() {
    let mut job = Job::new(|events, _| {
        by_start(&keyed(events, 5).count_by_key(EventWindows::sessions(secs(1800))))
    });
    job.left.write(0, [0]);
    job.left.write_key(0, 1, [1210]);
    for second in [1200, 2700] {
        job.batch();
        job.left.write(0, [second]);
    }
    assert_eq!(job.last_batch(), [(0, 3), (1210, 1)]);
}

#[test]
fn a_record_of_a_session_that_has_closed_is_late_and_still_joins_an_open_one() {
    let mut job = Job::new(|events, _| {
        let sessions = keyed(events, 0).count_by_key(EventWindows::sessions(secs(10)));
        by_start(&sessions).union(&sessions.late().map(|(time, _)| (seconds(time), 0)))
    });
    job.left.write(0, [0, 15]);
    assert_eq!(job.batch(), [(0, 1)]);
    job.left.write(0, [-20, 8]);
    assert_eq!(job.batch(), [(-20, 0), (8, 0)]);
    assert_eq!(job.last_batch(), [(8, 2)]);
}

#[test]
fn a_join_tells_which_side_was_late() {
    let mut job = Job::new(|left, right| {
        let late = keyed(left, 0).join_within(&keyed(right, 0), secs(5)).late();
        late.map(|(time, (_, (left, right)))| (seconds(time), left.is_some(), right.is_some()))
    });
    job.left.write(0, [20]);
    job.right.write(0, [20]);
    job.batch();
    job.left.write(0, [18, 20]);
    job.right.write(0, [19]);
    assert_eq!(job.batch(), [(18, true, false), (19, false, true)]);
}
