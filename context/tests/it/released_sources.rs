//! Checkpoints that release 0.1.0 wrote for files and sockets resume with every record once.
//!
//! Commit 1cf50f7 ran each test's job on two workers, committed the batch at 1 s, and failed in the
//! output of the batch at 2 s, which it had sealed. The fixtures are never written again.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use microbeat::prelude::*;
use microbeat::testing::{Captured, TestJob};
use microbeat_dstream::codec;
use serde::Serialize;
use tempfile::TempDir;

/// The name, inode and birth time in microseconds of each file, as the release saw them.
const RELEASED_FILES: [(&str, u64, i64); 6] = [
    ("plain.txt", 10_330_754, 1_798_893_583_522_536),
    ("gzip.gz", 10_330_755, 1_798_893_583_526_536),
    ("utf16.txt", 10_330_756, 1_798_893_583_526_536),
    ("unended.txt", 10_330_757, 1_798_893_583_534_536),
    ("skipped.txt", 10_330_758, 1_798_893_583_534_536),
    ("skipped.gz", 10_330_759, 1_798_893_583_538_536),
];

/// The release read two lines of each file in each batch. It took the third line of `unended.txt`
/// without a newline, and passed over both `skipped` files, of which one ends inside a line.
#[test]
fn files_go_on_from_where_the_release_was() {
    let input = copy_of("checkpoint-v1-files-input");
    let checkpoint = copy_of("checkpoint-v1-files");
    substitute_file_ids(checkpoint.path(), input.path());
    microbeat_rig::files::append(input.path().join("unended.txt"), "\nunended 4\n");
    microbeat_rig::files::append(input.path().join("skipped.txt"), " 2\nskipped 3\n");

    let job = resume(&checkpoint);
    let files = |name: &str| Files::new(input.path().join(format!("{name}*")), Format::text());
    let lines = job.input(files("plain")).named("plain").max_rate(2).union_all(&[
        job.input(files("gzip")).named("gzip").max_rate(2),
        job.input(files("utf16")).named("utf16").max_rate(2),
        job.input(files("unended").settle_after(Duration::ZERO)).named("unended").max_rate(2),
        job.input(files("skipped").skip_existing()).named("skipped"),
    ]);
    let lines = job.capture(&lines);
    job.advance(2).unwrap();

    assert_eq!(
        batches(&lines),
        [
            "2000: gzip 3, gzip 4, plain 3, plain 4, unended 3, utf16 3, utf16 4",
            "3000: gzip 5, gzip 6, plain 5, plain 6, skipped 3, unended 4, utf16 5, utf16 6",
            "4000: ",
        ]
    );
}

/// One server sent the release `committed`, `sealed`, `logged` and a line that is too long, and the
/// other sent the letters `a` to `f`. The last two of each are in the write-ahead log but in no batch.
#[test]
fn what_the_release_logged_from_sockets_is_output() {
    let checkpoint = copy_of("checkpoint-v1-socket");
    let silent_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent_server.local_addr().unwrap().port();

    let job = resume(&checkpoint);
    let format = Format::text().max_line(20);
    let lines = job.socket_format_stream("127.0.0.1", port, format).named("lines");
    let bad_lines = lines.bad_records().map(|bad| Text::from(&bad.position[..6]));
    let letters = job
        .socket_stream("127.0.0.1", port, |bytes| {
            Ok(Some((Text::from(str::from_utf8(&bytes[..1])?), 1)))
        })
        .named("letters");
    let output = job.capture(&lines.union(&bad_lines).union(&letters));
    job.advance(2).unwrap();

    assert_eq!(batches(&output), ["2000: c, d, sealed", "3000: e, f, line 4, logged", "4000: "]);
}

fn resume(checkpoint: &TempDir) -> TestJob {
    let conf = StreamingConf::new().workers(3);
    let job = TestJob::starting_at(conf, Duration::from_secs(1), Time::from_millis(2000)).unwrap();
    job.checkpoint(checkpoint.path()).unwrap();
    job
}

fn batches(captured: &Captured<Text>) -> Vec<String> {
    let mut batches = Vec::new();
    for (time, lines) in captured.take() {
        let lines: Vec<&str> = lines.iter().map(Text::as_str).collect();
        batches.push(format!("{}: {}", time.as_millis(), lines.join(", ")));
    }
    batches
}

fn paths_in(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn copy_of(fixture: &str) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for path in paths_in(&fixtures.join(fixture)) {
        fs::copy(&path, copy.path().join(path.file_name().unwrap())).unwrap();
    }
    copy
}

/// What format 1 knows a file by.
#[derive(Serialize)]
struct FileId {
    inode: u64,
    born: Option<Time>,
}

/// An encoded value, and the one to put in its place.
struct Substitution {
    old: Vec<u8>,
    new: Vec<u8>,
}

impl Substitution {
    fn new<T: Serialize>(old: &T, new: &T) -> Self {
        Self { old: codec::to_vec(old).unwrap(), new: codec::to_vec(new).unwrap() }
    }
}

/// Makes the checkpoint what the release would have written for the files in `input`. No program can
/// choose a file's inode or birth time, so the copies there have others than the originals had.
fn substitute_file_ids(checkpoint: &Path, input: &Path) {
    let mut substitutions = Vec::new();
    for (name, inode, born) in RELEASED_FILES {
        let metadata = fs::metadata(input.join(name)).unwrap();
        let old = FileId { inode, born: Some(Time::from_micros(born)) };
        let new = FileId { inode: metadata.ino(), born: metadata.created().ok().map(Time::from) };
        substitutions.push(Substitution::new(&old, &new));
        // The inode alone is the number of the file's partition.
        substitutions.push(Substitution::new(&old.inode, &new.inode));
    }
    // `docs/checkpoint-format.md` has the header's layout, and the tags below.
    for path in paths_in(checkpoint) {
        let old = fs::read(&path).unwrap();
        let body = substitute_in_value(&old[36..], &substitutions);
        let mut new = old[..20].to_vec();
        new.extend((body.len() as u64).to_le_bytes());
        new.extend(crc32fast::hash(&body).to_le_bytes());
        new.extend(crc32fast::hash(&new).to_le_bytes());
        new.extend(body);
        fs::write(path, new).unwrap();
    }
}

/// Knows only the tags that are in the fixture, where every byte string holds changes.
fn substitute_in_value(mut rest: &[u8], substitutions: &[Substitution]) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some(&tag) = rest.first() {
        if let Some(found) = substitutions.iter().find(|each| rest.starts_with(&each.old)) {
            out.extend(&found.new);
            rest = &rest[found.old.len()..];
            continue;
        }
        out.push(tag);
        rest = &rest[1..];
        match tag {
            0x80..=0xbf => out.extend(rest.split_off(..usize::from(tag - 0x80)).unwrap()),
            0xc0 => put_leb128(&mut out, take_leb128(&mut rest)),
            0xc7 => {
                let mut old_changes = take_field(&mut rest);
                let mut new_changes = Vec::new();
                while !old_changes.is_empty() {
                    let field = substitute_in_value(take_field(&mut old_changes), substitutions);
                    put_field(&mut new_changes, &field);
                }
                put_field(&mut out, &new_changes);
            }
            _ => {}
        }
    }
    out
}

fn take_field<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let length = take_leb128(rest) as usize;
    rest.split_off(..length).unwrap()
}

fn put_field(out: &mut Vec<u8>, field: &[u8]) {
    put_leb128(out, field.len() as u64);
    out.extend(field);
}

fn take_leb128(rest: &mut &[u8]) -> u64 {
    match *rest.split_off_first().unwrap() {
        last @ ..0x80 => u64::from(last),
        byte => u64::from(byte & 0x7f) | take_leb128(rest) << 7,
    }
}

fn put_leb128(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
