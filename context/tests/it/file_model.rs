//! Logs are written, rotated, copied and moved at random while the job pauses and crashes. Every line
//! comes out once.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat_rig::files::{append, gzip, set_modified};
use proptest::prelude::*;
use tempfile::TempDir;

use crate::seeded;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Watched {
    Directory,
    Glob,
    OneFile,
    Tree,
}

/// Where rotations go, and what they are called.
#[derive(Clone, Copy, Debug)]
struct Scheme {
    /// From the log's folder.
    olddir: &'static str,
    /// Rotations keep their names, as with logrotate's `dateext`.
    is_dated: bool,
}

fn scheme() -> impl Strategy<Value = Scheme> {
    let olddirs = vec!["", "", "", "old", "../old", "../archive/app"];
    (prop::sample::select(olddirs), any::<bool>())
        .prop_map(|(olddir, is_dated)| Scheme { olddir, is_dated })
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Write {
        lines: usize,
        ends_in_a_line: bool,
    },
    /// The writer goes on in the renamed file until it is told to open its log again.
    Rename {
        writes_on: bool,
    },
    CopyTruncate {
        is_seen_between: bool,
        appends: bool,
    },
    CompressRotations {
        is_seen_between: bool,
    },
    MoveToOldDir,
    DeleteLog,
    ReplaceByLongerCopy,
    CopyToAnotherName,
    DeleteOldestAfterReading,
    FolderAway,
    MoveVolume,
    Batch,
    Crash {
        is_in_batch: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let lines = prop_oneof![8 => 1..5_usize, 3 => 20..100_usize, 1 => Just(9000)];
    prop_oneof![
        8 => (lines, any::<bool>()).prop_map(|(lines, ends_in_a_line)| Step::Write { lines, ends_in_a_line }),
        2 => any::<bool>().prop_map(|writes_on| Step::Rename { writes_on }),
        2 => any::<[bool; 2]>().prop_map(|[is_seen_between, appends]| Step::CopyTruncate { is_seen_between, appends }),
        2 => any::<bool>().prop_map(|is_seen_between| Step::CompressRotations { is_seen_between }),
        1 => prop_oneof![Just(Step::MoveToOldDir), Just(Step::DeleteLog)],
        1 => Just(Step::ReplaceByLongerCopy),
        1 => prop_oneof![Just(Step::CopyToAnotherName), Just(Step::DeleteOldestAfterReading)],
        1 => prop_oneof![Just(Step::FolderAway), Just(Step::MoveVolume)],
        4 => Just(Step::Batch),
        3 => any::<bool>().prop_map(|is_in_batch| Step::Crash { is_in_batch }),
    ]
}

/// An output that keeps each batch once, and can fail after it has.
#[derive(Default)]
struct Published {
    batches: BTreeMap<Time, Vec<Text>>,
    must_fail: bool,
}

struct World {
    scratch: TempDir,
    watched: Watched,
    scheme: Scheme,
    dir: PathBuf,
    job: Option<TestJob>,
    runs: usize,
    published: Arc<Mutex<Published>>,
    expected: Vec<String>,
    /// The rest of a line that the writer has begun.
    unwritten: String,
    /// Oldest first.
    rotations: Vec<PathBuf>,
    names_used: usize,
    has_moved: bool,
    is_olddir_named: bool,
}

impl World {
    fn new(watched: Watched, scheme: Scheme) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path().join("volumes/first/in");
        fs::create_dir_all(&dir).unwrap();
        fs::create_dir_all(dir.join(scheme.olddir)).unwrap();
        if scheme.olddir.starts_with("..") {
            append(dir.join(scheme.olddir).join("app.log.999"), "from before the start\n");
        }
        let mut world = Self {
            scratch,
            watched,
            scheme,
            dir,
            job: None,
            runs: 0,
            published: Arc::default(),
            expected: Vec::new(),
            unwritten: String::new(),
            rotations: Vec::new(),
            names_used: 0,
            has_moved: false,
            is_olddir_named: false,
        };
        world.write(1, false);
        world.batch();
        world
    }

    fn log(&self) -> PathBuf {
        self.dir.join("app.log")
    }

    fn fresh_path(&mut self) -> PathBuf {
        self.names_used += 1;
        self.scratch.path().join(format!("elsewhere{}", self.names_used))
    }

    fn start(&mut self) -> TestJob {
        self.runs += 1;
        let conf = StreamingConf::new().workers(1 + self.runs % 3);
        let job = TestJob::new(conf, Duration::from_secs(1)).unwrap();
        job.checkpoint(self.scratch.path().join("checkpoint")).unwrap();
        let path = match self.watched {
            Watched::Directory => self.dir.clone(),
            Watched::Glob => self.dir.join("*.log"),
            Watched::OneFile => self.log(),
            Watched::Tree => self.dir.join("**"),
        };
        let published = self.published.clone();
        let mut files = Files::new(path, Format::text());
        if self.is_olddir_named {
            files = files.olddir(self.scheme.olddir);
        }
        job.input(files).foreach_batch(move |batch, lines| {
            let mut published = published.lock().unwrap();
            // An empty batch leaves no trace, and this clock starts anew in each run.
            if !lines.is_empty() {
                let first = published.batches.entry(batch.time).or_insert_with(|| lines.clone());
                assert!(*first == lines, "{batch:?} differs in its replay");
            }
            if published.must_fail { Err("crash".into()) } else { Ok(()) }
        });
        job
    }

    fn batch(&mut self) {
        let job = self.job.take().unwrap_or_else(|| self.start());
        match job.advance(1) {
            Ok(()) => self.job = Some(job),
            Err(error) => {
                self.follow_advice(&error.to_string());
                self.batch();
            }
        }
    }

    /// On a new volume, times no longer show whose rotation a file in a neighbouring folder is. The
    /// job may then stop and ask.
    fn follow_advice(&mut self, error: &str) {
        let may_ask = self.has_moved && self.scheme.olddir.starts_with("..");
        assert!(may_ask && !self.is_olddir_named && error.contains("`Files::olddir`"), "{error}");
        self.is_olddir_named = true;
    }

    fn crash(&mut self, is_in_batch: bool) {
        if is_in_batch && let Some(job) = &self.job {
            self.published.lock().unwrap().must_fail = true;
            let error = job.advance(1).unwrap_err().to_string();
            self.published.lock().unwrap().must_fail = false;
            if !error.contains("crash") {
                self.follow_advice(&error);
            }
        }
        if let Some(job) = self.job.take() {
            let _ = job.stop_now();
        }
    }

    fn text(&mut self, lines: usize, ends_in_a_line: bool) -> String {
        let mut text = std::mem::take(&mut self.unwritten);
        for _ in 0..lines {
            let line =
                format!("{} is a line of a log, in which all are alike", self.expected.len());
            text += &format!("{line}\n");
            self.expected.push(line);
        }
        if ends_in_a_line {
            self.unwritten = text.split_off(text.len() - 9);
        }
        text
    }

    fn write(&mut self, lines: usize, ends_in_a_line: bool) {
        let text = self.text(lines, ends_in_a_line);
        append(self.log(), text);
        // The system's own times are too coarse to order what happens here within a millisecond.
        set_modified(self.log(), SystemTime::now());
    }

    /// Renumbers the rotations as logrotate does, and returns the name of the next.
    fn shift_rotations(&mut self) -> PathBuf {
        let olddir = self.dir.join(self.scheme.olddir);
        let mut free = olddir.join("app.log.1");
        if self.scheme.is_dated {
            self.names_used += 1;
            free = olddir.join(format!("app.log-{}", 20270100 + self.names_used));
        } else {
            let count = self.rotations.len();
            for (index, path) in self.rotations.iter_mut().enumerate() {
                let suffix = if is_compressed(path) { ".gz" } else { "" };
                let next = olddir.join(format!("app.log.{}{suffix}", count - index + 1));
                fs::rename(&path, &next).unwrap();
                *path = next;
            }
        }
        self.rotations.push(free.clone());
        free
    }

    fn copy_truncate(&mut self, is_seen_between: bool, appends: bool) {
        self.write(1, false);
        let copy = self.shift_rotations();
        fs::copy(self.log(), &copy).unwrap();
        set_modified(copy, SystemTime::now());
        if is_seen_between {
            // No file keeps these lines, so the job must see them now, and a replay must not need them.
            self.batch();
            self.write(2, true);
            self.crash(true);
            // The rest of the last line goes the way of the truncation.
            self.unwritten.clear();
            self.expected.pop();
        }
        let length = fs::metadata(self.log()).unwrap().len();
        let log = File::create(self.log()).unwrap();
        log.set_modified(SystemTime::now()).unwrap();
        if !appends {
            log.set_len(length).unwrap();
            self.write(1, false);
        }
    }

    fn compress_rotations(&mut self, is_seen_between: bool) {
        for index in 0..self.rotations.len() {
            let plain = self.rotations[index].clone();
            if is_compressed(&plain) {
                continue;
            }
            let archive = plain.with_added_extension("gz");
            let bytes = gzip(&fs::read_to_string(&plain).unwrap());
            let (first, rest) = bytes.split_at(bytes.len() / 2);
            append(&archive, first);
            if is_seen_between {
                self.batch();
            }
            append(&archive, rest);
            set_modified(&archive, fs::metadata(&plain).unwrap().modified().unwrap());
            fs::remove_file(plain).unwrap();
            self.rotations[index] = archive;
        }
    }

    /// The log leaves for where no listing can find it, with lines that only an open file gives.
    fn remove_log(&mut self, is_kept: bool) {
        self.write(1, false);
        self.batch();
        let mut writer = File::options().append(true).open(self.log()).unwrap();
        if is_kept {
            fs::rename(self.log(), self.fresh_path()).unwrap();
        } else {
            fs::remove_file(self.log()).unwrap();
        }
        writer.write_all(self.text(2, false).as_bytes()).unwrap();
        self.write(1, false);
        self.batch();
    }

    fn move_volume(&mut self) {
        self.crash(true);
        self.has_moved = true;
        let from = self.dir.parent().unwrap().to_owned();
        let to = self.fresh_path();
        copy_tree(&from, &to);
        fs::remove_dir_all(&from).unwrap();
        for path in self.rotations.iter_mut().chain([&mut self.dir]) {
            *path = to.join(path.strip_prefix(&from).unwrap());
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Write { lines, ends_in_a_line } => self.write(lines, ends_in_a_line),
            Step::Rename { writes_on } => {
                let rotation = self.shift_rotations();
                fs::rename(self.log(), &rotation).unwrap();
                append(self.log(), "");
                if writes_on {
                    self.batch();
                }
                append(rotation, self.text(usize::from(writes_on), false));
            }
            Step::CopyTruncate { is_seen_between, appends } => {
                self.copy_truncate(is_seen_between, appends)
            }
            Step::CompressRotations { is_seen_between } => self.compress_rotations(is_seen_between),
            Step::MoveToOldDir => self.remove_log(true),
            Step::DeleteLog => self.remove_log(false),
            Step::ReplaceByLongerCopy => {
                let copy = self.dir.join(".app.log.partial");
                fs::copy(self.log(), &copy).unwrap();
                append(&copy, self.text(3, false));
                fs::rename(copy, self.log()).unwrap();
            }
            Step::CopyToAnotherName if self.watched != Watched::OneFile => {
                let text = self.text(0, false);
                append(self.log(), text);
                let content = fs::read_to_string(self.log()).unwrap();
                self.names_used += 1;
                fs::write(self.dir.join(format!("copy{}.log", self.names_used)), &content).unwrap();
                self.expected.extend(content.trim_start_matches('\0').lines().map(str::to_owned));
            }
            Step::DeleteOldestAfterReading if !self.rotations.is_empty() => {
                self.batch();
                fs::remove_file(self.rotations.remove(0)).unwrap();
            }
            Step::CopyToAnotherName | Step::DeleteOldestAfterReading => {}
            Step::FolderAway => {
                self.batch();
                let away = self.fresh_path();
                fs::rename(&self.dir, &away).unwrap();
                self.batch();
                fs::rename(away, &self.dir).unwrap();
            }
            Step::MoveVolume => self.move_volume(),
            Step::Batch => self.batch(),
            Step::Crash { is_in_batch } => self.crash(is_in_batch),
        }
    }

    /// The lines that did not come as often as they were written, each with the difference.
    fn finish(mut self) -> BTreeMap<String, i64> {
        self.write(1, false);
        self.batch();
        self.batch();
        let mut surplus = BTreeMap::<String, i64>::new();
        for line in self.published.lock().unwrap().batches.values().flatten() {
            *surplus.entry(line.to_string()).or_default() += 1;
        }
        for line in self.expected {
            *surplus.entry(line).or_default() -= 1;
        }
        surplus.retain(|_, count| *count != 0);
        surplus
    }
}

/// Like `cp -a`, this keeps the files' times.
fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        let copy = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &copy);
        } else {
            fs::copy(entry.path(), &copy).unwrap();
            set_modified(copy, entry.metadata().unwrap().modified().unwrap());
        }
    }
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn every_line_comes_out_once(
        watched in prop::sample::select(vec![Watched::Directory, Watched::Glob, Watched::OneFile, Watched::Tree]),
        scheme in scheme(),
        steps in prop::collection::vec(step(), 1..24),
    ) {
        let mut world = World::new(watched, scheme);
        for step in steps {
            world.take(step);
        }
        let surplus = world.finish();
        prop_assert!(surplus.is_empty(), "{} lines, such as {:?}", surplus.len(), surplus.first_key_value());
    }
}
