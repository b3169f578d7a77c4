use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use microbeat_dstream::{
    Backlog, BoxError, Changes, Data, Demand, NoticeKind, PartitionState, Recovery, Source,
    SourceContext, SplitReader, Supply, Text, Time,
};
use microbeat_formats::{BlockInfo, Format, Parser};

use crate::file_id::FileId;
use crate::in_step::InStep;
use crate::io::{failed_to, is_unreadable};
use crate::open_file::{OpenFile, Opening};
use crate::pattern::Pattern;
use crate::reader::FileReader;
use crate::split::FileSplit;
use crate::tracker::{POLL_INTERVAL, Tracker};

/// A thorough answer takes at most so many looks, or files that never rest would keep it for ever.
const MAX_LOOKS: u32 = 4;
/// Up to this much input is read file by file even with event time. It takes little memory, and the
/// order of its records then does not depend on how fast the workers are.
const SMALL_BACKLOG_BYTES: u64 = 1 << 20;

/// A source that reads each file in a directory once, and then whatever is appended to it.
///
/// `path` is a directory, a file, or a glob pattern such as `logs/**/*.log`. Files are read oldest
/// first and then by name, and gzip, zstd, bzip2 and xz are decompressed. Names that start with `.`
/// or `_` or end in `.tmp` or `._COPYING_` are ignored, and so are the job's own saved files and checkpoint.
///
/// Each line is read once, also when its file is renamed, rotated, compressed or replaced by a longer
/// copy, and when the whole directory moves. Any other file counts, however equal it is to another.
///
/// With event time each file is a partition, and the files of a backlog take turns: the one that is
/// furthest behind is read next.
#[must_use]
pub struct Files<T> {
    parser: Parser<T>,
    skip_existing: bool,
    tracker: Tracker,
    /// Whether no checkpoint knows this source.
    is_new: bool,
    open_file: Option<OpenFile>,
    /// It stays empty without event time.
    in_step: InStep,
    /// How much of the files has been cut into splits in this run.
    bytes_read: u64,
    context: Option<SourceContext>,
}

impl<T> Files<T> {
    /// The files at `path`, in `format`. A directory that is missing or unreadable fails the start.
    pub fn new(path: impl Into<PathBuf>, format: Format<T>) -> Self {
        let parser = Parser::from(format);
        Self {
            tracker: Tracker::new(Pattern::new(path.into()), parser.framing()),
            parser,
            skip_existing: false,
            is_new: true,
            open_file: None,
            in_step: InStep::default(),
            bytes_read: 0,
            context: None,
        }
    }

    /// Passes over what the files hold when the job first starts, and logs how many there were.
    pub fn skip_existing(self) -> Self {
        Self { skip_existing: true, ..self }
    }

    /// Names the folder that logs are rotated into, as logrotate's `olddir` does: by its whole path,
    /// or from the log's folder. Without this, it is looked for near each log.
    pub fn olddir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.tracker.pattern.olddir = Some(folder.into());
        self
    }

    /// How long a file must stay unchanged before a last line with no newline counts as complete.
    ///
    /// By default a file that was moved into place is not waited for, and one that was written where it
    /// lies is for five seconds. A log, which has grown or ends at a multiple of 4 KiB, is for an hour.
    pub fn settle_after(mut self, unchanged: Duration) -> Self {
        self.tracker.settle_after = Some(unchanged);
        self
    }
}

impl<T: Data> Files<T> {
    /// Pairs each record with the path that its file had when the record was read. The path begins
    /// as the one given to [`new`](Self::new) does, and a replay gives the same one.
    ///
    /// ```
    /// # use microbeat_dstream::{DStream, DStreamGraph, Text};
    /// # use microbeat_files::Files;
    /// # use microbeat_formats::Format;
    /// # let graph = DStreamGraph::new(std::time::Duration::from_secs(1));
    /// let lines: DStream<(Text, Text)> = graph.input(Files::new("logs", Format::text()).with_paths());
    /// let lines_per_file = lines.map(|(path, _)| path).count_by_value();
    /// ```
    pub fn with_paths(self) -> Files<(Text, T)> {
        Files {
            parser: self.parser.with_input_names(),
            skip_existing: self.skip_existing,
            tracker: self.tracker,
            is_new: self.is_new,
            open_file: self.open_file,
            in_step: self.in_step,
            bytes_read: self.bytes_read,
            context: self.context,
        }
    }

    /// Gives `None` if the file has changed since the last look, so that another must find it.
    fn open(&mut self, id: FileId, context: &SourceContext) -> io::Result<Option<OpenFile>> {
        if self.tracker.files.get(id).is_some_and(|tracked| !tracked.is_gone()) {
            let path = self.tracker.path_of(&self.tracker.files[id]);
            let tracked = self.tracker.files.edit(id);
            match OpenFile::open(id, &path, tracked, self.parser.framing()) {
                Ok(Opening::Opened(file)) => return Ok(Some(file)),
                // It may have been closed half read, so the look that finds it must queue it.
                Ok(Opening::Moved) => self.tracker.note_move(id),
                Ok(Opening::Rewritten) => self.tracker.supersede(id, context),
                Err(error) if is_unreadable(&error) => self.tracker.give_up(id, error),
                Err(error) => return Err(failed_to("read", &path)(error)),
            }
        }
        self.in_step.remove(id);
        Ok(None)
    }

    fn next_file(&mut self, context: &SourceContext) -> Option<FileId> {
        if context.has_event_time() && self.tracker.queued_bytes() > SMALL_BACKLOG_BYTES {
            self.put_queue_in_step();
        }
        self.in_step.furthest_behind().or_else(|| self.tracker.next_in_queue())
    }

    fn put_queue_in_step(&mut self) {
        while let Some(id) = self.tracker.next_in_queue() {
            self.in_step.add(id);
        }
    }

    /// Files come and grow while a backlog is worked off, and a watermark must wait for them.
    fn look_during_backlog(&mut self, context: &SourceContext) -> io::Result<()> {
        let open = self.open_file.as_ref().map(|file| file.id);
        let is_under_way = open.is_some() || !self.in_step.is_empty();
        self.tracker.scan(context, &|id| open == Some(id) || self.in_step.is_parked(id))?;
        // They get their turns at once, or else the watermark would wait until the backlog's end.
        if context.has_event_time() && is_under_way {
            if let Some(id) = open {
                self.in_step.add(id);
            }
            self.put_queue_in_step();
        }
        Ok(())
    }

    fn skip_queued_files(&mut self, context: &SourceContext) -> io::Result<()> {
        let mut skipped = 0;
        while let Some(id) = self.tracker.next_in_queue() {
            if !self.tracker.files[id].cursor.is_closed()
                && let Some(file) = self.open(id, context)?
            {
                file.skip_all(&mut self.tracker.files.edit(id).cursor)?;
                skipped += 1;
            }
        }
        let message = format!(
            "skipped the {skipped} files that were in {} at the start",
            self.tracker.pattern
        );
        context.notify(NoticeKind::InputSkipped, message);
        Ok(())
    }

    /// Cuts a split from the open file, or closes the file if it has no more.
    fn cut_open_file(
        &mut self,
        max_records: Option<u64>,
        context: &SourceContext,
    ) -> io::Result<Option<FileSplit>> {
        let Some(file) = &mut self.open_file else { return Ok(None) };
        let tracked = self.tracker.files.edit(file.id);
        let portion = self.in_step.portion(file.id).capped(max_records);
        let unread_before = tracked.unread_bytes();
        let mut split = file.next_split(tracked, self.tracker.settle_after, portion, context)?;
        self.bytes_read += unread_before.saturating_sub(tracked.unread_bytes());
        if let Some(split) = &mut split {
            let olddir = self.tracker.olddirs.get(tracked.cursor.log_name().as_os_str());
            split.olddir = olddir.map(OsString::from);
            self.in_step.split_cut(file.id);
        } else {
            self.in_step.remove(file.id);
            self.open_file = None;
        }
        Ok(split)
    }
}

impl<T: Data> Source for Files<T> {
    type Record = T;
    type Split = FileSplit;

    fn kind(&self) -> &'static str {
        "file_stream"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Reread
    }

    fn reader(&self) -> impl SplitReader<FileSplit, T> + use<T> {
        FileReader::new(self.tracker.pattern.clone(), self.parser.clone())
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        let cursors = match saved {
            Some(saved) => saved.decode()?,
            None => Vec::new(),
        };
        self.tracker.restore(cursors);
        self.is_new = saved.is_none();
        self.open_file = None;
        self.in_step = InStep::default();
        // After a rollback, a backlog that is not yet known must not look like none to a watermark.
        if let Some(context) = &self.context {
            self.tracker.scan(context, &|_| false)?;
        }
        Ok(())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.parser.check()?;
        self.tracker.pattern.own_files = context.own_files().to_vec();
        self.tracker.scan(&context, &|_| false)?;
        if self.skip_existing && self.is_new {
            self.skip_queued_files(&context)?;
        }
        self.context = Some(context);
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, FileSplit>) -> Result<Supply, BoxError> {
        let Some(context) = self.context.clone() else { return Ok(Supply::Open) };
        let is_thorough = demand.is_thorough() || context.is_draining();
        let mut looks = 0;
        if !self.in_step.is_empty()
            && let Some(file) = self.open_file.take()
        {
            let offset = self.tracker.files[file.id].cursor.offset;
            self.open_file = self.in_step.keep_or_set_aside(file, offset);
        }
        loop {
            if let Some((name, error)) = self.tracker.unreadable.pop() {
                let info = BlockInfo::defective(self.parser.framing(), error.to_string());
                demand.offer(FileSplit::unreadable(FileId::default(), name.into(), info, &context));
                return Ok(Supply::Open);
            }
            if let Some(split) = self.cut_open_file(demand.max_records(), &context)? {
                demand.offer_from(split.id.partition(), None, split);
                return Ok(Supply::Open);
            }
            if let Some(id) = self.next_file(&context) {
                self.open_file = match self.in_step.unpark(id) {
                    Some(file) => Some(file),
                    None => self.open(id, &context)?,
                };
            } else if looks == 0
                || (is_thorough && self.tracker.has_seen_moves() && looks < MAX_LOOKS)
            {
                self.tracker.look(is_thorough, &context)?;
                looks += 1;
            } else {
                demand.poll_within(POLL_INTERVAL);
                let has_ended = context.is_draining() && !self.tracker.has_undecided_input();
                return Ok(if has_ended { Supply::Ended } else { Supply::Open });
            }
        }
    }

    fn split_read(&mut self, split: FileSplit) {
        if let Some(missed) = split.missed {
            self.tracker.take_back(split.id, missed);
        }
    }

    fn seal(&mut self) -> Backlog {
        if self.open_file.is_none() && self.in_step.is_empty() && !self.tracker.has_queue() {
            return Backlog::default();
        }
        if self.tracker.is_scan_due()
            && let Some(context) = self.context.clone()
        {
            // The next scan meets the same error, and reports it.
            let _ = self.look_during_backlog(&context);
        }
        self.tracker.backlog()
    }

    fn amount_read(&self) -> Option<u64> {
        Some(self.bytes_read)
    }

    fn partitions(&self) -> Vec<u64> {
        self.tracker.unfinished_partitions()
    }

    fn partition_state(&self, partition: u64) -> PartitionState {
        match self.tracker.files.of_partition(partition) {
            Some(tracked) => tracked.partition_state(),
            None => PartitionState::Gone,
        }
    }

    fn partition_name(&self, partition: u64) -> Option<String> {
        let tracked = self.tracker.files.of_partition(partition)?;
        Some(self.tracker.path_of(tracked).display().to_string())
    }

    fn event_time_reached(&mut self, partition: u64, time: Time) {
        self.in_step.reached(partition, time);
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        Ok(self.tracker.files.save(changes)?)
    }
}
