use std::fmt;

use serde::{Deserialize, Serialize};

/// Input that could not become a record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadRecord {
    /// The source or operator that refused it.
    pub operator: String,
    /// Where it was, such as a file and a line.
    pub position: String,
    /// What is wrong with it.
    pub cause: String,
    /// Its bytes; only the first of them if it was refused for its length. From an operator, a
    /// record that is neither text nor bytes is given as `Debug` writes it.
    pub raw: Vec<u8>,
    /// Whether it is bad only in that it came too late for its event time. It then has no bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.without_content(), self.cause)
    }
}

/// What a bad record does to a job, unless [`bad_records`](crate::DStream::bad_records) takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnBadRecord {
    /// The job stops with an error. Input that can be read again fails its batch uncommitted;
    /// other input, such as a socket's, is output first.
    #[default]
    Stop,
    /// It is counted, logged at a bounded rate, and left out.
    Skip,
}

impl BadRecord {
    /// Where it was met, without its bytes or its cause, which may quote them.
    pub fn without_content(&self) -> String {
        let what = if self.is_late { "a late record from" } else { "a bad record at" };
        format!("{} met {what} {}", self.operator, self.position)
    }

    /// What a program can do to go on past it.
    pub(crate) fn advice(&self) -> &'static str {
        if self.is_late {
            "To go on past late records, send the `.late()` of that operator's results to an output, \
             or call `.drop_late()` on them"
        } else {
            "To go on past bad records, call `.on_bad_record(OnBadRecord::Skip)` on that stream, \
             or send its `.bad_records()` to an output"
        }
    }
}
