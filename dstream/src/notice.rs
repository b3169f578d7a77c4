use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// Something that a job rode out, but that the people who run it should know. Each is also logged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// The source, operator or output that it is about.
    pub operator: String,
    /// What happened.
    pub kind: NoticeKind,
    /// The details.
    pub message: String,
}

/// The kinds of [`Notice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NoticeKind {
    /// A source has connected.
    Connected,
    /// A source has lost its peer or cannot reach it, and will try again.
    Disconnected,
    /// A file was truncated or rewritten, and is read from its start again.
    FileTruncated,
    /// A file is gone.
    FileVanished,
    /// Input was passed over, because an option asked for that or it was never completed.
    InputSkipped,
    /// Bad records are being skipped. This comes at most every ten seconds from each worker.
    BadRecordsSkipped,
    /// A lookup table could not be reloaded, and the last good one stays.
    ReloadFailed,
    /// A partition or an input has been silent for long enough that watermarks go on without it.
    WentIdle,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.operator, self.message)
    }
}

impl Notice {
    pub(crate) fn logged(operator: &str, kind: NoticeKind, message: impl fmt::Display) -> Self {
        let level = if kind == NoticeKind::Connected { log::Level::Info } else { log::Level::Warn };
        Self::logged_at(level, operator, kind, message)
    }

    pub(crate) fn logged_at(
        level: log::Level,
        operator: &str,
        kind: NoticeKind,
        message: impl fmt::Display,
    ) -> Self {
        log::log!(level, "{operator}: {message}");
        Self { operator: operator.to_owned(), kind, message: message.to_string() }
    }
}

/// Lets a warning that recurs through once in ten seconds.
#[derive(Default)]
pub(crate) struct Throttle(Option<Instant>);

impl Throttle {
    pub(crate) fn allows(&mut self) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= Duration::from_secs(10));
        if is_due {
            self.0 = Some(Instant::now());
        }
        is_due
    }
}
