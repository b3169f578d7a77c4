use std::io;
use std::path::PathBuf;
use std::time::Duration;

use microbeat_dstream::{
    Backlog, BoxError, Changes, Data, Demand, NoticeKind, PartitionState, Recovery, Source,
    SourceContext, SplitReader, Supply, Time,
};
use microbeat_formats::{Format, Parser};

use crate::file_id::FileId;
use crate::in_step::InStep;
use crate::io::failed_to;
use crate::open_file::OpenFile;
use crate::pattern::Pattern;
use crate::reader::FileReader;
use crate::split::FileSplit;
use crate::tracked::SettleTimes;
use crate::tracker::{POLL_INTERVAL, Tracker};

/// Up to this much input is read file by file even with event time. It takes little memory, and the
/// order of its records then does not depend on how fast the workers are.
const SMALL_BACKLOG_BYTES: u64 = 1 << 20;

/// A source that reads each file in a directory once, and then whatever is appended to it.
///
/// `path` is a directory, or a glob pattern such as `logs/*/access.log{,.[0-9]}`. Files are read oldest
/// first and then by name, and `.gz` files are decompressed. Names that start with `.` or `_` or
/// end in `.tmp` or `._COPYING_` are ignored. A file is known by its identity, not its name: it is
/// followed through a rename, read again from its start if truncated, and a copy of it is new.
///
/// With event time each file is a partition, and the files of a backlog take turns: the one that is
/// furthest behind is read next.
#[must_use]
pub struct Files<T> {
    pattern: Pattern,
    parser: Parser<T>,
    skip_existing: bool,
    settle_times: SettleTimes,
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
        Self {
            pattern: Pattern::new(path.into()),
            parser: format.into(),
            skip_existing: false,
            settle_times: SettleTimes::default(),
            tracker: Tracker::default(),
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

    /// How long a file must stay unchanged before a last line with no newline counts as complete.
    /// By default a minute, or an hour if the file was seen to grow. When draining, it counts at once.
    pub fn settle_after(self, unchanged: Duration) -> Self {
        Self { settle_times: SettleTimes { whole: unchanged, grown: unchanged }, ..self }
    }
}

impl<T: Data> Files<T> {
    /// Gives `None` if the file was renamed or removed since the last look.
    fn open(&mut self, id: FileId, context: &SourceContext) -> io::Result<Option<OpenFile>> {
        let tracked = self.tracker.file_mut(id);
        let path = self.pattern.root.join(&tracked.cursor.name);
        let file = OpenFile::open(id, &path, tracked, self.parser.framing(), context)
            .map_err(failed_to("read", &path))?;
        if file.is_none() {
            // It may have been closed half read, so the look that finds it must queue it.
            tracked.is_examined = false;
            self.in_step.remove(id);
        }
        Ok(file)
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
        if !context.has_event_time() || !is_under_way {
            return self.tracker.list_again(&self.pattern);
        }
        // They get their turns at once, or else the watermark would wait until the backlog's end.
        let is_open = |id| open == Some(id) || self.in_step.is_parked(id);
        for gone in self.tracker.scan_while_reading(&self.pattern, context, is_open)? {
            self.in_step.remove(gone);
        }
        if let Some(id) = open {
            self.in_step.add(id);
        }
        self.put_queue_in_step();
        Ok(())
    }

    fn skip_queued_files(&mut self, context: &SourceContext) -> io::Result<()> {
        let mut skipped = 0;
        while let Some(id) = self.tracker.next_in_queue() {
            if let Some(file) = self.open(id, context)? {
                file.skip_all(&mut self.tracker.file_mut(id).cursor)?;
                skipped += 1;
            }
        }
        let message =
            format!("skipped the {skipped} files that were in {} at the start", self.pattern);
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
        let tracked = self.tracker.file_mut(file.id);
        let is_final = context.is_draining() || file.has_settled(tracked, self.settle_times)?;
        let portion = self.in_step.portion(file.id).capped(max_records);
        let unread_before = tracked.unread_bytes();
        let split = file.next_split(tracked, is_final, portion, context)?;
        self.bytes_read += unread_before.saturating_sub(tracked.unread_bytes());
        if split.is_some() {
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
        FileReader::new(self.pattern.clone(), self.parser.clone())
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        let cursors = match saved {
            Some(saved) => saved.decode()?,
            None => Vec::new(),
        };
        self.tracker = Tracker::new(cursors, self.settle_times);
        self.is_new = saved.is_none();
        self.open_file = None;
        self.in_step = InStep::default();
        // After a rollback, a backlog that is not yet known must not look like none to a watermark.
        if let Some(context) = &self.context {
            self.tracker.scan(&self.pattern, context)?;
        }
        Ok(())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.parser.check()?;
        self.tracker.scan(&self.pattern, &context)?;
        if self.skip_existing && self.is_new {
            self.skip_queued_files(&context)?;
        }
        self.context = Some(context);
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, FileSplit>) -> Result<Supply, BoxError> {
        let Some(context) = self.context.clone() else { return Ok(Supply::Open) };
        let is_thorough = demand.is_thorough() || context.is_draining();
        let mut has_looked = false;
        if !self.in_step.is_empty()
            && let Some(file) = self.open_file.take()
        {
            let offset = self.tracker.file(file.id).cursor.offset;
            self.open_file = self.in_step.keep_or_set_aside(file, offset);
        }
        loop {
            if let Some(split) = self.cut_open_file(demand.max_records(), &context)? {
                demand.offer_from(split.id.inode, None, split);
                return Ok(Supply::Open);
            }
            if let Some(id) = self.next_file(&context) {
                self.open_file = match self.in_step.unpark(id) {
                    Some(file) => Some(file),
                    None => self.open(id, &context)?,
                };
                // The file has moved since the look, and a thorough answer must find it.
                if self.open_file.is_none() && is_thorough {
                    has_looked = false;
                }
            } else if !has_looked {
                self.tracker.look(&self.pattern, is_thorough, &context)?;
                has_looked = true;
            } else {
                demand.poll_within(POLL_INTERVAL);
                return Ok(if context.is_draining() { Supply::Ended } else { Supply::Open });
            }
        }
    }

    fn split_read(&mut self, split: FileSplit) {
        if let Some(stale) = split.cut_from {
            self.tracker.distrust(split.id, stale.rewrites);
        }
    }

    fn seal(&mut self) -> Backlog {
        if self.open_file.is_none() && self.in_step.is_empty() && !self.tracker.has_queue() {
            return Backlog::default();
        }
        if self.tracker.is_listing_due()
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
        match self.tracker.file_of_partition(partition) {
            Some(tracked) => tracked.partition_state(),
            None => PartitionState::Gone,
        }
    }

    fn partition_name(&self, partition: u64) -> Option<String> {
        let tracked = self.tracker.file_of_partition(partition)?;
        Some(self.pattern.root.join(&tracked.cursor.name).display().to_string())
    }

    fn event_time_reached(&mut self, partition: u64, time: Time) {
        self.in_step.reached(partition, time);
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        Ok(self.tracker.save(changes)?)
    }
}
