//! The timers of `process`, and timeouts that wait for input.

use microbeat_dstream::*;

use super::job::Job;
use super::{Event, at, keyed, seconds, secs};
use crate::assert_says;

/// The kind of a call, and its event time in seconds.
type Logged = (String, i64);

/// Is given each call for key 0, with the batch time.
type OnCall = fn(&Call<Event>, Time, &mut KeyContext<(u64, Logged)>);

/// Runs `on_call`, and outputs each call. Those of a batch come in the order that they were made.
fn logging_job(on_call: OnCall) -> Job<(u64, Logged)> {
    Job::new(move |events, _| {
        let calls = keyed(events, 0).process(move |&key, call, count: &mut State<u64>, context| {
            if key != 0 {
                return;
            }
            on_call(&call, count.time(), context);
            let kind = match call {
                Call::Record(_) => "record",
                Call::Timer(_) => "timer",
                Call::BatchTimer(_) => "batch timer",
            };
            *count.get_or_default() += 1;
            context.emit((*count.get().unwrap(), (kind.to_owned(), seconds(context.time()))));
        });
        calls.into()
    })
}

#[track_caller]
fn assert_calls(output: Vec<(u64, Logged)>, expected: &[(&str, i64)]) {
    let calls = Vec::from_iter(output.iter().map(|(_, (kind, second))| (kind.as_str(), *second)));
    assert_eq!(calls, expected);
}

#[test]
fn records_and_timers_come_in_the_order_of_event_time_across_a_rescale() {
    let mut job = logging_job(|call, _, context| {
        if let Call::Record(event) = call {
            context.set_timer(event.time + secs(3));
            context.set_timer(event.time + secs(3));
        }
    });
    job.left.write(0, [5, 1, 4]);
    assert_calls(job.batch(), &[("record", 1), ("record", 4), ("timer", 4)]);
    job.restart(5);
    job.left.write_key(0, 1, [8]);
    assert_calls(job.batch(), &[("record", 5), ("timer", 7)]);
    job.restart(1);
    assert_calls(job.last_batch(), &[("timer", 8)]);
}

#[test]
fn a_cancelled_timer_stays_cancelled_after_a_restart() {
    let mut job = logging_job(|call, _, context| match call {
        Call::Record(event) if event.time == at(0) => {
            for second in [5, 6] {
                context.set_timer(at(second));
                context.set_batch_timer(at(second));
            }
        }
        _ => {
            context.cancel_timer(at(5));
            context.cancel_batch_timer(at(5));
        }
    });
    job.left.write(0, [0, 1]);
    assert_calls(job.batch(), &[("record", 0)]);
    job.left.write_key(0, 1, [2]);
    assert_calls(job.batch(), &[("record", 1)]);
    job.restart(3);
    job.left.write_key(0, 1, [9]);
    assert_calls(job.batches(3), &[("timer", 6)]);
    assert_calls(job.batch(), &[("batch timer", 9)]);
}

#[test]
fn a_timer_in_the_past_fires_next_and_time_does_not_go_back() {
    let mut job = logging_job(|call, _, context| {
        if let Call::Record(_) = call {
            context.set_timer(at(1));
        }
    });
    job.left.write(0, [5, 6, 7]);
    assert_calls(job.batch(), &[("record", 5), ("timer", 5), ("record", 6), ("timer", 6)]);
}

#[test]
fn a_timer_that_sets_itself_again_is_an_error() {
    let mut job = logging_job(|_, _, context| context.set_timer(context.time()));
    job.left.write(0, [5, 6]);
    assert_says(job.try_batch().unwrap_err(), &["1970-01-01T00:00:05Z has set itself again"]);
}

#[test]
fn a_periodic_timer_ends_with_the_input() {
    let mut job = logging_job(|_, _, context| context.set_timer(context.time() + secs(10)));
    job.left.write(0, [0]);
    job.left.write_key(0, 1, [25]);
    assert_calls(job.last_batch(), &[("record", 0), ("timer", 10), ("timer", 20), ("timer", 30)]);
}

#[test]
fn a_periodic_timer_goes_on_to_the_last_result_of_the_window_before_it() {
    let mut job = Job::new(|events, _| {
        let latest =
            keyed(events, 0).reduce_by_key(EventWindows::sliding(secs(30), secs(10)), Ord::max);
        let latest = latest.events().map(|(_, key, event)| (key, event));
        let ticks = latest.process(|_, call, is_set: &mut State<()>, context| {
            if let Call::Timer(time) = call {
                context.emit(seconds(time));
            } else if is_set.get().is_some() {
                return;
            }
            is_set.update(());
            context.set_timer(context.time().ceil(secs(1), Time::EPOCH) + secs(6));
        });
        ticks.into()
    });
    job.left.write(0, [1]);
    assert_eq!(job.last_batch(), [16, 22, 28, 34]);
}

fn set_batch_timer_on_record(
    call: &Call<Event>,
    now: Time,
    context: &mut KeyContext<(u64, Logged)>,
) {
    if let Call::Record(_) = call {
        context.set_batch_timer(now + secs(3));
    }
}

#[test]
fn a_batch_timer_fires_without_input_at_the_watermark_after_a_rescale() {
    let mut job = logging_job(set_batch_timer_on_record);
    job.left.write(0, [100]);
    job.left.write_key(0, 1, [105]);
    assert_calls(job.batch(), &[("record", 100)]);
    job.restart(5);
    assert_calls(job.batches(2), &[]);
    assert_calls(job.batch(), &[("batch timer", 105)]);
    assert_calls(job.batches(5), &[]);
}

#[test]
fn a_batch_timer_waits_for_the_input_that_was_waiting() {
    let mut job = logging_job(set_batch_timer_on_record);
    job.left.write(0, [100]);
    job.left.write_key(0, 1, [105]);
    job.batch();
    job.restart_after(secs(60));
    job.left.limit_batches_to(1);
    job.left.write_key(0, 1, [106, 107, 108]);
    assert_calls(job.batches(2), &[]);
    assert_calls(job.batch(), &[("batch timer", 108)]);
}

#[test]
fn a_batch_timer_in_the_last_batch_has_the_latest_event_time() {
    let mut job = logging_job(|call, now, context| match call {
        Call::Record(_) => {
            context.set_batch_timer(now + secs(1));
            context.set_timer(at(-10));
        }
        Call::BatchTimer(_) => context.set_timer(at(-20)),
        Call::Timer(_) => {}
    });
    job.left.write(0, [-100]);
    job.left.write_key(0, 1, [-90]);
    job.batch();
    job.left.write_key(0, 1, [-80]);
    assert_calls(job.last_batch(), &[("batch timer", -80), ("timer", -20), ("timer", -10)]);
}

/// Outputs each key that has had no record for three seconds.
fn timing_out_job() -> Job<u8> {
    Job::new(|events, _| {
        let beats = events.key_by(|event| event.key);
        let silent = beats.map_with_state(|&key, beat: Option<Event>, state: &mut State<()>| {
            if beat.is_none() {
                return Some(key);
            }
            state.update(());
            None
        });
        silent.timeout(secs(3)).into()
    })
}

#[test]
fn a_restart_times_out_only_the_keys_whose_heartbeats_stopped() {
    let mut job = timing_out_job();
    for key in 0..4 {
        job.left.write_key(0, key, [0]);
    }
    job.batch();
    job.restart_after(secs(5));
    job.left.limit_batches_to(1);
    for key in 1..4 {
        job.left.write_key(0, key, [0]);
    }
    assert_eq!(job.uncommitted_batch(), [0; 0]);
    job.restart(1);
    assert_eq!(job.replay(), [0; 0]);
    assert_eq!(job.batch(), [0; 0]);
    assert_eq!(job.batch(), [0]);
}

#[test]
fn an_outage_times_out_only_the_keys_whose_heartbeats_stopped() {
    let mut job = timing_out_job();
    job.left.write_key(0, 0, [0]);
    job.left.write_key(0, 1, [0]);
    job.batch();
    job.left.set_cut_off(true);
    for _ in 0..5 {
        job.left.write_key(0, 1, [0]);
        assert_eq!(job.batch(), [0; 0]);
    }
    job.left.set_cut_off(false);
    assert_eq!(job.batch(), [0]);
}

#[test]
fn timeouts_go_on_in_a_job_that_is_always_behind() {
    let mut job = timing_out_job();
    job.left.limit_batches_to(1);
    job.left.write_key(0, 1, [0]);
    job.left.write(0, [0; 2]);
    let mut timed_out = Vec::new();
    for _ in 0..10 {
        job.left.write(0, [0]);
        timed_out.extend(job.batch());
    }
    assert_eq!(timed_out, [1]);
}
