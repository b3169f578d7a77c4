//! Workers write into a hidden directory as records arrive, and one rename shows the batch.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use microbeat_dstream::{
    Batch, BoxError, Delivery, DirStorage, Origin, Sink, SinkContext, SinkWriter, Time,
};
use microbeat_formats::{TextLine, write_text_line};
use serde::Serialize;

use crate::io::{failed, unless};

const BUFFER: usize = 128 << 10;

/// In the year 2286. A name with more digits is no batch, but something like `counts-20270101083000`.
const FAR_FUTURE: i64 = 10_000_000_000_000;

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

struct FileSink<F> {
    kind: &'static str,
    dir: PathBuf,
    /// The last part of the prefix, and a dash.
    stem: OsString,
    write: F,
    /// Set in the process that commits.
    opened: Option<SinkContext>,
}

impl<F> FileSink<F> {
    fn new(kind: &'static str, prefix: &OsStr, write: F) -> Self {
        let path = PathBuf::from(joined(&[prefix, "-".as_ref()]));
        let dir = path
            .parent()
            .filter(|dir| !dir.as_os_str().is_empty())
            .unwrap_or(Path::new("."))
            .to_owned();
        Self {
            kind,
            dir,
            stem: path.file_name().unwrap_or_default().to_owned(),
            write,
            opened: None,
        }
    }

    fn staging_stem(&self) -> OsString {
        joined(&[".".as_ref(), &self.stem, "unfinished-".as_ref()])
    }

    /// Lasts as long as the run. Each batch is made in `batch` inside it.
    fn staging(&self, context: &SinkContext) -> PathBuf {
        self.dir.join(joined(&[&self.staging_stem(), format!("{:016x}", context.run).as_ref()]))
    }

    /// Clears away what crashes left, and finds the latest batch.
    fn survey(&self) -> io::Result<Option<Time>> {
        let (mut latest, staging_stem) = (None, self.staging_stem());
        for entry in fs::read_dir(&self.dir)? {
            let name = entry?.file_name();
            let after = |stem: &OsStr| {
                str::from_utf8(name.as_encoded_bytes().strip_prefix(stem.as_encoded_bytes())?).ok()
            };
            if after(&staging_stem)
                .is_some_and(|run| run.len() == 16 && u64::from_str_radix(run, 16).is_ok())
            {
                fs::remove_dir_all(self.dir.join(&name))?;
            }
            let millis = after(&self.stem).and_then(|millis| millis.parse().ok());
            latest =
                latest.max(millis.filter(|&millis| millis < FAR_FUTURE).map(Time::from_millis));
        }
        Ok(latest)
    }

    fn publish(&self, context: &SinkContext, batch: Batch) -> io::Result<()> {
        let staged = self.staging(context).join("batch");
        let target =
            self.dir.join(joined(&[&self.stem, batch.time.as_millis().to_string().as_ref()]));
        let publish = || {
            if !target.try_exists()? {
                File::create(staged.join("_SUCCESS"))?;
                context.durable.then(|| DirStorage::sync_dir(&staged)).transpose()?;
                fs::rename(&staged, &target)?;
            } else if batch.replayed {
                fs::remove_dir_all(&staged)?;
            } else {
                return Err(io::Error::new(
                    io::ErrorKind::AlreadyExists,
                    "it exists already, so another job must be using this prefix",
                ));
            }
            context.durable.then(|| DirStorage::sync_dir(&self.dir)).transpose().map(drop)
        };
        publish().map_err(failed("save", &target))
    }
}

fn joined(parts: &[&OsStr]) -> OsString {
    parts.iter().copied().collect()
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
        let staging = self.staging(&context);
        let latest = DirStorage::create_dir(&self.dir)
            .and_then(|()| self.survey())
            .and_then(|latest| fs::create_dir(staging).map(|()| latest));
        self.opened = Some(context);
        Ok(latest.map_err(failed("write in", &self.dir))?)
    }

    fn join(&mut self, context: SinkContext) -> Result<(), BoxError> {
        if self.staging(&context).is_dir() {
            return Ok(());
        }
        Err(format!(
            "the directory {} is not shared: this process does not see what process 0 wrote there",
            self.dir.display()
        )
        .into())
    }

    fn writer(
        &mut self,
        context: SinkContext,
    ) -> Result<impl SinkWriter<T, bool> + use<T, F>, BoxError> {
        let path = self.staging(&context).join(format!("batch/part-{:05}", context.worker));
        Ok(PartWriter {
            path,
            file: None,
            buffer: Vec::new(),
            write: self.write,
            durable: context.durable,
        })
    }

    fn commit(&mut self, batch: Batch, parts: Vec<bool>) -> Result<(), BoxError> {
        Ok(self
            .opened
            .iter()
            .filter(|_| parts.contains(&true))
            .try_for_each(|context| self.publish(context, batch))?)
    }
}

impl<F> Drop for FileSink<F> {
    fn drop(&mut self) {
        // If this fails, the next start clears it away.
        self.opened.iter().for_each(|context| drop(fs::remove_dir_all(self.staging(context))));
    }
}

struct PartWriter<F> {
    path: PathBuf,
    file: Option<File>,
    buffer: Vec<u8>,
    write: F,
    durable: bool,
}

impl<F> PartWriter<F> {
    fn flush(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            // Not its parent too: if that is gone, another job has taken over.
            closed => {
                unless(
                    io::ErrorKind::AlreadyExists,
                    self.path.parent().map_or(Ok(()), fs::create_dir),
                )?;
                closed.insert(File::create(&self.path)?)
            }
        };
        file.write_all(&self.buffer).map(|()| self.buffer.clear())
    }
}

impl<T, F: Fn(&T, &mut Vec<u8>) -> Result<(), BoxError> + 'static> SinkWriter<T, bool>
    for PartWriter<F>
{
    fn write(&mut self, _: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        for record in records {
            (self.write)(record, &mut self.buffer)?;
            self.buffer.push(b'\n');
            if self.buffer.len() >= BUFFER {
                self.flush().map_err(failed("write", &self.path))?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<bool, BoxError> {
        if !self.buffer.is_empty() {
            self.flush().map_err(failed("write", &self.path))?;
        }
        let Some(file) = self.file.take() else { return Ok(false) };
        self.durable.then(|| file.sync_all()).transpose().map_err(failed("write", &self.path))?;
        Ok(true)
    }
}
