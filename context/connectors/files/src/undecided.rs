//! The strangers that wait to see what becomes of the files that they resemble.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::listing::ListedFile;
use crate::stat::age;

/// What may be a copy in the making is left alone until it has stood still for this long.
const COPY_PAUSE: Duration = Duration::from_secs(5);
/// logrotate syncs a copy before it truncates the log, so the pause grows by a second for this much.
const SLOW_SYNC_BYTES: u64 = 20 << 20;
/// No file waits if it is older than this, or for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 60);

/// The strangers that the last scan left undecided.
#[derive(Default)]
pub(crate) struct Undecided {
    by_name: HashMap<PathBuf, Wait>,
}

struct Wait {
    earlier_names: Vec<PathBuf>,
    began: Instant,
    size: u64,
    has_this_size_since: Instant,
}

impl Undecided {
    /// Whether any may turn out to be input. An empty one waits for its first bytes, however long.
    pub(crate) fn may_have_input(&self) -> bool {
        self.by_name.values().any(|wait| wait.size > 0)
    }

    /// Whether what became of the file that had `name` may not be known yet.
    pub(crate) fn may_concern(&self, name: &OsStr) -> bool {
        let is_in_the_making = |wait: &Wait| wait.size > 0 || wait.began.elapsed() < COPY_PAUSE;
        self.by_name.iter().any(|(own, wait)| {
            own == name
                || (is_in_the_making(wait) && wait.earlier_names.iter().any(|it| it == name))
        })
    }

    pub(crate) fn has(&self, name: &Path) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn has_content_at(&self, name: &Path) -> bool {
        self.by_name.get(name).is_some_and(|wait| wait.size > 0)
    }

    /// A file that was among those `before` goes on with its wait.
    pub(crate) fn add(&mut self, listed: &ListedFile, before: &Self) {
        self.by_name.insert(listed.name.clone(), before.wait_of(listed));
    }

    fn wait_of(&self, listed: &ListedFile) -> Wait {
        let now = Instant::now();
        let size = listed.stat.size;
        let earlier_names = listed.earlier_names();
        let mut wait = Wait { earlier_names, began: now, size, has_this_size_since: now };
        match self.by_name.get(&listed.name) {
            Some(before) if before.size == size => {
                wait.began = before.began;
                wait.has_this_size_since = before.has_this_size_since;
            }
            Some(before) if before.size > 0 => wait.began = before.began,
            _ => {}
        }
        wait
    }

    pub(crate) fn is_recent(&self, listed: &ListedFile) -> bool {
        let age = age(listed.stat.inode_changed);
        age.max(self.wait_of(listed).began.elapsed()) < LONGEST_WAIT
    }

    pub(crate) fn may_be_unfinished(&self, listed: &ListedFile) -> bool {
        let pause = COPY_PAUSE + Duration::from_secs(listed.stat.size / SLOW_SYNC_BYTES);
        self.is_recent(listed) && self.wait_of(listed).has_this_size_since.elapsed() < pause
    }
}
