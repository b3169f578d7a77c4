//! Files that change while they are being read.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

use microbeat_dstream::{DStream, Text};
use microbeat_files::Files;
use microbeat_formats::Format;
use microbeat_rig::{Captured, Rig};

use crate::input_dir::{HOUR, append, overwrite, set_modified};

/// Reads the first two lines of a file that is an hour old, makes a change, and returns the lines of
/// the next three batches, which take two lines each.
fn lines_after_pause(content: &str, settle: Duration, change: impl FnOnce(&Path)) -> Vec<Text> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    append(&path, content);
    set_modified(&path, SystemTime::now() - HOUR);
    let mut rig = Rig::new(1);
    let source = Files::new(dir.path(), Format::text()).settle_after(settle);
    let lines = Captured::of(&rig.input(source).max_rate(2));
    rig.advance(1).unwrap();
    assert_eq!(lines.take_records().len(), 2);
    change(&path);
    rig.advance(3).unwrap();
    lines.take_records()
}

/// The lines in `dir`. `change` runs at the first of them, when each worker's next splits are cut.
fn lines_with_change(
    rig: &Rig,
    dir: &Path,
    change: impl Fn() + Clone + Send + Sync + 'static,
) -> DStream<Text> {
    let once = Arc::new(Once::new());
    rig.input(Files::new(dir, Format::text())).inspect(move |_| once.call_once(&change))
}

#[test]
fn a_file_that_grows_while_reading_is_paused_has_not_settled() {
    let lines = lines_after_pause("a\nb\nc\nd\nha", HOUR / 2, |path| append(path, "lf\n"));
    assert_eq!(lines, ["c", "d", "half"]);
}

#[test]
fn a_file_that_is_rewritten_while_reading_is_paused_is_read_from_its_start() {
    let rewrite = |path: &Path| overwrite(path, 0, "all new\nlines\n");
    assert_eq!(lines_after_pause("a\nb\nc\nd\ne\nf\n", HOUR, rewrite), ["all new", "lines"]);
}

#[test]
fn a_change_that_only_a_waiting_split_covers_loses_no_line() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    append(&path, String::from_iter((0..400_000).map(|number| format!("{number:06} a\n"))));
    // The change covers the ends of the third and fourth splits, and the planner is further on.
    let change = String::from_iter((80_000..120_000).map(|number| format!("{number:06} b\n")));

    let mut rig = Rig::new(2);
    let lines = lines_with_change(&rig, dir.path(), move || overwrite(&path, 9 * 80_000, &change));
    let numbers = Captured::of(&lines.map(|line| line[..6].parse::<u32>().unwrap()));
    rig.advance(2).unwrap();
    assert_eq!(BTreeSet::from_iter(numbers.take_records()).len(), 400_000);
}

#[test]
fn a_file_that_is_rewritten_after_it_was_cut_gives_no_fragments() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    append(&path, "old line\n".repeat(200_000));

    let mut rig = Rig::new(2);
    let rewrite = move || overwrite(&path, 0, &"a longer new line\n".repeat(100_000));
    let lines = lines_with_change(&rig, dir.path(), rewrite);
    let lines = Captured::of(&lines.filter(|line| *line != "old line"));
    rig.advance(2).unwrap();
    assert!(lines.take_records() == vec!["a longer new line"; 100_000]);
}
