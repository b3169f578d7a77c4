//! Keeps other jobs off a prefix. The system ends the lock with its process.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use microbeat_dstream::{Control, DirStorage};

use super::layout::Layout;
use super::removals::is_at;

const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct PrefixLock {
    file: File,
    path: PathBuf,
}

impl PrefixLock {
    /// Makes the directory if it is missing. If another job has the lock, waits for up to `wait`.
    pub(super) fn take(layout: &Layout, wait: Duration, control: &Control) -> io::Result<Self> {
        let started = Instant::now();
        loop {
            DirStorage::create_dir(&layout.dir)?;
            let path = layout.lock();
            let file = File::options().create(true).append(true).open(&path)?;
            match file.try_lock() {
                Ok(()) if is_at(&file, &path)? => return Ok(Self { file, path }),
                // The last holder removed this file as it ended, so the lock is on a new one.
                Ok(()) => {}
                Err(TryLockError::WouldBlock)
                    if started.elapsed() < wait && !control.is_aborted() =>
                {
                    control.sleep(RETRY_INTERVAL);
                }
                Err(TryLockError::WouldBlock) => {
                    let message = format!(
                        "another job, or another output of this one, is saving to {}. Stop that job, \
                         or give each output a prefix of its own",
                        layout.pattern().display()
                    );
                    return Err(io::Error::new(ErrorKind::ResourceBusy, message));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// A lock whose file was removed keeps nobody out.
    pub(super) fn is_in_place(&self) -> io::Result<bool> {
        is_at(&self.file, &self.path)
    }
}

impl Drop for PrefixLock {
    fn drop(&mut self) {
        if self.is_in_place().unwrap_or(false) {
            // A file that stays behind is only locked again.
            let _ = fs::remove_file(&self.path);
        }
    }
}
