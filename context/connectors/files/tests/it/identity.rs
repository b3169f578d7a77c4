//! Which files continue others, and which count. A whole job's model test mixes these with crashes.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::SystemTime;

use microbeat_files::Files;
use microbeat_formats::Format;
use microbeat_rig::assert_says;

use crate::input_dir::*;

#[test]
fn equal_files_under_other_names_all_count() {
    let mut files = Followed::all();
    for name in ["part-1", "part-2", "2027-01-01.csv", "2027-01-02.csv"] {
        append(files.path(name), "same\n");
        assert_eq!(files.next_batch(), ["same"]);
        fs::remove_file(files.path(name)).unwrap();
        assert_eq!(files.next_batch(), NO_LINES);
    }
}

#[test]
fn a_file_in_place_of_another_continues_it_only_if_it_begins_with_all_that_was_read() {
    let mut files = Followed::all();
    for (text, new) in [("1234\n", "1234"), ("5678\n", "5678"), ("5678\nmore\n", "more")] {
        append(files.path("a"), text);
        assert_eq!(files.next_batch(), [new]);
        fs::remove_file(files.path("a")).unwrap();
        assert_eq!(files.next_batch(), NO_LINES);
    }
}

#[test]
fn one_file_is_followed_without_the_rotations_and_copies_that_are_not_its_own() {
    let mut files = Followed::new(|dir| {
        append(dir.join("app.log"), "first\n");
        append(dir.join("app.log.1"), "from before the start\n");
        Files::new(dir.join("app.log"), Format::text())
    });
    assert_eq!(files.next_batch(), ["first"]);
    append(files.path("app-2.log"), "another program's\n");
    assert_eq!(files.next_batch(), NO_LINES);

    fs::remove_file(files.path("app.log.1")).unwrap();
    append(files.path("app.log.3.gz"), gzip("from before the start\n"));
    fs::remove_file(files.path("app.log")).unwrap();
    append(files.path("app.log.2.gz"), gzip("first\nsecond\n"));
    append(files.path("app.log.1"), "third\n");
    append(files.path("app.log"), "fourth\n");
    let mut lines = files.next_batch();
    lines.sort();
    assert_eq!(lines, ["fourth", "second", "third"]);
}

#[test]
fn a_log_behind_a_link_is_followed_through_rotations_beside_its_target() {
    let pod = tempfile::tempdir().unwrap();
    let log = pod.path().join("0.log");
    let mut files = Followed::all();
    append(&log, "first\n");
    symlink(&log, files.path("container.log")).unwrap();
    assert_eq!(files.next_batch(), ["first"]);

    append(&log, "second\n");
    fs::rename(&log, pod.path().join("0.log.20270102-130000")).unwrap();
    append(pod.path().join("0.log.20270102-140000.gz"), gzip("third\n"));
    append(&log, "fourth\n");
    let mut lines = files.next_batch();
    lines.sort();
    assert_eq!(lines, ["fourth", "second", "third"]);
}

#[test]
fn an_upload_under_a_name_like_a_rotation_is_read_once_it_has_its_own() {
    let mut files = Followed::new(|dir| Files::new(dir.join("*.csv"), Format::text()));
    append(files.path("a.csv.48151"), "row\n");
    assert_eq!(files.next_batch(), NO_LINES);
    fs::rename(files.path("a.csv.48151"), files.path("a.csv")).unwrap();
    assert_eq!(files.next_batch(), ["row"]);
}

#[test]
fn a_rotation_by_way_of_a_temporary_name_is_read_once() {
    let mut files = Followed::all();
    append(files.path("app.log"), "first\n");
    assert_eq!(files.next_batch(), ["first"]);
    fs::rename(files.path("app.log"), files.path("app.log.tmp")).unwrap();
    append(files.path("app.log.tmp"), "second\n");
    assert_eq!(files.next_batch(), ["second"]);
    fs::copy(files.path("app.log.tmp"), files.path("app.log.1")).unwrap();
    assert_eq!(files.next_batch(), NO_LINES);
    fs::remove_file(files.path("app.log.tmp")).unwrap();
    append(files.path("app.log"), "third\n");
    assert_eq!(files.next_batch(), ["third"]);
}

#[test]
fn a_rotation_is_read_although_the_log_has_its_header_again() {
    let mut files = Followed::new(|dir| Files::new(dir.join("*.log"), Format::text()));
    append(files.path("app.log"), "header\n");
    assert_eq!(files.next_batch(), ["header"]);
    append(files.path("app.log.1"), "header\nfirst\n");
    append(files.path("app.log"), "second\n");
    let mut lines = files.next_batch();
    lines.sort();
    assert_eq!(lines, ["first", "header", "second"]);
}

#[test]
fn a_copy_is_read_although_the_log_was_empty_before_and_after() {
    let mut files = Followed::new(|dir| Files::new(dir.join("*.log"), Format::text()));
    append(files.path("app.log"), "");
    set_modified(files.path("app.log"), SystemTime::now() - HOUR);
    assert_eq!(files.next_batch(), NO_LINES);
    append(files.path("app.log-20270102"), "first\n");
    set_modified(files.path("app.log"), SystemTime::now() + HOUR);
    assert_eq!(files.next_batch(), ["first"]);
}

#[test]
fn the_rotations_of_a_namesake_in_another_folder_are_not_read() {
    let mut files = Followed::new(|dir| {
        for folder in ["ours", "theirs", "their-old"] {
            fs::create_dir(dir.join(folder)).unwrap();
        }
        Files::new(dir.join("ours"), Format::text())
    });
    append(files.path("ours/app.log"), "header\n");
    set_modified(files.path("ours/app.log"), SystemTime::now() - HOUR);
    assert_eq!(files.next_batch(), ["header"]);
    append(files.path("theirs/app.log"), "theirs\n");
    append(files.path("theirs/app.log.1"), "header\ntheirs\n");
    append(files.path("their-old/app.log.2"), "theirs\n");
    fs::write(files.path("ours/app.log"), "new\n").unwrap();
    assert_eq!(files.next_batch(), ["new"]);
}

#[cfg(target_os = "linux")]
#[test]
fn an_open_log_leads_to_its_olddir_wherever_that_is() {
    let far = tempfile::tempdir().unwrap();
    let mut files = Followed::all();
    append(files.path("app.log"), "first\n");
    set_modified(files.path("app.log"), SystemTime::now() - HOUR);
    assert_eq!(files.next_batch(), ["first"]);
    fs::rename(files.path("app.log"), far.path().join("app.log.2")).unwrap();
    append(far.path().join("app.log.1"), "second\n");
    append(files.path("app.log"), "");
    assert_eq!(files.next_batch(), ["second"]);
}

#[test]
fn an_olddir_that_nothing_leads_to_can_be_named() {
    let far = tempfile::tempdir().unwrap();
    for is_named in [false, true] {
        let mut files = Followed::new(|dir| {
            let files = Files::new(dir, Format::text());
            if is_named { files.olddir(far.path()) } else { files }
        });
        for line in ["first", "second"] {
            append(files.path("app.log"), format!("{line}\n"));
            assert_eq!(files.next_batch(), [line]);
        }
        fs::write(far.path().join("app.log.1"), "first\nsecond\nthird\n").unwrap();
        fs::write(files.path("app.log"), "").unwrap();
        let lines = [files.next_batch(), files.next_batch()].concat();
        assert_eq!(lines, &["third"][..usize::from(is_named)]);
        assert_eq!(files.rig.notices().contains("`Files::olddir`"), !is_named);
    }
}

#[test]
fn a_rotation_that_may_be_anothers_is_a_bad_record_unless_it_is_below_the_log() {
    for olddir in ["ours/old", "old"] {
        let mut files = Followed::new(|dir| {
            fs::create_dir_all(dir.join("ours/old")).unwrap();
            fs::create_dir(dir.join("old")).unwrap();
            Files::new(dir.join("ours"), Format::text())
        });
        append(files.path("app.log"), "a namesake's\n");
        append(files.path("ours/app.log"), "");
        set_modified(files.path("ours/app.log"), SystemTime::now() - HOUR);
        assert_eq!(files.next_batch(), NO_LINES);
        append(files.path(olddir).join("app.log.1"), "first\n");
        set_modified(files.path("ours/app.log"), SystemTime::now() + HOUR);
        if olddir == "old" {
            assert_says(
                files.rig.advance(1).unwrap_err(),
                &["old/app.log.1 may be", "`Files::olddir`"],
            );
        } else {
            assert_eq!(files.next_batch(), ["first"]);
        }
    }
}
