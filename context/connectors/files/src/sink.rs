//! Workers write into a hidden staging directory as records arrive, and one rename shows the batch.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use microbeat_dstream::{
    Batch, BoxError, Delivery, DirStorage, Origin, Sink, SinkContext, SinkWriter, Time,
};
use microbeat_formats::{TextLine, write_text_line};
use serde::Serialize;

use crate::io::{failed_to, none_if};

const WRITE_BUFFER_BYTES: usize = 128 << 10;
/// This is in the year 2286. A name with a larger number, like `counts-20270101083000`, is no batch.
const FAR_FUTURE_MILLIS: i64 = 10_000_000_000_000;

/// Saves each batch as `PREFIX-<batch time in ms>/part-NNNNN`, one record a line.
pub fn text_sink<T: TextLine + 'static>(prefix: &OsStr) -> impl Sink<T> + use<T> {
    FileSink::new("save_as_text_files", prefix, |record: &T, out: &mut Vec<u8>| {
        write_text_line(record, out);
        Ok(())
    })
}

/// Like [`text_sink`], as JSON Lines.
pub fn json_sink<T: Serialize + 'static>(prefix: &OsStr) -> impl Sink<T> + use<T> {
    FileSink::new("save_as_json_lines", prefix, |record: &T, out: &mut Vec<u8>| {
        Ok(serde_json::to_writer(out, record)?)
    })
}

/// The names that a prefix gives to batches and to staging directories.
struct Layout {
    dir: PathBuf,
    /// A batch's name is this and its time: `counts-`.
    batch_stem: OsString,
    /// A staging directory's name is this and its run: `.counts-unfinished-`.
    staging_stem: OsString,
}

impl Layout {
    fn new(prefix: &OsStr) -> Self {
        // The dash comes first, so that the prefix `out/` gives `out/-1000`.
        let path = PathBuf::from(concat(prefix, "-"));
        let dir = match path.parent() {
            Some(dir) if !dir.as_os_str().is_empty() => dir,
            _ => Path::new("."),
        };
        let batch_stem = path.file_name().unwrap_or_default().to_owned();
        let staging_stem = concat(concat(".", &batch_stem), "unfinished-");
        Self { dir: dir.to_owned(), batch_stem, staging_stem }
    }

    fn batch_dir(&self, time: Time) -> PathBuf {
        self.dir.join(concat(&self.batch_stem, time.as_millis().to_string()))
    }

    /// This directory lasts as long as the run.
    fn staging_dir(&self, run: u64) -> PathBuf {
        self.dir.join(concat(&self.staging_stem, format!("{run:016x}")))
    }

    fn staged_batch_dir(&self, run: u64) -> PathBuf {
        self.staging_dir(run).join("batch")
    }

    fn parse_batch_time(&self, name: &OsStr) -> Option<Time> {
        let millis = strip_stem(name, &self.batch_stem)?.parse().ok()?;
        if millis < FAR_FUTURE_MILLIS { Some(Time::from_millis(millis)) } else { None }
    }

    fn is_staging_dir(&self, name: &OsStr) -> bool {
        let Some(run) = strip_stem(name, &self.staging_stem) else { return false };
        run.len() == 16 && u64::from_str_radix(run, 16).is_ok()
    }
}

fn concat(start: impl AsRef<OsStr>, end: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([start.as_ref(), end.as_ref()])
}

fn strip_stem<'a>(name: &'a OsStr, stem: &OsStr) -> Option<&'a str> {
    let rest = name.as_encoded_bytes().strip_prefix(stem.as_encoded_bytes())?;
    str::from_utf8(rest).ok()
}

struct FileSink<F> {
    kind: &'static str,
    layout: Layout,
    encode: F,
    /// Only the process that commits has this.
    opened: Option<SinkContext>,
}

impl<F> FileSink<F> {
    fn new(kind: &'static str, prefix: &OsStr, encode: F) -> Self {
        Self { kind, layout: Layout::new(prefix), encode, opened: None }
    }

    /// Makes this run's staging directory, removes those of crashed runs, and finds the latest batch.
    fn take_over(&self, run: u64) -> io::Result<Option<Time>> {
        DirStorage::create_dir(&self.layout.dir)?;
        let mut latest = None;
        for entry in fs::read_dir(&self.layout.dir)? {
            let entry = entry?;
            let name = entry.file_name();
            if self.layout.is_staging_dir(&name) {
                fs::remove_dir_all(entry.path())?;
            }
            latest = latest.max(self.layout.parse_batch_time(&name));
        }
        fs::create_dir(self.layout.staging_dir(run))?;
        Ok(latest)
    }

    fn publish(&self, batch: Batch, target: &Path, context: &SinkContext) -> io::Result<()> {
        let staged = self.layout.staged_batch_dir(context.run);
        if !target.try_exists()? {
            File::create(staged.join("_SUCCESS"))?;
            if context.durable {
                DirStorage::sync_dir(&staged)?;
            }
            fs::rename(&staged, target)?;
        } else if batch.replayed {
            fs::remove_dir_all(&staged)?;
        } else {
            let cause = "it exists already, so another job must be using this prefix";
            return Err(io::Error::new(ErrorKind::AlreadyExists, cause));
        }
        if context.durable {
            DirStorage::sync_dir(&self.layout.dir)?;
        }
        Ok(())
    }
}

impl<T, F> Sink<T> for FileSink<F>
where
    F: Fn(&T, &mut Vec<u8>) -> Result<(), BoxError> + Copy + Send + 'static,
{
    /// Whether the worker wrote a file.
    type Part = bool;
    const DELIVERY: Delivery = Delivery::OnArrival;

    fn kind(&self) -> &'static str {
        self.kind
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        let latest =
            self.take_over(context.run).map_err(failed_to("write in", &self.layout.dir))?;
        self.opened = Some(context);
        Ok(latest)
    }

    fn join(&mut self, context: SinkContext) -> Result<(), BoxError> {
        if self.layout.staging_dir(context.run).is_dir() {
            return Ok(());
        }
        let message = format!(
            "the directory {} is not shared: this process does not see what process 0 wrote there",
            self.layout.dir.display()
        );
        Err(message.into())
    }

    fn writer(
        &mut self,
        context: SinkContext,
    ) -> Result<impl SinkWriter<T, bool> + use<T, F>, BoxError> {
        let dir = self.layout.staged_batch_dir(context.run);
        Ok(PartWriter {
            path: dir.join(format!("part-{:05}", context.worker)),
            dir,
            file: None,
            buffer: Vec::new(),
            encode: self.encode,
            durable: context.durable,
        })
    }

    fn commit(&mut self, batch: Batch, wrote_file: Vec<bool>) -> Result<(), BoxError> {
        if let Some(context) = &self.opened
            && wrote_file.contains(&true)
        {
            let target = self.layout.batch_dir(batch.time);
            self.publish(batch, &target, context).map_err(failed_to("save", &target))?;
        }
        Ok(())
    }
}

impl<F> Drop for FileSink<F> {
    fn drop(&mut self) {
        if let Some(context) = &self.opened {
            // If this fails, the next start removes the directory.
            let _ = fs::remove_dir_all(self.layout.staging_dir(context.run));
        }
    }
}

struct PartWriter<F> {
    dir: PathBuf,
    path: PathBuf,
    /// The file is made at the first flush, so that an empty share makes none.
    file: Option<File>,
    buffer: Vec<u8>,
    encode: F,
    durable: bool,
}

impl<F> PartWriter<F> {
    fn flush(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                // The parent is not made again: if it is gone, another job has taken over.
                none_if(ErrorKind::AlreadyExists, fs::create_dir(&self.dir))?;
                self.file.insert(File::create(&self.path)?)
            }
        };
        file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

impl<T, F> SinkWriter<T, bool> for PartWriter<F>
where
    F: Fn(&T, &mut Vec<u8>) -> Result<(), BoxError> + 'static,
{
    fn write(&mut self, _: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        for record in records {
            (self.encode)(record, &mut self.buffer)?;
            self.buffer.push(b'\n');
            if self.buffer.len() >= WRITE_BUFFER_BYTES {
                self.flush().map_err(failed_to("write", &self.path))?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<bool, BoxError> {
        if !self.buffer.is_empty() {
            self.flush().map_err(failed_to("write", &self.path))?;
        }
        let Some(file) = self.file.take() else { return Ok(false) };
        if self.durable {
            file.sync_all().map_err(failed_to("write", &self.path))?;
        }
        Ok(true)
    }
}
