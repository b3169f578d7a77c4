use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use microbeat::encoding_rs::WINDOWS_1252;
use microbeat::prelude::*;
use microbeat::testing::{Captured, TestJob};

use crate::*;

pub(crate) fn append(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
        .write_all(bytes.as_ref())
        .unwrap();
}

pub(crate) fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
}

pub(crate) fn numbered(range: std::ops::Range<u32>) -> String {
    range.map(|n| format!("line number {n}\n")).collect()
}

struct Followed {
    job: TestJob,
    lines: Captured<Text>,
    events: Receiver<Event>,
    dir: tempfile::TempDir,
}

impl Followed {
    fn new(source: impl FnOnce(&Path) -> Files<Text>) -> Self {
        let (dir, job) = (tempfile::tempdir().unwrap(), job(3));
        let lines = job.capture_in_order(&job.input(source(dir.path())));
        Self { events: events(&job), job, lines, dir }
    }

    fn all() -> Self {
        Self::new(|dir| Files::new(dir, Format::text()))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The next batch's lines, in order.
    fn next(&self) -> Vec<Text> {
        self.job.advance(1).unwrap();
        self.lines.take_records().concat()
    }
}

fn drained<T: microbeat::Storable>(
    name: &str,
    bytes: &[u8],
    format: Format<T>,
) -> Result<Vec<T>, microbeat::Error> {
    let (dir, job) =
        (tempfile::tempdir().unwrap(), TestJob::new(conf(2).drain(true), HOUR).unwrap());
    append(dir.path().join(name), bytes);
    let records = job.capture_in_order(&job.input(Files::new(dir.path(), format)));
    let outcome = job.start().and_then(|()| job.await_termination());
    let records = records.take_records().concat();
    assert!(outcome.is_ok() || records.is_empty(), "a batch with a bad record was output");
    outcome.map(|()| records)
}

#[test]
fn files_are_read_once_oldest_first_and_then_by_name() {
    let files = Followed::all();
    for (name, year) in [
        ("b", 30),
        ("a", 30),
        ("future", 200),
        ("ancient", 0),
        (".x", 1),
        ("_x", 1),
        ("x.tmp", 1),
        ("x._COPYING_", 1),
    ] {
        append(files.path(name), format!("{name}\n"));
        File::open(files.path(name))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH + HOUR * 24 * 365 * year)
            .unwrap();
    }
    assert_eq!(files.next(), ["ancient", "a", "b", "future"]);
    fs::rename(files.path("x.tmp"), files.path("x")).unwrap();
    assert_eq!((files.next(), files.next()), (vec!["x.tmp".into()], vec![]));
}

#[test]
fn a_large_file_keeps_its_order_across_workers() {
    let (files, text) = (Followed::all(), numbered(0..40_000) + &"y".repeat(400_000) + "\nend\n");
    append(files.path("a"), &text);
    assert_eq!(files.next(), text.lines().collect::<Vec<_>>());
}

#[test]
fn a_line_that_is_being_written_waits() {
    let files = Followed::all();
    append(files.path("log"), "one\ntw");
    assert_eq!((files.next(), files.next()), (vec!["one".into()], vec![]));
    append(files.path("log"), "o\r\n");
    assert_eq!(files.next(), ["two"]);
}

#[test]
fn an_unended_line_counts_once_its_file_has_settled() {
    let files = Followed::all();
    append(files.path("old"), "whole");
    File::open(files.path("old")).unwrap().set_modified(SystemTime::now() - HOUR / 30).unwrap();
    assert_eq!(files.next(), ["whole"]);
    append(files.path("old"), "\nmore\n");
    assert_eq!(files.next(), ["more"]);
}

#[test]
fn rotation_delivers_every_line_once() {
    let files = Followed::new(|dir| Files::new(dir.join("access.log{,.1}"), Format::text()));
    let (log, first) = (files.path("access.log"), files.path("access.log.1"));
    append(&log, "header\na\n");
    assert_eq!(files.next(), ["header", "a"]);
    append(&log, "b\n");
    fs::rename(&log, &first).unwrap();
    append(&log, "header\na\n");
    let mut lines = files.next();
    lines.sort();
    assert_eq!(lines, ["a", "b", "header"]);

    // Out of the pattern, it is still followed. Its compressed copy never was.
    fs::rename(&first, files.path("access.log.2")).unwrap();
    append(files.path("access.log.2"), "c\n");
    append(files.path("access.log.2.gz"), gzip("header\na\nb\nc\n"));
    assert_eq!(files.next(), ["c"]);
    fs::remove_file(files.path("access.log.2")).unwrap();
    assert_eq!(files.next(), [""; 0]);
    assert_says(notices(&files.events), &["access.log.2 is gone"]);
}

#[test]
fn a_file_in_place_of_another_is_new_even_if_it_has_its_inode() {
    let files = Followed::all();
    for text in ["1234", "5678", "5678\nand more"] {
        append(files.path("a"), format!("{text}\n"));
        assert_eq!(files.next(), text.lines().collect::<Vec<_>>());
        fs::remove_file(files.path("a")).unwrap();
        // Births within one tick of the file system's clock look alike, and so may the content.
        (text == "5678").then(|| files.next());
    }
}

#[test]
fn a_truncated_file_is_read_from_its_start_even_if_it_has_grown_back() {
    let files = Followed::all();
    for text in ["header\nfirst\n", "x\n", "header\nsecond\n", "header\nthird and longer\n"] {
        fs::write(files.path("log"), text).unwrap();
        assert_eq!(files.next(), text.lines().collect::<Vec<_>>());
    }
    assert_eq!(notices(&files.events).matches("log was truncated").count(), 3);
}

#[test]
fn gzip_is_read_with_all_its_members_even_while_it_is_being_copied() {
    let (files, text) = (Followed::all(), numbered(0..30_000));
    let archive = [gzip(&text[..300_005]), gzip(&text[300_005..])].concat();
    let mut lines = Vec::new();
    for piece in archive.chunks(archive.len() / 5) {
        append(files.path("a.gz"), piece);
        lines.extend(files.next());
    }
    assert_eq!((lines, files.next()), (text.lines().map(Text::from).collect(), vec![]));
    assert_says(
        drained("a.gz", &archive[..5000], Format::text()).unwrap_err(),
        &["a.gz", "cut short"],
    );
}

#[test]
fn existing_content_can_be_skipped() {
    let files = Followed::new(|dir| Files::new(dir, Format::text()).skip_existing());
    append(files.path("log"), "old\nhalf");
    append(files.path("old.gz"), gzip("old\n"));
    assert_eq!(files.next(), [""; 0]);
    append(files.path("log"), " a line\nnew\n");
    assert_eq!(files.next(), ["new"]);
    assert_says(notices(&files.events), &["skipped the 2 files"]);
}

#[test]
fn a_pattern_can_span_directories() {
    let files = Followed::new(|dir| Files::new(dir.join("day=*/*.log"), Format::text()));
    for (dir, name) in [("day=1", "a.log"), ("day=2", "a.txt"), ("other", "a.log")] {
        fs::create_dir(files.path(dir)).unwrap();
        append(files.path(dir).join(name), format!("{dir}\n"));
    }
    assert_eq!(files.next(), ["day=1"]);
}

#[test]
fn a_missing_directory_fails_the_start() {
    for path in ["missing", "missing/*.log"] {
        assert_says(
            Followed::new(|dir| Files::new(dir.join(path), Format::text()))
                .job
                .start()
                .unwrap_err(),
            &["cannot read the directory", "missing"],
        );
    }
}

#[test]
fn text_as_editors_save_it_gives_the_same_lines() {
    // In UTF-16, the third line has the bytes of a line feed, out of step.
    let lines = ["café", "", "\u{a00}\u{100}\u{a05}", "end"];
    let (unix, windows) = (lines.join("\n"), format!("\u{feff}{}\r\n", lines.join("\r\n")));
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    for bytes in [
        unix.into_bytes(),
        windows.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(drained("a", &bytes, Format::text()).unwrap(), lines);
    }
    assert_eq!(
        drained("a", b"caf\xe9\r\n", Format::text().encoding(WINDOWS_1252)).unwrap(),
        ["café"]
    );
    let deep_in = [numbered(0..30_000).as_bytes(), b"caf\xe9\n"].concat();
    assert_says(
        drained("a.txt", &deep_in, Format::text()).unwrap_err(),
        &["line 30001 of", "a.txt", "not valid UTF-8", "Format::encoding"],
    );
}

#[test]
fn json_lines_pass_over_blanks_and_name_what_does_not_fit() {
    assert_eq!(drained("a", b"[1]\r\n\n  \n [2] ", Format::<Vec<u8>>::json()).unwrap(), [[1], [2]]);
    assert_says(
        drained("a", b"[1]\n\n[true]\n", Format::<Vec<u8>>::json()).unwrap_err(),
        &["line 3 of", "expected u8 at column 5"],
    );
}

#[test]
fn binary_records_have_one_length() {
    assert_eq!(
        drained("a", b"\xff\xfe\n\0\r\n", Format::fixed_length(3)).unwrap(),
        [b"\xff\xfe\n", b"\0\r\n"]
    );
    assert_says(
        drained("a", b"abcd", Format::fixed_length(3)).unwrap_err(),
        &["record 2 of", "only 1 of its 3 bytes"],
    );
}

#[test]
fn dead_letters_carry_the_bytes_and_the_position() {
    let (dir, job) = (tempfile::tempdir().unwrap(), job(2));
    append(dir.path().join("a"), [&b"a\n\xff\n"[..], &vec![b'x'; 1 << 20], b"\nb\n"].concat());
    let lines = job.input(Files::new(dir.path(), Format::text().max_line(5000)));
    let (good, bad) = (
        job.capture(&lines),
        job.capture(&lines.bad_records().map(|bad| (bad.position[..6].to_owned(), bad.raw.len()))),
    );
    job.advance(1).unwrap();
    assert_eq!(good.take_records(), [["a", "b"]]);
    assert_eq!(bad.take_records(), [[("line 2".to_owned(), 1), ("line 3".to_owned(), 1024)]]);
}

/// A job that takes two lines a batch: it has output two, and the open batch may have read two more.
fn paused_in(content: &str, settle: Duration) -> (tempfile::TempDir, TestJob, Captured<Text>) {
    let (dir, job) = (tempfile::tempdir().unwrap(), job(1));
    append(dir.path().join("log"), content);
    File::open(dir.path().join("log")).unwrap().set_modified(SystemTime::now() - HOUR).unwrap();
    let lines = job.capture(
        &job.input(Files::new(dir.path(), Format::text()).settle_after(settle)).max_rate(2),
    );
    job.advance(1).unwrap();
    assert_eq!(lines.take_records().concat().len(), 2);
    (dir, job, lines)
}

#[test]
fn a_file_that_changes_while_reading_is_paused_is_noticed() {
    let (dir, job, lines) = paused_in("a\nb\nc\nd\nha", HOUR / 2);
    append(dir.path().join("log"), "lf\n");
    job.advance(3).unwrap();
    assert_eq!(lines.take_records().concat(), ["c", "d", "half"]);

    let (dir, job, lines) = paused_in("a\nb\nc\nd\ne\nf\n", HOUR);
    // In one write, so that no split falls between a truncation and the new content.
    File::options()
        .write(true)
        .open(dir.path().join("log"))
        .unwrap()
        .write_all(b"all new\nlines\n")
        .unwrap();
    job.advance(3).unwrap();
    let mut lines = lines.take_records().concat();
    lines.retain(|line| line != "c" && line != "d");
    assert_eq!(lines, ["all new", "lines"]);
}

#[test]
fn a_change_that_only_a_waiting_split_covers_loses_no_line() {
    let (dir, job) = (tempfile::tempdir().unwrap(), job(2));
    let path = dir.path().join("log");
    append(&path, String::from_iter((0..400_000).map(|number| format!("{number:06} a\n"))));
    // It covers the ends of the third and fourth splits, and the planner is further on.
    let change = String::from_iter((80_000..120_000).map(|number| format!("{number:06} b\n")));
    let once = std::sync::Arc::new(std::sync::Once::new());
    let numbers = job.text_file_stream(dir.path()).map(move |line| {
        once.call_once(|| {
            let file = File::options().write(true).open(&path).unwrap();
            std::os::unix::fs::FileExt::write_all_at(&file, change.as_bytes(), 9 * 80_000).unwrap();
        });
        line[..6].parse::<u32>().unwrap()
    });
    let numbers = job.capture(&numbers);
    job.advance(2).unwrap();
    let seen = std::collections::BTreeSet::from_iter(numbers.take_records().concat());
    assert_eq!(seen.len(), 400_000);
}

#[test]
fn a_file_that_is_rewritten_after_it_was_cut_gives_no_fragments() {
    let (dir, job) = (tempfile::tempdir().unwrap(), job(2));
    let (path, old, new) = (dir.path().join("log"), "old line\n", "a longer new line\n");
    append(&path, old.repeat(200_000));
    // Each worker's later splits are waiting by the time that the first line comes.
    let once = std::sync::Arc::new(std::sync::Once::new());
    let lines = job.capture(
        &job.text_file_stream(dir.path())
            .inspect(move |_| {
                once.call_once(|| {
                    let mut file = File::options().write(true).open(&path).unwrap();
                    file.write_all(new.repeat(100_000).as_bytes()).unwrap();
                });
            })
            .filter(move |line| *line != old.trim_end()),
    );
    job.advance(2).unwrap();
    assert!(lines.take_records().concat() == vec![new.trim_end(); 100_000]);
}
