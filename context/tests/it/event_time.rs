//! Event time through the scheduler and on real files. `dstream` tests its rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use proptest::{collection::vec, prelude::*};

use crate::simulation::Simulated;
use crate::*;
use microbeat_rig::files::append;

/// A time in seconds, a key, and a number that no other has.
pub(crate) type Happening = (i64, u8, u64);
/// The operator, the key, and three numbers.
pub(crate) type Row = (u8, u8, i64, i64, u64);

const DISORDER: i64 = 4;

fn at(seconds: i64) -> Time {
    Time::from_millis(seconds * 1000)
}

/// Every operator, with `size` seconds for its window, gap or bound.
pub(crate) fn all_operators(events: &DStream<Happening>, size: u32, slide: u32) -> DStream<Row> {
    let keyed = events
        .event_time(|event| at(event.0), SECOND * DISORDER as u32)
        .map(|(time, key, id)| (key, (time, id)));
    let ids = keyed.map(|(key, (_, id))| (key, id));
    let size = SECOND * size;
    let sums = |kind: u8, windows| {
        let sums = ids.reduce_by_key(windows, |a, b| a + b).named(kind.to_string());
        sums.map(move |(span, key, sum)| {
            (kind, key, span.start.as_millis() / 1000, span.end.as_millis() / 1000, sum)
        })
    };
    let side = |parity| keyed.filter(move |(_, (_, id))| id % 2 == parity);
    sums(0, EventWindows::tumbling(size)).union_all(&[
        sums(1, EventWindows::sliding(size, size.min(SECOND * slide))),
        sums(2, EventWindows::sessions(size)),
        side(0)
            .join_within(&side(1), size)
            .map(|(key, (left, right))| (3, key, left.0, right.0, left.1 * 1000 + right.1)),
        keyed.dedup_within(size).map(|(key, (time, id))| (4, key, time, 0, id)),
    ])
}

/// Sorts, then groups.
pub(crate) fn model(events: &[Happening], size: u32, slide: u32) -> Vec<Row> {
    let slide = i64::from(slide.min(size));
    let size = i64::from(size);
    let mut rows = Vec::<Row>::new();
    let mut sorted = events.to_vec();
    sorted.sort_by_key(|&(time, key, _)| (key, time));
    let mut windows = BTreeMap::new();
    for &(time, key, id) in &sorted {
        for (kind, slide) in [(0, size), (1, slide)] {
            for start in (time - size + 1..=time).filter(|start| start % slide == 0) {
                *windows.entry((kind, key, start)).or_default() += id;
            }
        }
        let partners = sorted.iter().filter(|other| {
            id % 2 == 0 && other.2 % 2 == 1 && other.1 == key && (other.0 - time).abs() <= size
        });
        rows.extend(partners.map(|other| (3, key, time, other.0, id * 1000 + other.2)));
        if !rows.iter().any(|row| (row.0, row.1) == (4, key) && time <= row.2 + size) {
            rows.push((4, key, time, 0, id));
        }
    }
    rows.extend(
        windows.into_iter().map(|((kind, key, start), sum)| (kind, key, start, start + size, sum)),
    );
    let sessions = sorted.chunk_by(|a, b| a.1 == b.1 && b.0 - a.0 <= size);
    rows.extend(sessions.map(|run| {
        (2, run[0].1, run[0].0, run[run.len() - 1].0 + size, run.iter().map(|event| event.2).sum())
    }));
    rows.sort();
    rows
}

/// Batches of events that are out of order by no more than is allowed.
pub(crate) fn histories() -> impl Strategy<Value = Vec<Vec<Happening>>> {
    vec(vec((0..4_i64, 0..=DISORDER, 0..3_u8), 0..8), 1..8).prop_map(|batches| {
        let mut latest = -20;
        let mut id = 0;
        let mut event = |(step, delay, key)| {
            latest += step;
            id += 1;
            (latest - delay, key, id)
        };
        batches.into_iter().map(|batch| batch.into_iter().map(&mut event).collect()).collect()
    })
}

/// An event that closes everything before it, under a key of its own.
pub(crate) const CLOSER: Happening = (1000, 9, 0);

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn results_equal_sort_then_group_for_any_cuts_workers_and_restarts(
        mut batches in histories(), size in 1..7_u32, slide in 1..5_u32, runs in vec((1..4_usize, 1..4_usize), 9),
    ) {
        let expected = model(&batches.concat(), size, slide);
        let disk = Arc::<Simulated>::default();
        batches.push(vec![CLOSER]);
        let mut rows = Vec::new();
        let mut now = 0;
        for (workers, length) in runs {
            let input: Vec<_> = batches.drain(..length.min(batches.len())).collect();
            let ticks = input.len();
            let job = TestJob::starting_at(conf(workers), SECOND, at(now)).unwrap();
            job.checkpoint_to(disk.clone()).unwrap();
            let output = job.capture(&all_operators(&job.queue_stream(input), size, slide));
            job.start().unwrap();
            job.advance(ticks).unwrap();
            job.stop_now().unwrap();
            rows.extend(output.take_records().concat());
            now += ticks as i64;
        }
        rows.sort();
        prop_assert_eq!(rows, expected);
    }

    #[test]
    fn the_end_of_input_emits_all_that_is_open_and_frees_it(batches in histories(), size in 1..7_u32, slide in 1..5_u32) {
        let expected = model(&batches.concat(), size, slide);
        let job = job(2);
        let output = job.capture(&all_operators(&job.queue_stream(batches), size, slide));
        let events = events(&job);
        job.start().unwrap();
        job.stop_gracefully().unwrap();
        let mut rows = output.take_records().concat();
        rows.sort();
        prop_assert_eq!(rows, expected);
        let mut last = None;
        for event in events.try_iter() {
            if let Event::BatchCompleted(batch) = event {
                last = Some(batch);
            }
        }
        prop_assert!(last.unwrap().stages.iter().all(|stage| stage.state_size == 0));
    }
}

type Minutes = microbeat::EventResults<(microbeat::Span, (), u64), (Time, ((), i64))>;

fn minutes(seconds: &DStream<i64>) -> Minutes {
    seconds
        .event_time(|&second| at(second), Duration::ZERO)
        .key_by(|_| ())
        .count_by_key(EventWindows::tumbling(60 * SECOND))
}

#[test]
fn a_backlog_of_files_makes_nothing_late() {
    let dir = tempfile::tempdir().unwrap();
    let job = job(3);
    for name in ["a", "b", "c"] {
        append(
            dir.path().join(name),
            String::from_iter((0..600).map(|second| format!("{second}\n"))),
        );
    }
    let counts = job.capture(
        &minutes(&job.input(Files::new(dir.path(), Format::json())).max_rate(250))
            .map(|(_, (), count)| count),
    );
    job.advance(8).unwrap();
    assert_eq!(counts.take_records().concat(), [180; 9]);
}

#[test]
fn a_file_that_grows_while_another_is_read_is_waited_for() {
    let dir = tempfile::tempdir().unwrap();
    let job = job(1);
    append(dir.path().join("a"), "0\n");
    append(dir.path().join("b"), "0\n100\n200\n300\n");
    let late = job
        .capture(&minutes(&job.input(Files::new(dir.path(), Format::json())).max_rate(1)).late());
    job.advance(2).unwrap();
    append(dir.path().join("a"), "70\n");
    job.advance(5).unwrap();
    assert_eq!(late.take_records().concat(), []);
}
