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
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} met a bad record at {}: {}", self.operator, self.position, self.cause)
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
        format!("{} met a bad record at {}", self.operator, self.position)
    }
}
