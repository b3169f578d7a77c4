//! The names that a prefix gives to batches, and to the hidden entries beside them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use microbeat_dstream::Time;

/// This is in the year 2286. A name with a larger number, like `counts-20270101083000`, is no batch.
const FAR_FUTURE_MILLIS: i64 = 10_000_000_000_000;

#[derive(Clone)]
pub(super) struct Layout {
    pub(super) dir: PathBuf,
    /// A batch's name is this and its time: `counts-`.
    stem: OsString,
}

/// A batch of the job that has this checkpoint.
#[derive(Clone, Copy)]
pub(super) struct BatchId {
    pub(super) time: Time,
    pub(super) checkpoint: u64,
}

/// An entry of the directory that belongs to the prefix.
pub(super) enum Entry {
    /// `counts-<time>`
    Batch(Time),
    /// `.counts-unfinished-<run>`
    Staging,
    /// `.counts-ready-<time>-<checkpoint>`
    Ready(BatchId),
    /// `.counts-saved-<time>-<checkpoint>`
    Marker(BatchId),
}

impl Layout {
    pub(super) fn new(prefix: &OsStr) -> Self {
        // The dash comes first, so that the prefix `out/` gives `out/-1000`.
        let path = PathBuf::from(OsString::from_iter([prefix, "-".as_ref()]));
        let dir = match path.parent() {
            Some(dir) if !dir.as_os_str().is_empty() => dir,
            _ => Path::new("."),
        };
        Self { dir: dir.to_owned(), stem: path.file_name().unwrap_or_default().to_owned() }
    }

    /// All batches, for messages: `out/counts-*`.
    pub(super) fn pattern(&self) -> PathBuf {
        self.path("", "*")
    }

    pub(super) fn batch_dir(&self, time: Time) -> PathBuf {
        self.path("", &time.as_millis().to_string())
    }

    pub(super) fn lock(&self) -> PathBuf {
        self.path(".", "lock")
    }

    /// This directory lasts as long as the run.
    pub(super) fn staging_dir(&self, run: u64) -> PathBuf {
        self.path(".", &format!("unfinished-{run:016x}"))
    }

    /// Where workers write the open batch.
    pub(super) fn staged_batch_dir(&self, run: u64) -> PathBuf {
        self.staging_dir(run).join("batch")
    }

    /// Where a whole batch lies while its marker is made.
    pub(super) fn ready_dir(&self, id: BatchId) -> PathBuf {
        self.path(".", &format!("ready-{}-{:016x}", id.time.as_millis(), id.checkpoint))
    }

    pub(super) fn marker(&self, id: BatchId) -> PathBuf {
        self.path(".", &format!("saved-{}-{:016x}", id.time.as_millis(), id.checkpoint))
    }

    fn path(&self, before_stem: &str, after_stem: &str) -> PathBuf {
        self.dir.join(OsString::from_iter([before_stem.as_ref(), &*self.stem, after_stem.as_ref()]))
    }

    pub(super) fn parse(&self, name: &OsStr) -> Option<Entry> {
        let name = name.as_encoded_bytes();
        if let Some(time) = self.strip_stem(name).and_then(parse_time) {
            return Some(Entry::Batch(time));
        }
        match self.strip_stem(name.strip_prefix(b".")?)?.split_once('-')? {
            ("unfinished", run) => parse_id(run).map(|_| Entry::Staging),
            ("ready", id) => parse_batch_id(id).map(Entry::Ready),
            ("saved", id) => parse_batch_id(id).map(Entry::Marker),
            _ => None,
        }
    }

    fn strip_stem<'a>(&self, name: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(name.strip_prefix(self.stem.as_encoded_bytes())?).ok()
    }
}

fn parse_time(text: &str) -> Option<Time> {
    let millis = text.parse().ok()?;
    (0..FAR_FUTURE_MILLIS).contains(&millis).then(|| Time::from_millis(millis))
}

fn parse_id(text: &str) -> Option<u64> {
    if text.len() == 16 { u64::from_str_radix(text, 16).ok() } else { None }
}

fn parse_batch_id(text: &str) -> Option<BatchId> {
    let (time, checkpoint) = text.split_once('-')?;
    Some(BatchId { time: parse_time(time)?, checkpoint: parse_id(checkpoint)? })
}
