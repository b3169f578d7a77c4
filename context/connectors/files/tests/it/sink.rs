use std::fs;
use std::path::Path;

use microbeat_dstream::BatchQueue;
use microbeat_files::{json_sink, text_sink};
use microbeat_rig::{Rig, assert_says};

fn names(dir: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        names.push(entry.unwrap().file_name().into_string().unwrap());
    }
    names.sort();
    names
}

fn sorted_lines(batch: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for part in names(batch) {
        lines.extend(fs::read_to_string(batch.join(part)).unwrap().lines().map(String::from));
    }
    lines.sort();
    lines
}

fn rig_that_saves_a_number(prefix: &Path) -> Rig {
    let rig = Rig::new(1);
    rig.input(BatchQueue::from(vec![vec![1]])).output(text_sink(prefix));
    rig
}

#[test]
fn batches_appear_whole_in_sparks_layout_and_empty_ones_not_at_all() {
    let out = tempfile::tempdir().unwrap();
    let dir = out.path().join("new");
    let mut rig = Rig::new(2);
    {
        let first = vec![("a\tb\\\n".to_owned(), (1, None)), ("c".into(), (-2, Some(0.5)))];
        let records = rig.input(BatchQueue::from(vec![first, vec![]]));
        records.output(text_sink(dir.join("fields")));
        records.map(|(text, _)| text).output(text_sink(dir.join("lines")));
        records.output(json_sink(dir.join("json")));
    }
    rig.start().unwrap();
    assert!(names(&dir).iter().all(|name| name.starts_with('.')));
    rig.advance(2).unwrap();
    drop(rig);

    assert_eq!(names(&dir), ["fields-1000", "json-1000", "lines-1000"]);
    assert_eq!(names(&dir.join("fields-1000")), ["_SUCCESS", "part-00000", "part-00001"]);
    assert_eq!(sorted_lines(&dir.join("fields-1000")), ["a\\tb\\\\\\n\t1\t", "c\t-2\t0.5"]);
    assert_eq!(sorted_lines(&dir.join("lines-1000")), ["a\tb\\\\n", "c"]);
    assert_eq!(
        sorted_lines(&dir.join("json-1000")),
        [r#"["a\tb\\\n",[1,null]]"#, r#"["c",[-2,0.5]]"#]
    );
}

#[test]
fn nothing_is_overwritten() {
    let out = tempfile::tempdir().unwrap();
    let mut rig = rig_that_saves_a_number(&out.path().join("n"));
    rig.start().unwrap();
    fs::write(out.path().join("n-1000"), "theirs").unwrap();
    assert_says(rig.advance(1).unwrap_err(), &["n-1000", "exists already"]);
    drop(rig);
    assert_eq!(names(out.path()), ["n-1000"]);
}

#[test]
fn a_bad_prefix_fails_the_start() {
    let out = tempfile::tempdir().unwrap();
    fs::write(out.path().join("a-file"), "").unwrap();
    let mut rig = rig_that_saves_a_number(&out.path().join("a-file/n"));
    assert_says(rig.start().unwrap_err(), &["cannot write in", "a-file"]);
}

#[test]
fn files_can_have_a_suffix() {
    let out = tempfile::tempdir().unwrap();
    let mut rig = Rig::new(1);
    let numbers = rig.input(BatchQueue::from(vec![vec![1]]));
    numbers.output(text_sink(out.path().join("text")).suffix("txt"));
    numbers.output(json_sink(out.path().join("json")).suffix(".jsonl"));
    rig.advance(1).unwrap();
    assert_eq!(names(&out.path().join("text-1000")), ["_SUCCESS", "part-00000.txt"]);
    assert_eq!(names(&out.path().join("json-1000")), ["_SUCCESS", "part-00000.jsonl"]);

    let mut rig = Rig::new(1);
    rig.input(BatchQueue::from(vec![vec![1]]))
        .output(text_sink(out.path().join("n")).suffix("a/b"));
    assert_says(rig.start().unwrap_err(), &["suffix", "a/b"]);
}

#[test]
fn nan_fails_its_batch_and_is_not_saved() {
    let out = tempfile::tempdir().unwrap();
    let mut rig = Rig::new(1);
    rig.input(BatchQueue::from(vec![vec![(1, 0.5), (2, f64::NAN)]]))
        .output(json_sink(out.path().join("n")));
    assert_says(
        rig.advance(1).unwrap_err(),
        &["save_as_json_lines", file!(), "`record[1]` is NaN"],
    );
    drop(rig);
    assert!(names(out.path()).is_empty());
}

#[test]
fn a_prefix_has_one_job_at_a_time() {
    let out = tempfile::tempdir().unwrap();
    let prefix = out.path().join("n");
    let mut first = rig_that_saves_a_number(&prefix);
    first.start().unwrap();
    let other_spelling = out.path().join("./n");
    assert_says(
        rig_that_saves_a_number(&other_spelling).start().unwrap_err(),
        &["another job", "n-*"],
    );
    rig_that_saves_a_number(&out.path().join("n-2")).start().unwrap();

    first.advance(1).unwrap();
    assert_eq!(sorted_lines(&out.path().join("n-1000")), ["1"]);
    drop(first);
    rig_that_saves_a_number(&prefix).start().unwrap();
}

#[test]
fn an_idle_job_locks_its_prefix_again_once_the_directory_is_removed() {
    let out = tempfile::tempdir().unwrap();
    let prefix = out.path().join("out/n");
    let mut first = rig_that_saves_a_number(&prefix);
    first.advance(1).unwrap();
    fs::remove_dir_all(out.path().join("out")).unwrap();
    first.advance(1).unwrap();
    assert_says(rig_that_saves_a_number(&prefix).start().unwrap_err(), &["another job"]);
}

#[test]
fn a_job_whose_lock_was_removed_and_taken_publishes_nothing() {
    let out = tempfile::tempdir().unwrap();
    let dir = out.path().join("out");
    let mut first = rig_that_saves_a_number(&dir.join("n"));
    first.start().unwrap();
    fs::remove_dir_all(&dir).unwrap();
    let mut second = rig_that_saves_a_number(&dir.join("n"));
    second.start().unwrap();
    assert_says(first.advance(1).unwrap_err(), &["another job"]);
    drop(first);
    assert!(!dir.join("n-1000").exists());
    assert_says(rig_that_saves_a_number(&dir.join("n")).start().unwrap_err(), &["another job"]);
    second.advance(1).unwrap();
}

#[test]
fn a_batch_is_whole_though_the_directory_is_removed_while_it_is_written() {
    let out = tempfile::tempdir().unwrap();
    let dir = out.path().join("out");
    let mut rig = Rig::new(2);
    let lines: Vec<_> = (0..100_000).map(|n| format!("{n:08}")).collect();
    let stream = rig.input(BatchQueue::from(vec![lines.clone()]));
    // This output's turn comes when the sink has written most of its records, and published none.
    let doomed = dir.clone();
    stream.foreach_batch(move |_, _| Ok(fs::remove_dir_all(&doomed)?));
    stream.output(text_sink(dir.join("n")));
    rig.advance(1).unwrap();
    assert_eq!(sorted_lines(&dir.join("n-1000")), lines);
}
