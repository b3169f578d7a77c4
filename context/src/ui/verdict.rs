//! Whether a job keeps up, and if not, where it is held up.

use microbeat_dstream::Role;
use serde::Serialize;

use super::model::{Model, RecentBatch, Stage, millis};
use crate::lifecycle::{Activity, ContextState, Lifecycle};

/// This many batches in a row make a trend.
const TREND: usize = 3;
/// A batch is stalled once it has run for this many intervals, and for at least `MIN_STALL_MS`.
const STALL_INTERVALS: f64 = 2.0;
const MIN_STALL_MS: f64 = 1000.0;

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

impl Status {
    pub(super) fn has_ended(self) -> bool {
        matches!(self, Self::Stopped | Self::Failed)
    }
}

#[derive(Serialize)]
pub(super) struct Verdict {
    pub(super) status: Status,
    headline: String,
    detail: String,
    /// The stage that is to blame.
    stage: Option<usize>,
}

impl Verdict {
    pub(super) fn of(model: &Model, lifecycle: &Lifecycle) -> Self {
        if let Some(outcome) = outcome(model, lifecycle) {
            return Self::of_ended(model, outcome);
        }
        match lifecycle.activity() {
            Activity::Starting => {
                Self::new(Status::Starting, "Starting", "Loading state and connecting.")
            }
            Activity::WaitingForPeer { reason } => {
                Self::new(Status::Waiting, "Waiting for a process to return", reason)
            }
            Activity::Running if model.process > 0 => Self::new(
                Status::Following,
                "Working for process 0",
                "Process 0 keeps the clock, and its dashboard has the figures.",
            ),
            Activity::Running => Self::of_running(model),
        }
    }

    fn of_ended(model: &Model, outcome: Result<(), String>) -> Self {
        let Err(error) = outcome else {
            return Self::new(Status::Stopped, "Stopped", "The job has ended without an error.");
        };
        let culprit = model.stages.iter().find(|stage| error.contains(&stage.label));
        Self { stage: culprit.map(|stage| stage.id), ..Self::new(Status::Failed, "Failed", error) }
    }

    fn of_running(model: &Model) -> Self {
        if let Some(verdict) = Self::of_stalled_batch(model) {
            return verdict;
        }
        let latest: Vec<&RecentBatch> = model.completed_batches().take(TREND).collect();
        let Some(last) = latest.first() else {
            return Self::keeping_up("The first batch is open.");
        };
        if latest.len() == TREND {
            if latest.iter().all(|batch| batch.total_delay_ms() > model.interval_ms) {
                return Self::of_late_batches(model, last);
            }
            for source in &model.stages {
                if latest.iter().all(|batch| batch.lagging_sources.contains(&source.id)) {
                    return Self::of_lagging_source(model, source);
                }
            }
        }
        Self::keeping_up(format!(
            "The last batch ended {} after its tick, and one is due every {}.",
            format_ms(last.total_delay_ms()),
            format_ms(model.interval_ms)
        ))
    }

    /// Returns `None` unless the current batch has run for far longer than an interval.
    fn of_stalled_batch(model: &Model) -> Option<Self> {
        let batch = model.current_batch?;
        let elapsed_ms = millis(batch.started.elapsed());
        if elapsed_ms <= (STALL_INTERVALS * model.interval_ms).max(MIN_STALL_MS) {
            return None;
        }
        let culprit = match batch.output {
            Some(output) => model.stage(output),
            None => model.busiest_stage(),
        };
        let detail = format!(
            "The current batch has run for {}, and one is due every {}.",
            format_ms(elapsed_ms),
            format_ms(model.interval_ms)
        );
        Some(Self::falling_behind(culprit, detail))
    }

    fn of_late_batches(model: &Model, last: &RecentBatch) -> Self {
        let slowest = last.outputs.iter().max_by(|a, b| a.duration_ms.total_cmp(&b.duration_ms));
        let culprit = match slowest {
            Some(output) if output.duration_ms > last.processing_ms / 2.0 => {
                model.stage(output.stage)
            }
            _ => model.busiest_stage(),
        };
        let detail = format!(
            "Batches take {} and are due every {}. The last ended {} after its tick.",
            format_ms(last.processing_ms),
            format_ms(model.interval_ms),
            format_ms(last.total_delay_ms())
        );
        Self::falling_behind(culprit, detail)
    }

    fn of_lagging_source(model: &Model, source: &Stage) -> Self {
        let detail = if source.throttled {
            "Its rate limit or the memory budget holds it back.".to_owned()
        } else {
            let busiest = model.busiest_stage().unwrap_or(source);
            format!(
                "Input is left waiting after every batch. The workers spend most of their time in \
                 “{}”.",
                busiest.name
            )
        };
        Self::falling_behind(Some(source), detail)
    }

    fn new(status: Status, headline: &str, detail: impl Into<String>) -> Self {
        Self { status, headline: headline.into(), detail: detail.into(), stage: None }
    }

    fn keeping_up(detail: impl Into<String>) -> Self {
        Self::new(Status::KeepingUp, "Keeping up", detail)
    }

    fn falling_behind(culprit: Option<&Stage>, detail: String) -> Self {
        let Some(stage) = culprit else {
            return Self::new(Status::FallingBehind, "Falling behind", detail);
        };
        let role = match stage.role {
            Role::Source => "source",
            Role::Operator => "stage",
            Role::Output => "output",
        };
        let headline = format!("Falling behind at the {role} “{}”", stage.name);
        Self { status: Status::FallingBehind, headline, detail, stage: Some(stage.id) }
    }
}

/// How the job ended, if it has.
fn outcome(model: &Model, lifecycle: &Lifecycle) -> Option<Result<(), String>> {
    // The event's message is preferred, because it quotes no record.
    if model.outcome.is_some() {
        return model.outcome.clone();
    }
    // No event tells of a start that failed, and none reaches a process other than process 0.
    if lifecycle.state() == ContextState::Stopped {
        return Some(lifecycle.outcome().map_err(|error| error.to_string()));
    }
    None
}

fn format_ms(ms: f64) -> String {
    if ms < 10.0 {
        format!("{ms:.1} ms")
    } else if ms < 1000.0 {
        format!("{ms:.0} ms")
    } else {
        format!("{:.1} s", ms / 1000.0)
    }
}
