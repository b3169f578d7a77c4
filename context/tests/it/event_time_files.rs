//! Files as the partitions of event time.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use microbeat::EventStream;
use microbeat::prelude::*;
use microbeat::testing::{Captured, TestJob};

use crate::*;
use microbeat_rig::files::append;

/// Lines are padded to this length, so that few records make a large backlog.
const LINE_BYTES: usize = 1000;

/// The seconds that the lines in `dir` hold.
fn seconds_in(job: &TestJob, dir: &Path) -> DStream<i64> {
    job.input(Files::new(dir, Format::<i64>::json()))
}

fn stamped(seconds: &DStream<i64>) -> EventStream<(u8, ())> {
    seconds.event_time(|second| Time::from_millis(second * 1000), SECOND).map(|_| (0, ()))
}

/// The counts of the windows of ten seconds, as they close.
fn window_counts(job: &TestJob, events: &EventStream<(u8, ())>) -> Captured<u64> {
    let counts = events.count_by_key(EventWindows::tumbling(10 * SECOND));
    job.capture(&counts.map(|(_, _, count)| count))
}

fn total(counts: &Captured<u64>) -> u64 {
    counts.take_records().concat().iter().sum()
}

/// Writes a file that was finished an hour ago.
fn write_old(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::write(path, bytes).unwrap();
    File::open(path).unwrap().set_modified(SystemTime::now() - HOUR).unwrap();
}

fn write_backlog(path: &Path, seconds: impl Iterator<Item = i64>) {
    let text: String = seconds.map(|second| format!("{second:<LINE_BYTES$}\n")).collect();
    if path.extension().is_none() {
        return write_old(path, text);
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    write_old(path, encoder.finish().unwrap());
}

/// Runs batches until `records` are read, and returns the most that were ever in open windows.
fn most_held(job: &TestJob, inputs: &DStream<i64>, counts: &Captured<u64>, records: u64) -> u64 {
    let read_counts = job.capture(&inputs.count());
    let mut read = 0;
    let mut closed = 0;
    let mut most_held = 0;
    while read < records {
        job.advance(1).unwrap();
        let batch = total(&read_counts);
        assert!(batch > 0, "reading has stalled after {read} records");
        read += batch;
        closed += total(counts);
        most_held = most_held.max(read - closed);
    }
    job.stop_gracefully().unwrap();
    assert_eq!(closed + total(counts), records);
    most_held
}

/// Under a manual clock, only the budget ends a batch before the backlog does.
fn job_with_small_batches(workers: usize) -> TestJob {
    TestJob::new(conf(workers).memory_budget(10_000), SECOND).unwrap()
}

#[test]
fn the_slower_of_two_growing_files_is_waited_for() {
    let dir = tempfile::tempdir().unwrap();
    let job = job(2);
    let counts = window_counts(&job, &stamped(&seconds_in(&job, dir.path())));
    for second in 0..100 {
        append(dir.path().join("fast"), format!("{}\n", second + 30));
        // A file that was seen to grow may pause for longer than one that came whole.
        if !(10..50).contains(&second) {
            append(dir.path().join("slow"), format!("{second}\n"));
        }
        job.advance(1).unwrap();
    }
    job.stop_gracefully().unwrap();
    assert_eq!(total(&counts), 160);
}

#[test]
fn a_last_line_that_is_held_back_holds_the_watermark() {
    let dir = tempfile::tempdir().unwrap();
    let job = job(2);
    let files = Files::new(dir.path(), Format::<i64>::json()).settle_after(HOUR / 2);
    let counts = window_counts(&job, &stamped(&job.input(files)));
    append(dir.path().join("a"), "1\n2");
    append(dir.path().join("only a tail"), "3");
    append(dir.path().join("b"), "100\n");
    job.advance(400).unwrap();
    assert_eq!(total(&counts), 0);
    write_old(&dir.path().join("a"), "1\n2");
    job.advance(10).unwrap();
    assert_eq!(total(&counts), 0);
    File::open(dir.path().join("only a tail"))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
    job.advance(10).unwrap();
    assert_eq!(total(&counts), 3);
}

#[test]
fn files_that_are_finished_empty_or_gone_hold_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let job = job(2);
    let counts = window_counts(&job, &stamped(&seconds_in(&job, dir.path())));
    write_old(&dir.path().join("unended"), "1\n2");
    append(dir.path().join("empty"), "");
    append(dir.path().join("only a mark"), "\u{feff}");
    append(dir.path().join("removed"), "3\n");
    append(dir.path().join("new"), "100\n");
    job.advance(1).unwrap();
    assert_eq!(total(&counts), 0);
    fs::remove_file(dir.path().join("removed")).unwrap();
    job.advance(1).unwrap();
    assert_eq!(total(&counts), 3);
}

#[test]
fn a_late_record_is_blamed_on_its_file() {
    let dir = tempfile::tempdir().unwrap();
    let job = job(2);
    let _counts = window_counts(&job, &stamped(&seconds_in(&job, dir.path())));
    append(dir.path().join("first"), "100\n");
    job.advance(1).unwrap();
    let path = dir.path().join("straggler");
    append(&path, "1\n");
    assert_says(job.advance(1).unwrap_err(), &[path.to_str().unwrap(), "is new"]);
}

#[test]
fn files_that_follow_each_other_are_read_in_order_of_time() {
    for (workers, ending, files) in [(2, "", 100), (1, ".gz", 25)] {
        let dir = tempfile::tempdir().unwrap();
        for file in 0..files {
            let path = dir.path().join(format!("{}{ending}", 1000 + file));
            write_backlog(&path, (100 - file) * 200..(101 - file) * 200);
        }
        let job = job_with_small_batches(workers);
        let seconds = seconds_in(&job, dir.path());
        let counts = window_counts(&job, &stamped(&seconds));
        let held = most_held(&job, &seconds, &counts, 200 * files as u64);
        assert!(held < 3000, "{held} records were held on {workers} workers");
    }
}

#[test]
fn files_that_cover_the_same_time_take_turns() {
    for (workers, ending, length) in [(2, "", 10_000), (1, ".gz", 2000)] {
        let dir = tempfile::tempdir().unwrap();
        for file in 0..3 {
            write_backlog(&dir.path().join(format!("{file}{ending}")), 0..length);
        }
        let job = job_with_small_batches(workers);
        let seconds = seconds_in(&job, dir.path());
        let counts = window_counts(&job, &stamped(&seconds));
        let held = most_held(&job, &seconds, &counts, 3 * length as u64);
        assert!(held < length as u64, "{held} records were held on {workers} workers");
    }
}

#[test]
fn two_sources_of_many_files_keep_in_step() {
    let dirs = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
    write_backlog(&dirs[0].path().join("all"), 0..10_000);
    for file in 0..50 {
        write_backlog(&dirs[1].path().join(file.to_string()), file * 200..(file + 1) * 200);
    }
    let job = job_with_small_batches(1);
    let left = seconds_in(&job, dirs[0].path());
    let right = seconds_in(&job, dirs[1].path());
    let counts = window_counts(&job, &stamped(&left).union(&stamped(&right)));
    let held = most_held(&job, &left.union(&right), &counts, 20_000);
    assert!(held < 3000, "{held} records were held");
}

#[test]
fn files_that_come_move_and_go_during_a_backlog_do_not_stall_the_watermark() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name);
    write_backlog(&path("a"), 0..3000);
    write_backlog(&path("moved"), 3000..6000);
    write_backlog(&path("removed"), 3000..3100);
    let job = job(1);
    let counts = window_counts(&job, &stamped(&seconds_in(&job, dir.path()).max_rate(500)));
    job.advance(1).unwrap();
    fs::rename(path("moved"), path("b")).unwrap();
    write_backlog(&path("new"), 6000..6100);
    fs::remove_file(path("removed")).unwrap();
    let mut closed = total(&counts);
    for batch in 2..=12 {
        job.advance(1).unwrap();
        closed += total(&counts);
        assert!(closed + 600 >= batch * 500, "{closed} records had closed in batch {batch}");
    }
    job.advance(2).unwrap();
    job.stop_gracefully().unwrap();
    // The file that was removed was held open, and is read to its end.
    assert_eq!(closed + total(&counts), 6200);
}

#[test]
fn a_batch_in_which_gzip_files_took_turns_is_replayed() {
    let dir = tempfile::tempdir().unwrap();
    let checkpoint = tempfile::tempdir().unwrap();
    for name in ["a.gz", "b.gz", "c.gz"] {
        write_backlog(&dir.path().join(name), 0..1000);
    }
    for is_crashing in [true, false] {
        let job = resumed(conf(2), 0, checkpoint.path());
        let seconds = seconds_in(&job, dir.path());
        seconds.count().foreach_batch(move |_, _| match is_crashing {
            true => Err("a crash".into()),
            false => Ok(()),
        });
        let counts = window_counts(&job, &stamped(&seconds));
        assert_eq!(run_batches(&job, 2).is_err(), is_crashing);
        if !is_crashing {
            assert_eq!(total(&counts), 3 * 990);
        }
    }
}
