//! Saves each batch as a directory of parts.
//!
//! As records arrive, a `writer` on each worker fills a `part` in a hidden staging directory. The
//! `publisher` holds the prefix's `lock`, and shows each batch with one rename. `layout` has the names.

mod layout;
mod lock;
mod part;
mod publisher;
mod removals;
mod writer;

use std::ffi::OsStr;
use std::io;

use microbeat_dstream::{
    Batch, BoxError, Delivery, OwnFiles, SavedBatch, Sink, SinkContext, SinkWriter, Time,
};
use microbeat_formats::{TextLine, write_json, write_text_line};
use serde::Serialize;

use self::layout::Layout;
use self::part::PartPlace;
use self::publisher::Publisher;
use self::writer::{Fill, FinishedParts, PartWriter, fill_with_lines};
use crate::io::failed_to;

/// Saves each batch as `PREFIX-<batch time in ms>/part-NNNNN`, one record a line.
pub fn text_sink<T: TextLine>(prefix: impl AsRef<OsStr>) -> FileSink<T> {
    FileSink::new("save_as_text_files", prefix.as_ref(), |records, buffer| {
        fill_with_lines(records, buffer, |record, out| {
            write_text_line(record, out);
            Ok(())
        })
    })
}

/// Like [`text_sink`], as JSON Lines. NaN or infinity in a record stops the job.
pub fn json_sink<T: Serialize>(prefix: impl AsRef<OsStr>) -> FileSink<T> {
    FileSink::new("save_as_json_lines", prefix.as_ref(), |records, buffer| {
        fill_with_lines(records, buffer, write_json)
    })
}

/// What [`text_sink`] and [`json_sink`] give. Pass it to
/// [`DStream::output`](microbeat_dstream::DStream::output).
///
/// One job at a time can use a prefix. A consumer may move or delete finished batches at any time.
/// It should leave the names that start with a dot, by which a restart knows what was saved.
#[must_use]
pub struct FileSink<T> {
    kind: &'static str,
    layout: Layout,
    suffix: String,
    fill: Fill<T>,
    finished: FinishedParts,
    /// Only the process that commits has this.
    publisher: Option<Publisher>,
}

impl<T> FileSink<T> {
    fn new(kind: &'static str, prefix: &OsStr, fill: Fill<T>) -> Self {
        Self {
            kind,
            layout: Layout::new(prefix),
            suffix: String::new(),
            fill,
            finished: FinishedParts::default(),
            publisher: None,
        }
    }

    /// Ends each file's name with `suffix`: `".jsonl"` and `"jsonl"` both give `part-00000.jsonl`.
    /// One that has a `/` fails the start.
    pub fn suffix(mut self, suffix: &str) -> Self {
        let needs_dot = suffix.starts_with(char::is_alphanumeric);
        self.suffix = if needs_dot { format!(".{suffix}") } else { suffix.to_owned() };
        self
    }

    fn part_name(&self, worker: usize) -> String {
        format!("part-{worker:05}{}", self.suffix)
    }

    fn take_over(&mut self, context: SinkContext) -> io::Result<Option<Time>> {
        self.finished.lock().clear();
        // A cluster that rolls back keeps its lock.
        let publisher = match &mut self.publisher {
            Some(publisher) => publisher,
            None => self.publisher.insert(Publisher::new(self.layout.clone(), context.clone())?),
        };
        publisher.take_over(context)
    }
}

impl<T: 'static> Sink<T> for FileSink<T> {
    /// Whether the worker wrote a file.
    type Part = bool;
    const DELIVERY: Delivery = Delivery::OnArrival;

    fn kind(&self) -> &'static str {
        self.kind
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        if self.suffix.contains(['/', '\0']) {
            return Err(
                format!("the suffix {:?} cannot be part of a file's name", self.suffix).into()
            );
        }
        let latest = self.take_over(context);
        Ok(latest.map_err(failed_to("write in", &self.layout.dir))?)
    }

    fn last_saved(&self) -> Option<SavedBatch> {
        self.publisher.as_ref()?.last_saved()
    }

    fn own_files(&self) -> Vec<OwnFiles> {
        let layout = self.layout.clone();
        vec![OwnFiles::folders_in(&self.layout.dir, move |name| layout.parse(name).is_some())]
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
    ) -> Result<impl SinkWriter<T, bool> + use<T>, BoxError> {
        let place = PartPlace {
            output_dir: self.layout.dir.clone(),
            path: self.layout.staged_batch_dir(context.run).join(self.part_name(context.worker)),
            durable: context.durable,
        };
        Ok(PartWriter {
            worker: context.worker,
            place,
            part: None,
            buffer: Vec::new(),
            fill: self.fill,
            finished: self.publisher.is_some().then(|| self.finished.clone()),
        })
    }

    fn commit(&mut self, batch: Batch, wrote_file: Vec<bool>) -> Result<(), BoxError> {
        let mut local_parts: Vec<_> =
            std::mem::take(&mut *self.finished.lock()).into_values().collect();
        let mut names = Vec::new();
        for (worker, wrote_file) in wrote_file.into_iter().enumerate() {
            if wrote_file {
                names.push(self.part_name(worker));
            }
        }
        let publisher = self.publisher.as_mut().ok_or("the sink was not opened")?;
        // An empty batch does this too, so that an idle job does not leave its prefix open.
        publisher.keep_lock().map_err(failed_to("write in", &self.layout.dir))?;
        if !names.is_empty() {
            let target = self.layout.batch_dir(batch.time);
            publisher
                .publish(batch, &names, &mut local_parts)
                .map_err(failed_to("save", &target))?;
        }
        Ok(())
    }
}
