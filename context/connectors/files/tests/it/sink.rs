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
    rig.input(BatchQueue::from(vec![vec![1]])).output(text_sink(prefix.as_os_str()));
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
        records.output(text_sink(dir.join("fields").as_os_str()));
        records.map(|(text, _)| text).output(text_sink(dir.join("lines").as_os_str()));
        records.output(json_sink(dir.join("json").as_os_str()));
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
