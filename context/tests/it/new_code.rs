//! A checkpoint meets a program that has changed.

use std::path::Path;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{Error, Storable};
use serde::{Deserialize, Serialize};

use crate::*;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Old {
    visits: u64,
    note: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Grown {
    #[serde(alias = "visits")]
    sessions: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    note: String,
    #[serde(default)]
    clicks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Shrunk {
    visits: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Flattened {
    #[serde(flatten)]
    inner: Shrunk,
}

/// Applies the writes, where `None` removes, and returns the whole state.
fn write<K: microbeat::Key, S: Storable>(
    conf: StreamingConf,
    dir: &Path,
    writes: Vec<(K, Option<S>)>,
) -> Result<Vec<(K, S)>, Error> {
    let job = resumed(conf, 0, dir);
    let state = job.queue_stream(vec![writes]).map_with_state(|_, value, state| {
        state.remove();
        if let Some(value) = value? {
            state.update(value);
        }
        None::<()>
    });
    let snapshots = job.capture_in_order(&state.state_snapshots());
    run_batches(&job, 1)?;
    Ok(snapshots.take_records().concat())
}

fn with_old_state() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    write(conf(2), dir.path(), vec![(1, Some(Old { visits: 5, note: String::new() }))]).unwrap();
    dir
}

#[test]
fn state_may_gain_and_rename_fields() {
    let state = write::<u8, Grown>(conf(3), with_old_state().path(), vec![]).unwrap();
    assert_eq!(state, [(1, Grown { sessions: 5, ..Grown::default() })]);
}

#[test]
fn a_key_that_has_gained_a_field_can_still_be_removed() {
    let dir = tempfile::tempdir().unwrap();
    write(conf(1), dir.path(), vec![(Old::default(), Some(1))]).unwrap();
    write(conf(2), dir.path(), vec![(Grown::default(), None::<u8>)]).unwrap();
    assert_eq!(write::<Grown, u8>(conf(1), dir.path(), vec![]).unwrap(), []);
}

#[test]
fn state_that_would_lose_something_is_refused_and_left_untouched() {
    let dir = with_old_state();
    let dir = dir.path();
    let before = contents(dir);
    let way_out = "discard_state(\"map_with_state\")";
    assert_says(write::<u8, Shrunk>(conf(2), dir, vec![]).unwrap_err(), &["field `note`", way_out]);
    assert_says(
        write::<u8, Flattened>(conf(2), dir, vec![]).unwrap_err(),
        &["field `note`", way_out],
    );
    assert_says(write::<u8, u64>(conf(2), dir, vec![]).unwrap_err(), &["expected u64", way_out]);
    assert_says(
        write::<String, Old>(conf(2), dir, vec![]).unwrap_err(),
        &["expected a string", way_out],
    );
    let start = |interval, name: &str| {
        let job = TestJob::new(conf(1), interval).unwrap();
        job.capture(&job.queue_stream(vec![vec![0]]).window(interval, interval).named(name));
        job.checkpoint(dir).unwrap();
        job.start().unwrap_err()
    };
    assert_says(start(SECOND, "other"), &["nothing in the graph has that name", way_out]);
    assert_says(start(SECOND, "map_with_state"), &["now belongs to a window", way_out]);
    assert_says(start(HOUR, "other"), &["interval of 1s, not 3600s"]);
    assert_eq!(contents(dir), before);

    assert_eq!(
        write(conf(2).discard_state("map_with_state"), dir, vec![(2, Some(7))]).unwrap(),
        [(2, 7)]
    );
    assert_eq!(write::<u8, u8>(conf(1), dir, vec![]).unwrap(), [(2, 7)]);
}

#[test]
fn a_new_operator_starts_from_its_initial_state_once_and_a_changed_window_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let run = |now, window: u32, has_totals: bool| {
        let job = resumed(conf(2), now, dir.path());
        let pairs = job.queue_stream(vec![vec![('a', 1)]]);
        let mut both = pairs.reduce_by_key_and_window(|a, b| a + b, SECOND * window, SECOND);
        if has_totals {
            both = both.union(
                &pairs
                    .update_state_by_key(|_, new, n| Some(n? + new.len()))
                    .initial_state([('a', 100)]),
            );
        }
        let output = job.capture(&both.map(|(_, n)| n));
        run_batches(&job, 1).map(|()| output.take_records().concat())
    };
    assert_eq!(
        [run(0, 9, false), run(1, 9, true), run(2, 9, true)].map(Result::unwrap),
        [vec![1], vec![2, 101], vec![3, 102]]
    );
    assert_says(
        run(3, 8, true).unwrap_err(),
        &["\"reduce_by_key_and_window\"", "9000 ms", "8000 ms"],
    );
}
