//! A replay sees the reloading tables that its batch saw.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microbeat_dstream::*;

use crate::driver::Stored;
use crate::rig::Rig;
use crate::{SECOND, assert_says};

type Table = LookupTable<u8, u64>;

/// A table whose only row is `first` at the first load, and one more at each later load.
fn counting_from(first: u64) -> Table {
    let next = AtomicU64::new(first);
    LookupTable::reloading(SECOND, move || Ok([(0, next.fetch_add(1, Ordering::Relaxed))]))
}

/// Gives, for each input record, what each of the named lookups finds.
fn looking_up(stored: Stored, workers: usize, tables: &[(&'static str, &Table)]) -> Rig<u8, u64> {
    let tables = Vec::from_iter(tables.iter().map(|&(name, table)| (name, table.clone())));
    let pipeline = move |keys: DStream<u8>| {
        let pairs = keys.map(|key| (key, ()));
        let mut found = Vec::new();
        for (name, table) in &tables {
            found.push(pairs.lookup(table).named(*name).filter_map(|(_, ((), row))| row));
        }
        found[0].union_all(&found[1..])
    };
    Rig::resume(stored, workers, pipeline).unwrap()
}

#[test]
fn a_replay_sees_the_version_that_its_batch_saw_however_often_it_is_interrupted() {
    for committed in 0..3 {
        let mut rig = looking_up(Stored::default(), 2, &[("a", &counting_from(0))]);
        for version in 0..committed {
            assert_eq!(rig.batch(vec![0]), [version]);
        }
        assert_eq!(rig.uncommitted_batch(vec![0; 4]), [committed; 4]);
        let mut rig = looking_up(rig.stop(), 1, &[("a", &counting_from(100))]);
        rig.restart(3);
        assert_eq!(rig.replay(), [committed; 4]);
        assert_eq!(rig.uncommitted_batch(vec![0]), [100]);
        rig.restart(4);
        assert_eq!(rig.replay(), [100]);
    }
}

#[test]
fn a_restart_without_a_replay_loads_afresh() {
    let mut rig = looking_up(Stored::default(), 2, &[("a", &counting_from(0))]);
    rig.batch(vec![0]);
    let mut rig = looking_up(rig.stop(), 2, &[("a", &counting_from(100))]);
    assert_eq!(rig.uncommitted_batch(vec![0]), [100]);
    rig.restart(1);
    assert_eq!(rig.replay(), [100]);
}

#[test]
fn two_lookups_share_each_load_of_one_table() {
    let shared = counting_from(0);
    let tables = [("a", &shared), ("b", &counting_from(100)), ("c", &shared)];
    let mut rig = looking_up(Stored::default(), 2, &tables);
    assert_eq!(rig.batch(vec![0]), [0, 100, 0]);
    assert_eq!(rig.uncommitted_batch(vec![0]), [1, 101, 1]);
    rig.restart(3);
    assert_eq!(rig.replay(), [1, 101, 1]);
}

#[test]
fn a_table_may_be_added_or_removed_at_the_end_before_a_replay() {
    let first = counting_from(0);
    let mut rig = looking_up(Stored::default(), 2, &[("a", &first)]);
    assert_eq!(rig.uncommitted_batch(vec![0]), [0]);
    let mut rig = looking_up(rig.stop(), 1, &[("a", &first), ("b", &counting_from(100))]);
    assert_eq!(rig.replay(), [0, 100]);
    assert_eq!(rig.uncommitted_batch(vec![0]), [2, 101]);
    let mut rig = looking_up(rig.stop(), 3, &[("a", &first)]);
    assert_eq!(rig.replay(), [2]);

    let fixed_only = looking_up(rig.stop(), 1, &[("a", &LookupTable::fixed([]))]);
    assert_eq!(fixed_only.stop().size(), 0);
}

#[test]
fn a_reload_that_changes_nothing_writes_nothing() {
    let value = Arc::new(AtomicU64::new(1));
    let loaded = value.clone();
    let table = LookupTable::reloading(SECOND, move || {
        let value = loaded.load(Ordering::Relaxed);
        Ok((0..200).map(move |key| (key, value)))
    });
    let mut rig = looking_up(Stored::default(), 2, &[("a", &table)]);
    for (next, seen, is_written) in [(1, 1, false), (2, 1, true), (2, 2, false), (1, 2, true)] {
        value.store(next, Ordering::Relaxed);
        assert_eq!(rig.batch(vec![7]), [seen]);
        assert_eq!(rig.changed_bytes > 0, is_written);
    }
}

#[test]
fn an_empty_table_is_replayed_as_empty_and_without_a_load() {
    let empty = LookupTable::reloading(SECOND, || Ok([]));
    let mut rig = looking_up(Stored::default(), 2, &[("a", &empty)]);
    assert_eq!(rig.uncommitted_batch(vec![0]), [0; 0]);
    let stored = rig.stop();
    assert_eq!(looking_up(stored.clone(), 1, &[("a", &counting_from(0))]).replay(), [0; 0]);
    let away = LookupTable::reloading(SECOND, || Err::<[(u8, u64); 0], _>("away".into()));
    assert_eq!(looking_up(stored, 1, &[("a", &away)]).replay(), [0; 0]);

    let first_start = Rig::resume(Stored::default(), 1, move |keys: DStream<u8>| {
        keys.map(|key| (key, ())).lookup(&away).count()
    });
    assert_says(first_start.err().unwrap(), &["lookup", "away"]);
}

#[test]
fn a_table_is_never_replayed_with_the_rows_of_another() {
    let tables = [("a", &counting_from(0)), ("b", &counting_from(100))];
    let mut rig = looking_up(Stored::default(), 2, &tables);
    assert_eq!(rig.uncommitted_batch(vec![0]), [0, 100]);
    let stored = rig.stop();
    assert_eq!(looking_up(stored.clone(), 2, &[tables[1]]).replay(), [100]);
    let with_new_first = [("new", &counting_from(200)), tables[0], tables[1]];
    assert_eq!(looking_up(stored, 2, &with_new_first).replay(), [200, 0, 100]);
}

#[test]
fn an_unnamed_table_is_loaded_afresh_once_another_has_gone() {
    let pipeline = |tables: Vec<Table>| {
        move |keys: DStream<u8>| {
            let mut pairs = keys.map(|key| (key, 0));
            for table in &tables {
                pairs = pairs.lookup(table).map_values(|(_, row)| row.unwrap());
            }
            pairs
        }
    };
    let mut rig = Rig::new(1, pipeline(vec![counting_from(0), counting_from(100)]));
    assert_eq!(rig.uncommitted_batch(vec![0]), [(0, 100)]);
    let mut rig = Rig::resume(rig.stop(), 1, pipeline(vec![counting_from(200)])).unwrap();
    assert_eq!(rig.replay(), [(0, 200)]);
}

#[test]
fn no_operator_may_take_the_name_that_tables_are_stored_under() {
    let started = Rig::resume(Stored::default(), 1, |keys: DStream<u8>| {
        keys.window(2 * SECOND, SECOND).named("/lookup tables")
    });
    assert_says(started.err().unwrap(), &["/lookup tables", "its own state"]);
}
