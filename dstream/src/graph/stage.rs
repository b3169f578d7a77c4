//! One call that the user made to build the graph.

use std::panic::Location;
use std::time::Duration;

use serde::Serialize;

use crate::error::{BoxError, GraphError, RunError};

/// An index into the graph's stages. Parents come before their children.
pub(crate) type StageId = usize;

#[derive(Clone, Debug)]
pub(crate) struct Stage {
    /// The method that the user called.
    pub(crate) kind: &'static str,
    pub(crate) name: Option<String>,
    pub(crate) location: &'static Location<'static>,
    pub(crate) role: Role,
    pub(crate) retry: Option<Duration>,
}

impl Stage {
    #[track_caller]
    pub(crate) fn new(kind: &'static str, role: Role) -> Self {
        Self { kind, name: None, location: Location::caller(), role, retry: None }
    }

    /// What figures call it, and what its state is stored under.
    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.kind)
    }

    /// What errors call it.
    pub(crate) fn label(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
        format!("{}{name} at {}:{}", self.kind, self.location.file(), self.location.line())
    }

    pub(crate) fn invalid(&self, problem: impl Into<String>) -> GraphError {
        GraphError::Invalid { operator: self.label(), problem: problem.into() }
    }

    pub(crate) fn unfit_state(&self, cause: impl Into<BoxError>) -> RunError {
        RunError::State {
            name: self.name().to_owned(),
            operator: self.label(),
            cause: cause.into(),
        }
    }

    pub(crate) fn unsavable_state(&self, cause: impl Into<BoxError>) -> RunError {
        let name = self.name().to_owned();
        RunError::Unsavable { name, operator: self.label(), cause: cause.into() }
    }
}

/// What part a stage plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Role {
    /// It reads input.
    Source,
    /// It derives a stream from others.
    Operator,
    /// It writes a stream out.
    Output,
}

/// One call that the user made to build the graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StageInfo {
    /// What reports and other stages know it by.
    pub id: usize,
    /// Its name, or else the method that made it.
    pub name: String,
    /// Its method, name, file and line.
    pub label: String,
    /// What part it plays.
    pub role: Role,
    /// The stages that feed it.
    pub parents: Vec<usize>,
    /// The time between its batches.
    pub slide: Duration,
    /// For how long an output tries a failed batch again.
    pub retry: Option<Duration>,
}
