//! Jobs over a directory of parts, two to a batch, under a manual clock that ticks back to back.

use std::path::{Path, PathBuf};
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::testing::TestJob;

use crate::digest::{Digest, Total};
use crate::{SECOND, conf};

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

pub(crate) fn parts(dir: &Path) -> Result<Vec<PathBuf>, BoxError> {
    let mut parts: Vec<_> =
        std::fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    parts.sort();
    Ok(parts)
}

pub(crate) fn word_counts(lines: &DStream<Text>) -> DStream<(Text, u64)> {
    lines.flat_map(|line| line.words()).map(|word| (word, 1u64)).reduce_by_key(|a, b| a + b)
}

pub(crate) fn running_totals<K: microbeat::Key>(counts: &DStream<(K, u64)>) -> DStream<(K, u64)> {
    let totals = counts.map_with_state(|key, count, total: &mut State<u64>| {
        *total.get_or_default() += count?;
        Some((key.clone(), *total.get()?))
    });
    totals.into()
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
            (option == "checkpoint")
                .then(|| job.checkpoint(scratch.join("checkpoint")))
                .transpose()?;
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
            Total::of(
                &ones
                    .join(&ones.reduce_by_key(|a, b| a + b))
                    .map_values(|(one, count)| one * count),
            )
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
    let conf = conf().memory_budget(1 << 30);
    let job = TestJob::new(if mode == "count:watched" { conf.ui(0) } else { conf }, SECOND)?;
    let (parts, scratch) = (parts(dir)?, dir.with_extension("scratch"));
    let inbox = scratch.join("inbox");
    let total = build(mode, &job, &inbox, &scratch)?;
    if !job.keeps_the_clock() {
        return Ok(job.start().and_then(|()| job.await_termination()).map(|()| String::new())?);
    }
    let _removed = Scratch::new(&scratch)?;
    std::fs::create_dir(&inbox)?;
    job.start()?;
    if mode == "count:cluster" {
        began = Instant::now();
    }
    // Ten times as often as a page does, because a run is short.
    job.ui_address().inspect(|&address| crate::state::watch(address, SECOND / 10));
    let mut half_way = began;
    for (index, batch) in parts.chunks(2).enumerate() {
        if index == parts.len() / 4 {
            half_way = Instant::now();
        }
        for part in batch {
            std::fs::hard_link(part, inbox.join(part.file_name().ok_or("a part has a name")?))?;
        }
        job.advance(1)?;
    }
    let second_half = half_way.elapsed().as_secs_f64();
    if mode.starts_with("nexmark") { job.stop_gracefully() } else { job.stop_now() }?;
    let (secs, mut digest) = (began.elapsed().as_secs_f64(), total.get());
    if mode == "save" {
        for part in self::parts(&scratch.join("saved"))?
            .iter()
            .flat_map(|batch| self::parts(batch))
            .flatten()
        {
            digest = std::fs::read_to_string(part)?
                .lines()
                .fold(digest, |digest, line| digest.add(line.len() as u64));
        }
    }
    Ok(format!("secs={secs:.4} second_half_secs={second_half:.4} {digest}"))
}

/// A directory with a name that all processes of a cluster know.
struct Scratch<'a>(&'a Path);

impl<'a> Scratch<'a> {
    fn new(path: &'a Path) -> std::io::Result<Self> {
        drop(Self(path));
        std::fs::create_dir(path).map(|()| Self(path))
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(self.0);
    }
}

/// The `json` mode with no engine: two threads, each with one part of each batch.
pub(crate) fn json_loop(dir: &Path) -> Result<String, BoxError> {
    let (parts, began) = (parts(dir)?, Instant::now());
    let count = |part: &PathBuf| {
        let (mut file, mut line, mut count) = (
            std::io::BufReader::with_capacity(1 << 18, std::fs::File::open(part)?),
            String::new(),
            0,
        );
        while std::io::BufRead::read_line(&mut file, &mut line)? > 0 {
            count += u64::from(serde_json::from_str::<Request>(&line)?.is_large_failure());
            line.clear();
        }
        Ok(count)
    };
    let half = |first: usize| {
        parts.iter().skip(first).step_by(2).map(count).collect::<Result<Vec<u64>, BoxError>>()
    };
    let (even, odd) = std::thread::scope(|scope| {
        let odd = scope.spawn(|| half(1));
        (half(0), odd.join().unwrap())
    });
    let digest =
        even?.into_iter().zip(odd?).fold(Digest::default(), |digest, (a, b)| digest.add(a + b));
    Ok(format!("secs={:.4} {digest}", began.elapsed().as_secs_f64()))
}
