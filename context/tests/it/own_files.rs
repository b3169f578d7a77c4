//! A job whose output and checkpoint lie among its input.

use std::fs;
use std::os::unix::fs::symlink;

use crate::*;
use microbeat_rig::files::append;

/// Copies `input` to `prefix` for some batches, and returns the lines that were read and the notices.
fn copy(input: &Path, prefix: &Path, checkpoint: &Path) -> (Vec<Text>, String) {
    let job = resumed(conf(2), 0, checkpoint);
    let events = events(&job);
    let lines = job.text_file_stream(input);
    lines.save_as_text_files(prefix);
    let read = job.capture(&lines);
    run_batches(&job, 3).unwrap();
    let mut lines = read.take_records().concat();
    lines.sort();
    (lines, notices(&events))
}

#[test]
fn no_pattern_takes_in_the_jobs_own_files() {
    struct Case {
        pattern: &'static str,
        prefix: &'static str,
        checkpoint: &'static str,
    }
    let cases = [
        Case { pattern: "in/**", prefix: "in/out/c", checkpoint: "in/ck" },
        Case { pattern: "in/*/*", prefix: "in/c", checkpoint: "in/ck" },
        Case { pattern: "in/*/*", prefix: "in/out/c", checkpoint: "in/day=1" },
        Case { pattern: "in", prefix: "in/c", checkpoint: "in" },
        Case { pattern: "in", prefix: "in/results/counts/c", checkpoint: "in/results/ck" },
        Case { pattern: "link/**", prefix: "in/day=1/../out/c", checkpoint: "in/./ck" },
        Case { pattern: "in/**", prefix: "link/out/c", checkpoint: "link/ck" },
    ];
    for Case { pattern, prefix, checkpoint } in cases {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::create_dir_all(path("in/day=1")).unwrap();
        symlink("in", path("link")).unwrap();
        append(path("in/day=1/log"), "a\n");
        let (lines, notices) = copy(&path(pattern), &path(prefix), &path(checkpoint));
        assert_eq!(lines, ["a"], "{pattern} with {prefix}");
        assert_eq!(notices, "", "{pattern} with {prefix}");
    }
}

#[test]
fn links_into_the_jobs_own_files_are_not_followed() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name);
    fs::create_dir(path("in")).unwrap();
    append(path("in/log"), "a\n");
    symlink("../out/c-1000", path("in/batch")).unwrap();
    symlink("../out/c-1000/part-00000", path("in/part")).unwrap();
    symlink("../ck", path("in/state")).unwrap();
    assert_eq!(copy(&path("in/*"), &path("out/c"), &path("ck")).0, ["a"]);
}

#[test]
fn what_only_looks_like_the_jobs_own_is_read() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name);
    let names = ["in/c-2-500/part-00000", "in/c-20240101", "in/lock", "in/other/c-500/part-00000"];
    for name in names {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        append(path(name), format!("{name}\n"));
    }
    assert_eq!(copy(&path("in/**"), &path("in/c"), &path("in/ck")).0, names);
}

#[test]
fn a_folder_that_also_has_other_files_gets_its_notice() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name);
    fs::create_dir_all(path("in/more")).unwrap();
    append(path("in/more/log"), "a\n");
    assert_says(copy(&path("in"), &path("in/more/out/c"), &path("ck")).1, &["more is not read"]);
}
