//! Follows the files in a directory.

use std::path::PathBuf;
use std::time::Duration;

use microbeat_dstream::{
    Backlog, BoxError, Changes, Data, Demand, Recovery, Source, SourceContext, SplitReader, Supply,
};
use microbeat_formats::{Format, Parser};

use crate::listing::Pattern;
use crate::open_file::{OpenFile, Step};
use crate::split::{FileReader, FileSplit};
use crate::tracker::{self, Tracker};

/// How long an unended last line waits in a file that appeared whole, and in one seen to grow.
const SETTLE: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(60 * 60)];

/// A source that reads each file in a directory once, and then whatever is appended to it.
///
/// `path` is a directory, or a glob pattern such as `logs/*/access.log{,.[0-9]}`. Files are read oldest
/// first and then by name, and `.gz` files are decompressed. Names that start with `.` or `_` or
/// end in `.tmp` or `._COPYING_` are ignored. A file is known by its identity, not its name: it is
/// followed through a rename, read again from its start if truncated, and a copy of it is new.
#[must_use]
pub struct Files<T> {
    pattern: Pattern,
    format: Parser<T>,
    skip_existing: bool,
    settle: [Duration; 2],
    tracker: Tracker,
    is_new: bool,
    current: Option<OpenFile>,
    context: Option<SourceContext>,
}

impl<T> Files<T> {
    /// The files at `path`, in `format`. A directory that is missing or unreadable fails the start.
    pub fn new(path: impl Into<PathBuf>, format: Format<T>) -> Self {
        let (pattern, tracker) = (Pattern::new(path.into()), Tracker::default());
        Self {
            pattern,
            format: format.into(),
            skip_existing: false,
            settle: SETTLE,
            tracker,
            is_new: true,
            current: None,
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
        Self { settle: [unchanged; 2], ..self }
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
        FileReader::new(self.pattern.clone(), self.format.clone())
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        (self.is_new, self.current) = (saved.is_none(), None);
        self.tracker = Tracker::new(saved.map_or(Ok(Vec::new()), Changes::decode)?, self.settle);
        // After a rollback, a backlog that is not yet known must not look like none to a watermark.
        Ok(self.context.iter().try_for_each(|context| self.tracker.scan(&self.pattern, context))?)
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.format.check()?;
        self.tracker.scan(&self.pattern, &context)?;
        if self.skip_existing && self.is_new {
            let mut skipped = 0;
            while let Some((id, tracked)) = self.tracker.next_changed() {
                if let Some(mut file) =
                    OpenFile::open(&self.pattern, id, tracked, self.format.framing(), &context)?
                {
                    file.skip_all(tracked)?;
                    skipped += 1;
                }
            }
            let message =
                format!("skipped the {skipped} files that were in {} at the start", self.pattern);
            context.notify(microbeat_dstream::NoticeKind::InputSkipped, message);
        }
        self.context = Some(context);
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, FileSplit>) -> Result<Supply, BoxError> {
        let Some(context) = &self.context else { return Ok(Supply::Open) };
        let (is_thorough, mut has_looked) = (demand.is_thorough() || context.is_draining(), false);
        loop {
            if let Some(file) = &mut self.current {
                let tracked = self.tracker.touch(file.id);
                let is_final = context.is_draining() || file.has_settled(tracked, self.settle)?;
                match file.step(tracked, is_final, demand.max_records(), context)? {
                    Step::Split(split) => {
                        demand.offer_from(file.id.inode, None, *split);
                        return Ok(Supply::Open);
                    }
                    Step::Done => self.current = None,
                }
            } else if let Some((id, tracked)) = self.tracker.next_changed() {
                self.current =
                    OpenFile::open(&self.pattern, id, tracked, self.format.framing(), context)?;
                // It was renamed or removed since the look, so that look is no longer the last word.
                has_looked &= self.current.is_some() || !is_thorough;
            } else if !std::mem::replace(&mut has_looked, true) {
                self.tracker.look(&self.pattern, is_thorough, context)?;
            } else {
                demand.poll_within(tracker::POLL);
                return Ok(if context.is_draining() { Supply::Ended } else { Supply::Open });
            }
        }
    }

    fn split_read(&mut self, split: FileSplit) {
        if let Some((id, rewrites)) = split.spoiled() {
            self.tracker.distrust(id, rewrites);
        }
    }

    fn seal(&mut self) -> Backlog {
        self.tracker.backlog(&self.pattern, self.current.is_some())
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        Ok(self.tracker.save(changes)?)
    }
}
