//! Files that come, grow, move and go between batches.

use std::fs;
use std::time::SystemTime;

use microbeat_files::Files;
use microbeat_formats::Format;
use microbeat_rig::{Captured, Rig, assert_says};

use crate::input_dir::*;

#[test]
fn files_are_read_once_oldest_first_and_then_by_name() {
    let mut files = Followed::all();
    let read = [("b", 30), ("a", 30), ("future", 200), ("ancient", 0)];
    let ignored = [(".x", 1), ("_x", 1), ("x.tmp", 1), ("x._COPYING_", 1)];
    for (name, year) in [read, ignored].concat() {
        append(files.path(name), format!("{name}\n"));
        set_modified(files.path(name), SystemTime::UNIX_EPOCH + HOUR * 24 * 365 * year);
    }
    assert_eq!(files.next_batch(), ["ancient", "a", "b", "future"]);
    fs::rename(files.path("x.tmp"), files.path("x")).unwrap();
    assert_eq!(files.next_batch(), ["x.tmp"]);
    assert_eq!(files.next_batch(), NO_LINES);
}

#[test]
fn a_large_file_keeps_its_order_across_workers() {
    let mut files = Followed::all();
    let text = numbered(0..40_000) + &"y".repeat(400_000) + "\nend\n";
    append(files.path("a"), &text);
    assert_eq!(files.next_batch(), text.lines().collect::<Vec<_>>());
}

#[test]
fn a_line_that_is_being_written_waits() {
    let mut files = Followed::all();
    append(files.path("log"), "one\ntw");
    assert_eq!(files.next_batch(), ["one"]);
    assert_eq!(files.next_batch(), NO_LINES);
    append(files.path("log"), "o\r\n");
    assert_eq!(files.next_batch(), ["two"]);
}

#[test]
fn an_unended_line_counts_once_its_file_has_settled() {
    let mut files = Followed::all();
    append(files.path("old"), "whole");
    set_modified(files.path("old"), SystemTime::now() - HOUR / 30);
    assert_eq!(files.next_batch(), ["whole"]);
    append(files.path("old"), "\nmore\n");
    assert_eq!(files.next_batch(), ["more"]);
}

#[test]
fn a_log_that_stood_empty_has_grown_at_its_first_write() {
    let mut files = Followed::all();
    append(files.path("log"), "");
    set_modified(files.path("log"), SystemTime::now() - HOUR);
    assert_eq!(files.next_batch(), NO_LINES);
    append(files.path("log"), "on");
    set_modified(files.path("log"), SystemTime::now() - HOUR / 30);
    assert_eq!(files.next_batch(), NO_LINES);
    append(files.path("log"), "e\n");
    assert_eq!(files.next_batch(), ["one"]);
}

#[test]
fn rotation_delivers_every_line_once() {
    let mut files = Followed::new(|dir| Files::new(dir.join("access.log{,.1}"), Format::text()));
    let log = files.path("access.log");
    let first = files.path("access.log.1");
    append(&log, "header\na\n");
    assert_eq!(files.next_batch(), ["header", "a"]);
    append(&log, "b\n");
    fs::rename(&log, &first).unwrap();
    append(&log, "header\na\n");
    let mut lines = files.next_batch();
    lines.sort();
    assert_eq!(lines, ["a", "b", "header"]);

    // Out of the pattern, it is still followed. Its compressed copy continues it.
    fs::rename(&first, files.path("access.log.2")).unwrap();
    append(files.path("access.log.2"), "c\n");
    append(files.path("access.log.2.gz"), gzip("header\na\nb\nc\n"));
    assert_eq!(files.next_batch(), ["c"]);
    fs::remove_file(files.path("access.log.2")).unwrap();
    assert_eq!(files.next_batch(), NO_LINES);
    assert_eq!(files.rig.notices(), "");
}

#[test]
fn a_truncated_file_is_read_from_its_start_even_if_it_has_grown_back() {
    let mut files = Followed::all();
    for text in ["header\nfirst\n", "x\n", "header\nsecond\n", "header\nthird and longer\n"] {
        fs::write(files.path("log"), text).unwrap();
        assert_eq!(files.next_batch(), text.lines().collect::<Vec<_>>());
    }
    assert_eq!(files.rig.notices().matches("log was truncated").count(), 3);
}

#[test]
fn gzip_is_read_with_all_its_members_even_while_it_is_being_copied() {
    let mut files = Followed::all();
    let text = numbered(0..30_000);
    let archive = [gzip(&text[..300_005]), gzip(&text[300_005..])].concat();
    let mut lines = Vec::new();
    for piece in archive.chunks(archive.len() / 5) {
        append(files.path("a.gz"), piece);
        lines.extend(files.next_batch());
    }
    assert_eq!(lines, text.lines().collect::<Vec<_>>());
    assert_eq!(files.next_batch(), NO_LINES);
    assert_says(
        drained("a.gz", &archive[..5000], Format::text()).unwrap_err(),
        &["a.gz", "cut short"],
    );
}

#[test]
fn existing_content_can_be_skipped() {
    let mut files = Followed::new(|dir| Files::new(dir, Format::text()).skip_existing());
    append(files.path("log"), "old\nhalf");
    append(files.path("old.gz"), gzip("old\n"));
    assert_eq!(files.next_batch(), NO_LINES);
    append(files.path("log"), " a line\nnew\n");
    assert_eq!(files.next_batch(), ["new"]);
    assert_says(files.rig.notices(), &["skipped the 2 files"]);
}

#[test]
fn a_pattern_can_span_directories() {
    let mut files = Followed::new(|dir| Files::new(dir.join("day=*/*.log"), Format::text()));
    for (dir, name) in [("day=1", "a.log"), ("day=2", "a.txt"), ("other", "a.log")] {
        fs::create_dir(files.path(dir)).unwrap();
        append(files.path(dir).join(name), format!("{dir}\n"));
    }
    assert_eq!(files.next_batch(), ["day=1"]);
}

#[test]
fn a_missing_directory_fails_the_start() {
    for path in ["missing", "missing/*.log"] {
        let mut files = Followed::new(|dir| Files::new(dir.join(path), Format::text()));
        assert_says(files.rig.start().unwrap_err(), &["cannot read the directory", "missing"]);
    }
}

#[test]
fn two_stars_go_to_any_depth_and_a_directory_has_its_partitions() {
    let names =
        ["a.log", "y=1/b.log", "y=1/m=1/c.log", "y=1/other/d.log", "y=1/e.txt", "_tmp/f.log"];
    for (path, read) in [
        ("**/*.log", &names[..4]),
        ("**", &names[..5]),
        ("", &[names[0], names[1], names[2], names[4]]),
    ] {
        let mut files = Followed::new(|dir| Files::new(dir.join(path), Format::text()));
        for name in names {
            fs::create_dir_all(files.path(name).parent().unwrap()).unwrap();
            append(files.path(name), format!("{name}\n"));
        }
        std::os::unix::fs::symlink("..", files.path("y=1/m=1/_up")).unwrap();
        let mut lines = files.next_batch();
        lines.sort_by_key(|line| names.iter().position(|name| line == name));
        assert_eq!(lines, read, "{path}");
        files.next_batch();
        let notices = files.rig.notices().matches("other is not read").count();
        assert_eq!(notices, usize::from(path.is_empty()));
    }
}

#[test]
fn a_line_that_goes_on_after_it_was_taken_is_a_bad_record() {
    let mut files = Followed::all();
    append(files.path("log"), "one\ntw");
    set_modified(files.path("log"), SystemTime::now() - HOUR);
    assert_eq!(files.next_batch(), ["one", "tw"]);
    append(files.path("log"), "o\nthree\n");
    assert_says(files.rig.advance(1).unwrap_err(), &["line 2 of", "has gone on", "settle_after"]);
}

#[test]
fn a_line_that_ends_where_a_buffer_would_is_held_although_its_file_is_quiet() {
    let mut files = Followed::all();
    let text = numbered(0..300);
    append(files.path("log"), &text[..4096]);
    set_modified(files.path("log"), SystemTime::now() - HOUR / 2);
    let mut lines = files.next_batch();
    append(files.path("log"), &text[4096..]);
    lines.extend(files.next_batch());
    assert_eq!(lines, text.lines().collect::<Vec<_>>());
}

#[test]
fn a_loop_of_links_is_a_bad_record_once() {
    let dir = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("loop", dir.path().join("loop")).unwrap();
    append(dir.path().join("a"), "line\n");
    let mut rig = Rig::new(1);
    let source = rig.input(Files::new(dir.path(), Format::text()));
    let causes = Captured::of(&source.bad_records().map(|bad| bad.cause));
    let lines = Captured::of(&source);
    rig.advance(3).unwrap();
    assert_eq!(lines.take_records(), ["line"]);
    let [cause] = &causes.take_records()[..] else { panic!("not one bad record") };
    assert_says(cause, &["cannot examine", "loop"]);
}
