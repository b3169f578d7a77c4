//! Whether a job keeps up, and if not, where it is held up.

use serde::Serialize;

use super::model::{Model, RecentBatch, Stage};
use crate::lifecycle::{Activity, Lifecycle};
use crate::{ContextState, Role};

/// So many batches in a row make a trend.
const TREND: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Starting,
    KeepingUp,
    FallingBehind,
    Waiting,
    Following,
    Stopped,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Verdict {
    pub(super) status: Status,
    headline: String,
    detail: String,
    /// The stage that is to blame.
    stage: Option<usize>,
}

fn span(ms: f64) -> String {
    if ms < 1000.0 {
        format!("{ms:.*} ms", usize::from(ms < 10.0))
    } else {
        format!("{:.1} s", ms / 1000.0)
    }
}

impl Verdict {
    fn plain(status: Status, headline: &str, detail: impl Into<String>) -> Self {
        Self { status, headline: headline.into(), detail: detail.into(), stage: None }
    }

    fn behind(culprit: Option<&Stage>, detail: String) -> Self {
        let place = culprit.map(|stage| {
            let role = match stage.role {
                Role::Source => "source",
                Role::Operator => "stage",
                Role::Output => "output",
            };
            format!(" at the {role} “{}”", stage.name)
        });
        Self {
            status: Status::FallingBehind,
            headline: format!("Falling behind{}", place.unwrap_or_default()),
            detail,
            stage: culprit.map(|stage| stage.id),
        }
    }

    pub(super) fn of(model: &Model, lifecycle: &Lifecycle) -> Self {
        let stopped = (lifecycle.state() == ContextState::Stopped)
            .then(|| lifecycle.outcome().err().map(|error| error.to_string()));
        match (model.ended.clone().or(stopped), lifecycle.activity()) {
            (Some(Some(error)), _) => {
                let stage = model
                    .stages
                    .iter()
                    .find(|stage| error.contains(&stage.label))
                    .map(|stage| stage.id);
                Self { stage, ..Self::plain(Status::Failed, "Failed", error) }
            }
            (Some(None), _) => {
                Self::plain(Status::Stopped, "Stopped", "The job has ended without an error.")
            }
            (None, Activity::WaitingForPeer { reason }) => {
                Self::plain(Status::Waiting, "Waiting for a process to return", reason)
            }
            (None, Activity::Starting) => {
                Self::plain(Status::Starting, "Starting", "Loading state and connecting.")
            }
            (None, _) if model.process > 0 => Self::plain(
                Status::Following,
                "Working for process 0",
                "Process 0 keeps the clock, and its dashboard has the figures.",
            ),
            (None, _) => Self::of_running(model),
        }
    }

    fn of_running(model: &Model) -> Self {
        let (interval, busiest) = (
            span(model.interval_ms),
            model.stages.iter().max_by(|a, b| a.last.busy_ms.total_cmp(&b.last.busy_ms)),
        );
        if let Some((since, output)) = model.running
            && let spent = since.elapsed().as_secs_f64() * 1e3
            && spent > (2.0 * model.interval_ms).max(1000.0)
        {
            let detail = format!(
                "The current batch has run for {}, and one is due every {interval}.",
                span(spent)
            );
            return Self::behind(output.map_or(busiest, |output| model.stage(output)), detail);
        }
        let latest: Vec<&RecentBatch> =
            model.recent.iter().rev().filter(|batch| batch.is_complete).take(TREND).collect();
        let Some(last) = latest.first() else {
            return Self::plain(Status::KeepingUp, "Keeping up", "The first batch is open.");
        };
        let total = |batch: &RecentBatch| batch.scheduling_ms + batch.processing_ms;
        let always = |holds: &dyn Fn(&RecentBatch) -> bool| {
            latest.len() == TREND && latest.iter().all(|batch| holds(batch))
        };
        if always(&|batch| total(batch) > model.interval_ms) {
            let slowest =
                last.outputs.iter().max_by(|a, b| a.duration_ms.total_cmp(&b.duration_ms));
            let culprit = slowest
                .filter(|output| output.duration_ms > last.processing_ms / 2.0)
                .map_or(busiest, |output| model.stage(output.stage));
            return Self::behind(
                culprit,
                format!(
                    "Batches take {} and are due every {interval}. The last ended {} after its tick.",
                    span(last.processing_ms),
                    span(total(last))
                ),
            );
        }
        match model.stages.iter().find(|source| always(&|batch| batch.behind.contains(&source.id)))
        {
            Some(source) if source.throttled => Self::behind(
                Some(source),
                "Its rate limit or the memory budget holds it back.".into(),
            ),
            Some(source) => {
                let busiest = busiest.map_or("", |stage| &stage.name);
                Self::behind(
                    Some(source),
                    format!(
                        "Input is left waiting after every batch. The workers spend most of their time in “{busiest}”."
                    ),
                )
            }
            None => Self::plain(
                Status::KeepingUp,
                "Keeping up",
                format!(
                    "The last batch ended {} after its tick, and one is due every {interval}.",
                    span(total(last))
                ),
            ),
        }
    }
}
