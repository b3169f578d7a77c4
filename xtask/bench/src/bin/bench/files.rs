//! Jobs over a directory of parts, two to a batch, under a manual clock that ticks back to back.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::testing::TestJob;

use crate::digest::{Digest, Total};
use crate::jobs::{SECOND, conf, poll_dashboard, running_totals, word_counts};

#[derive(Clone, serde::Deserialize)]
struct Request {
    status: u16,
    bytes: u64,
}

impl Request {
    fn is_large_failure(&self) -> bool {
        self.status >= 500 && self.bytes > 1000
    }
}

fn sorted_entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        paths.push(entry?.path());
    }
    paths.sort();
    Ok(paths)
}

fn build(mode: &str, job: &TestJob, inbox: &Path, scratch: &Path) -> Result<Total, BoxError> {
    let lines = || job.text_file_stream(inbox);
    let ones = || lines().flat_map(|line| line.words()).map(|word| (word, 1u64));
    let length = |batches: &str| batches.parse().map(Duration::from_secs);
    Ok(match mode.split_once(':').unwrap_or((mode, "")) {
        ("count", _) => Total::of(&word_counts(&lines())),
        ("count-string", _) => {
            let lines =
                job.input(Files::new(inbox, Format::lines(|line| Ok(Some(line.to_owned())))));
            let words = lines.flat_map(|line| {
                line.split_ascii_whitespace().map(String::from).collect::<Vec<_>>()
            });
            Total::of(&words.map(|word| (word, 1u64)).reduce_by_key(|a, b| a + b))
        }
        ("map-state", option) => {
            if option == "checkpoint" {
                job.checkpoint(scratch.join("checkpoint"))?;
            }
            Total::of(&running_totals(&word_counts(&lines())))
        }
        ("update-state", _) => {
            Total::of(&word_counts(&lines()).update_state_by_key(|_, counts, total| {
                Some(total.unwrap_or(0) + counts.iter().sum::<u64>())
            }))
        }
        ("window", batches) => {
            Total::of(&ones().reduce_by_key_and_window(|a, b| a + b, length(batches)?, SECOND))
        }
        ("window-inverse", batches) => Total::of(&ones().reduce_by_key_and_window_with_inverse(
            |a, b| a + b,
            |a, b| a - b,
            length(batches)?,
            SECOND,
        )),
        ("group", _) => Total::of(&ones().group_by_key().map_values(|ones| ones.len() as u64)),
        ("join", _) => {
            let ones = ones();
            let counts = ones.reduce_by_key(|a, b| a + b);
            Total::of(&ones.join(&counts).map_values(|(one, count)| one * count))
        }
        ("json", _) => {
            let requests = job.input(Files::new(inbox, Format::json()));
            Total::of(&requests.filter(Request::is_large_failure).count().map(|count| ((), count)))
        }
        ("nexmark", query) => Total::of(&crate::nexmark::query(query, job, inbox)?),
        ("save", _) => {
            lines()
                .filter(|line| line.len() % 2 == 0)
                .save_as_text_files(scratch.join("saved/lines"));
            Total::default()
        }
        _ => return Err(format!("unknown mode {mode:?}").into()),
    })
}

/// The time runs from before the job is built until it has stopped. For a cluster it runs from when
/// the processes have joined.
pub(crate) fn run(mode: &str, dir: &Path) -> Result<String, BoxError> {
    let mut began = Instant::now();
    // The peers hold a whole batch, so this must too.
    let mut conf = conf().memory_budget(1 << 30);
    if mode == "count:watched" {
        conf = conf.ui(0);
    }
    let job = TestJob::new(conf, SECOND)?;
    let parts = sorted_entries(dir)?;
    let scratch = dir.with_extension("scratch");
    let inbox = scratch.join("inbox");
    let total = build(mode, &job, &inbox, &scratch)?;
    if !job.keeps_the_clock() {
        job.start()?;
        job.await_termination()?;
        return Ok(String::new());
    }

    let _removed_at_the_end = ScratchDir::create(&scratch)?;
    fs::create_dir(&inbox)?;
    job.start()?;
    if mode == "count:cluster" {
        began = Instant::now();
    }
    if let Some(address) = job.ui_address() {
        // A run is short, so this polls ten times as often as a page does.
        poll_dashboard(address, SECOND / 10);
    }

    let mut half_way = began;
    for (index, batch) in parts.chunks(2).enumerate() {
        if index == parts.len() / 4 {
            half_way = Instant::now();
        }
        for part in batch {
            fs::hard_link(part, inbox.join(part.file_name().ok_or("a part has no name")?))?;
        }
        job.advance(1)?;
    }
    let second_half = half_way.elapsed().as_secs_f64();
    if mode.starts_with("nexmark") {
        // Only a graceful stop emits the windows that are still open.
        job.stop_gracefully()?;
    } else {
        job.stop_now()?;
    }
    let secs = began.elapsed().as_secs_f64();

    let digest =
        if mode == "save" { digest_of_saved(&scratch.join("saved"))? } else { total.get() };
    Ok(format!("secs={secs:.4} second_half_secs={second_half:.4} {digest}"))
}

/// Digests the lengths of the lines in all saved batches.
fn digest_of_saved(dir: &Path) -> io::Result<Digest> {
    let mut digest = Digest::default();
    for batch in sorted_entries(dir)? {
        if !batch.is_dir() {
            continue;
        }
        for part in sorted_entries(&batch)? {
            for line in fs::read_to_string(part)?.lines() {
                digest = digest.add(line.len() as u64);
            }
        }
    }
    Ok(digest)
}

/// A temporary directory with a name that all processes of a cluster know.
struct ScratchDir<'a>(&'a Path);

impl<'a> ScratchDir<'a> {
    fn create(path: &'a Path) -> io::Result<Self> {
        // A run that was killed has left it behind.
        let _ = fs::remove_dir_all(path);
        fs::create_dir(path)?;
        Ok(Self(path))
    }
}

impl Drop for ScratchDir<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.0);
    }
}

/// The `json` mode with no engine: two threads, each with one part of each batch.
pub(crate) fn json_loop(dir: &Path) -> Result<String, BoxError> {
    let parts = sorted_entries(dir)?;
    let began = Instant::now();
    let count_every_other_part = |first: usize| -> Result<Vec<u64>, BoxError> {
        parts.iter().skip(first).step_by(2).map(|part| count_large_failures(part)).collect()
    };
    std::thread::scope(|scope| {
        let other_thread = scope.spawn(|| count_every_other_part(1));
        let even_counts = count_every_other_part(0)?;
        let odd_counts = other_thread.join().unwrap()?;
        let mut digest = Digest::default();
        for (even, odd) in even_counts.into_iter().zip(odd_counts) {
            digest = digest.add(even + odd);
        }
        Ok(format!("secs={:.4} {digest}", began.elapsed().as_secs_f64()))
    })
}

fn count_large_failures(part: &Path) -> Result<u64, BoxError> {
    let mut file = BufReader::with_capacity(1 << 18, File::open(part)?);
    let mut line = String::new();
    let mut count = 0;
    while file.read_line(&mut line)? > 0 {
        count += u64::from(serde_json::from_str::<Request>(&line)?.is_large_failure());
        line.clear();
    }
    Ok(count)
}
