//! Where windows begin and end, and their early results.

use std::time::Duration;

use microbeat_dstream::*;

use super::job::Job;
use super::{by_start, count_tens, keyed, seconds, secs};
use crate::{SECOND, assert_says};

/// The start, the length in hours and the count of each window, with a record at each of `times`.
fn calendar(windows: EventWindows, times: &[&str]) -> Vec<(String, u64, u64)> {
    let mut job = Job::new(move |events, _| {
        let counts = keyed(events, 0).max_ahead(Duration::MAX).count_by_key(windows);
        counts.map(|(span, _, count)| {
            (span.start.rfc3339().to_string(), span.end.since(span.start).as_secs() / 3600, count)
        })
    });
    let mut output = Vec::new();
    for time in times {
        job.left.write(0, [seconds(time.parse().unwrap())]);
        output.extend(job.batch());
        job.restart(1 + output.len());
    }
    output.extend(job.last_batch());
    output
}

fn window(start: &str, hours: u64, count: u64) -> (String, u64, u64) {
    (start.to_owned(), hours, count)
}

#[test]
fn three_berlin_days_in_march_have_24_23_and_24_hours() {
    let times = [
        "2021-03-27T23:59:59+01:00",
        "2021-03-28T00:00:00+01:00",
        "2021-03-28T23:59:59+02:00",
        "2021-03-29T00:00:00+02:00",
    ];
    let expected = [
        window("2021-03-26T23:00:00Z", 24, 1),
        window("2021-03-27T23:00:00Z", 23, 2),
        window("2021-03-28T22:00:00Z", 24, 1),
    ];
    assert_eq!(calendar(EventWindows::days("Europe/Berlin"), &times), expected);
}

#[test]
fn a_day_that_starts_in_a_repeated_hour_starts_the_first_time() {
    let days = EventWindows::days("Europe/Berlin").offset(secs(9000));
    let times =
        ["2021-10-31T02:15:00+02:00", "2021-10-31T02:45:00+02:00", "2021-10-31T02:15:00+01:00"];
    let expected = [window("2021-10-30T00:30:00Z", 24, 1), window("2021-10-31T00:30:00Z", 25, 2)];
    assert_eq!(calendar(days, &times), expected);
}

#[test]
fn weeks_start_on_monday() {
    let times = ["2021-03-28T23:59:59+02:00", "2021-03-29T00:00:00+02:00"];
    let expected = [window("2021-03-21T23:00:00Z", 167, 1), window("2021-03-28T22:00:00Z", 168, 1)];
    assert_eq!(calendar(EventWindows::weeks("Europe/Berlin"), &times), expected);
}

#[test]
fn months_have_their_own_lengths() {
    let times = ["2020-02-29T23:59:59-05:00", "2020-03-01T00:00:00-05:00", "2020-03-31T12:00:00Z"];
    let expected = [
        window("2020-02-01T05:00:00Z", 29 * 24, 1),
        window("2020-03-01T05:00:00Z", 31 * 24 - 1, 2),
    ];
    assert_eq!(calendar(EventWindows::months("America/New_York"), &times), expected);
}

#[test]
fn windows_that_cannot_be_are_refused() {
    let cases = [
        (EventWindows::days("Europe/Atlantis"), "there is no time zone \"Europe/Atlantis\""),
        (EventWindows::sessions(SECOND).offset(SECOND), "can have no offset"),
        (EventWindows::sliding(SECOND, 2 * SECOND), "the slide no longer than the window"),
        (EventWindows::tumbling(Duration::ZERO), "must be positive"),
    ];
    for (windows, problem) in cases {
        let graph = DStreamGraph::new(SECOND);
        let events = graph.input(BatchQueue::new());
        keyed(&events, 0).count_by_key(windows).foreach_batch(|_, _| Ok(()));
        assert_says(graph.freeze().err().unwrap(), &[problem]);
    }
}

#[test]
fn a_window_or_a_session_without_an_end_comes_out_when_input_ends() {
    for windows in [EventWindows::tumbling(secs(u64::MAX)), EventWindows::sessions(Duration::MAX)] {
        let mut job = Job::new(move |events, _| by_start(&keyed(events, 0).count_by_key(windows)));
        job.left.write(0, [0, 5000]);
        assert_eq!(job.batch(), []);
        job.restart(3);
        assert_eq!(job.last_batch(), [(0, 2)], "{windows:?}");
        assert_eq!(job.state_size(), 0);
    }
}

/// The start, the end and the count of each result.
fn early_job(windows: EventWindows) -> Job<(i64, i64, u64, Firing)> {
    Job::new(move |events, _| {
        let counts = keyed(events, 0).count_by_key(windows).with_early_results();
        counts
            .map(|(span, _, count, firing)| (seconds(span.start), seconds(span.end), count, firing))
    })
}

#[test]
fn each_open_window_that_a_batch_has_changed_has_an_early_result() {
    let mut job = early_job(EventWindows::sliding(secs(20), secs(10)));
    job.left.write(0, [11, 12]);
    assert_eq!(job.batch(), [(0, 20, 2, Firing::Early), (10, 30, 2, Firing::Early)]);
    assert_eq!(job.batch(), []);
    job.restart(3);
    job.left.write(0, [13, 20]);
    assert_eq!(
        job.batch(),
        [(0, 20, 3, Firing::Final), (10, 30, 4, Firing::Early), (20, 40, 1, Firing::Early)]
    );
    assert_eq!(job.last_batch(), [(10, 30, 4, Firing::Final), (20, 40, 1, Firing::Final)]);
}

#[test]
fn the_early_result_of_a_session_has_its_bounds_so_far() {
    let mut job = early_job(EventWindows::sessions(secs(10)));
    job.left.write(0, [1]);
    assert_eq!(job.batch(), [(1, 11, 1, Firing::Early)]);
    assert_eq!(job.batch(), []);
    job.left.write(0, [11]);
    assert_eq!(job.batch(), [(1, 21, 2, Firing::Early)]);
    job.left.write(0, [22]);
    assert_eq!(job.batch(), [(1, 21, 2, Firing::Final), (22, 32, 1, Firing::Early)]);
}

#[test]
fn a_window_of_windows_closes_in_the_same_batch_as_the_last_of_them() {
    let mut job = Job::new(|events, _| {
        let tens = count_tens(&keyed(events, 0)).events();
        let counts = tens.map(|(_, key, count)| (key, count));
        let most = counts.reduce_by_key(EventWindows::tumbling(secs(30)), u64::max);
        most.named("most").map(|(span, _, most)| (seconds(span.start), most))
    });
    job.left.write(0, [1, 21, 29]);
    assert_eq!(job.batch(), []);
    job.left.write(0, [30]);
    assert_eq!(job.batch(), [(0, 2)]);
}
