//! What the dashboard knows of a job, from its events alone. It is also the form of `/data.json`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::{BatchInfo, Event, OutputInfo, Role, StageInfo, StreamingListener};

const RECENT_BATCHES: usize = 20;
const RECENT_NOTICES: usize = 10;
const TIMELINE_POINTS: usize = 300;
/// Shorter batches share a point of the timeline.
const POINT_MS: f64 = 1000.0;

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Model {
    pub(super) app_name: String,
    pub(super) interval_ms: f64,
    pub(super) batches: u64,
    pub(super) records: u64,
    pub(super) gaps: u64,
    pub(super) last_checkpoint_ms: Option<i64>,
    pub(super) stages: Vec<Stage>,
    pub(super) processes: Vec<Process>,
    /// The index of the process that this is.
    pub(super) process: usize,
    /// Newest last, like the notices and the timeline.
    pub(super) recent: VecDeque<RecentBatch>,
    pub(super) notices: VecDeque<String>,
    pub(super) timeline: VecDeque<Point>,
    #[serde(skip)]
    pub(super) totals: [Duration; 2],
    /// Since when a batch is being closed, and the output that it is at.
    #[serde(skip)]
    pub(super) running: Option<(Instant, Option<usize>)>,
    #[serde(skip)]
    pub(super) ended: Option<Option<String>>,
}

#[derive(Clone, Serialize)]
pub(super) struct Stage {
    pub(super) id: usize,
    pub(super) name: String,
    pub(super) label: String,
    pub(super) role: Role,
    pub(super) parents: Vec<usize>,
    pub(super) last: Counts,
    pub(super) total: Counts,
    pub(super) state_size: u64,
    pub(super) watermark_ms: Option<i64>,
    pub(super) lag: u64,
    pub(super) throttled: bool,
    pub(super) failures: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Counts {
    pub(super) records_in: u64,
    pub(super) records_out: u64,
    pub(super) bad: u64,
    pub(super) late: u64,
    pub(super) busy_ms: f64,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Process {
    pub(super) address: String,
    pub(super) records: u64,
    pub(super) total_records: u64,
    pub(super) busy_ms: f64,
}

#[derive(Clone, Serialize)]
pub(super) struct RecentBatch {
    pub(super) time_ms: i64,
    pub(super) records: u64,
    pub(super) scheduling_ms: f64,
    pub(super) processing_ms: f64,
    pub(super) is_complete: bool,
    pub(super) outputs: Vec<RecentOutput>,
    /// The sources that still had input at the seal.
    #[serde(skip)]
    pub(super) behind: Vec<usize>,
}

#[derive(Clone, Serialize)]
pub(super) struct RecentOutput {
    pub(super) stage: usize,
    pub(super) name: String,
    pub(super) duration_ms: f64,
    pub(super) error: Option<String>,
}

/// The delays are the longest of its batches.
#[derive(Clone, Default, Serialize)]
pub(super) struct Point {
    time_ms: i64,
    span_ms: f64,
    records: u64,
    scheduling_ms: f64,
    processing_ms: f64,
    total_ms: f64,
}

fn push_bounded<T>(queue: &mut VecDeque<T>, limit: usize, item: T) {
    queue.drain(..(queue.len() + 1).saturating_sub(limit));
    queue.push_back(item);
}

impl Stage {
    fn new(info: &StageInfo) -> Self {
        let StageInfo { id, name, label, role, parents, .. } = info.clone();
        let (last, total) = Default::default();
        Self {
            id,
            name,
            label,
            role,
            parents,
            last,
            total,
            state_size: 0,
            watermark_ms: None,
            lag: 0,
            throttled: false,
            failures: 0,
        }
    }
}

impl Model {
    pub(super) fn stage(&self, id: usize) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.id == id)
    }

    fn finish_output(&mut self, output: &OutputInfo) {
        let OutputInfo { stage, name, duration, error, .. } = output.clone();
        self.stages
            .iter_mut()
            .filter(|other| other.id == stage)
            .for_each(|stage| stage.failures += u64::from(error.is_some()));
        if let Some(batch) = self.recent.back_mut() {
            batch.outputs.retain(|earlier_attempt| earlier_attempt.stage != stage);
            batch.outputs.push(RecentOutput { stage, name, duration_ms: millis(duration), error });
        }
    }

    fn finish_batch(&mut self, batch: &BatchInfo) {
        (self.batches, self.records, self.running) =
            (self.batches + 1, self.records + batch.records, None);
        self.totals =
            [self.totals[0] + batch.scheduling_delay, self.totals[1] + batch.processing_time];
        for (stage, report) in self.stages.iter_mut().zip(&batch.stages) {
            // An output does its work after the reports were made.
            let output = batch.outputs.iter().find(|output| output.stage == stage.id);
            let busy_ms = millis(output.map_or(report.busy, |output| output.duration));
            let (last, total) = (&mut stage.last, &mut stage.total);
            *last = Counts {
                records_in: report.records_in,
                records_out: report.records_out,
                bad: report.bad_records,
                late: report.late_records,
                busy_ms,
            };
            (total.records_in, total.records_out) =
                (total.records_in + last.records_in, total.records_out + last.records_out);
            (total.bad, total.late, total.busy_ms) =
                (total.bad + last.bad, total.late + last.late, total.busy_ms + busy_ms);
            (stage.state_size, stage.lag, stage.throttled) =
                (report.state_size, report.backlog.amount, report.throttled);
            stage.watermark_ms =
                report.watermark.map(|time| time.as_millis()).or(stage.watermark_ms);
        }
        for (process, &(records, busy)) in self.processes.iter_mut().zip(&batch.processes) {
            (process.records, process.total_records, process.busy_ms) =
                (records, process.total_records + records, millis(busy));
        }
        if let Some(recent) = self.recent.back_mut() {
            (recent.records, recent.processing_ms, recent.is_complete) =
                (batch.records, millis(batch.processing_time), true);
            let behind = batch
                .stages
                .iter()
                .filter(|report| !report.backlog.partitions.is_empty() || report.throttled);
            recent.behind = behind.map(|report| report.id).collect();
        }
        let mut point =
            self.timeline.pop_back_if(|point| point.span_ms < POINT_MS).unwrap_or_default();
        (point.time_ms, point.span_ms, point.records) = (
            batch.time.as_millis(),
            point.span_ms + self.interval_ms,
            point.records + batch.records,
        );
        point.scheduling_ms = point.scheduling_ms.max(millis(batch.scheduling_delay));
        point.processing_ms = point.processing_ms.max(millis(batch.processing_time));
        point.total_ms = point.total_ms.max(millis(batch.total_delay()));
        push_bounded(&mut self.timeline, TIMELINE_POINTS, point);
    }
}

impl StreamingListener for Model {
    fn on_event(&mut self, event: &Event) {
        match event {
            Event::StreamingStarted { interval, stages } if self.stages.is_empty() => {
                (self.interval_ms, self.stages) =
                    (millis(*interval), stages.iter().map(Stage::new).collect());
            }
            Event::BatchStarted(batch) => {
                self.running = Some((Instant::now(), None));
                let (time_ms, scheduling_ms) =
                    (batch.time.as_millis(), millis(batch.scheduling_delay));
                let recent = RecentBatch {
                    time_ms,
                    records: 0,
                    scheduling_ms,
                    processing_ms: 0.0,
                    is_complete: false,
                    outputs: Vec::new(),
                    behind: Vec::new(),
                };
                push_bounded(&mut self.recent, RECENT_BATCHES, recent);
            }
            Event::OutputOperationStarted(output) => {
                self.running.iter_mut().for_each(|(_, at)| *at = Some(output.stage))
            }
            Event::OutputOperationCompleted(output) => self.finish_output(output),
            Event::BatchCompleted(batch) => self.finish_batch(batch),
            Event::Checkpointed(time) => self.last_checkpoint_ms = Some(time.as_millis()),
            Event::Gap { first, last } => {
                self.gaps += 1;
                push_bounded(
                    &mut self.notices,
                    RECENT_NOTICES,
                    format!("jumped the batch times from {first} to {last}"),
                );
            }
            Event::Notice(notice) | Event::ReceiverError(notice) => {
                push_bounded(&mut self.notices, RECENT_NOTICES, notice.to_string());
            }
            Event::StreamingStopped { error } => self.ended = Some(error.clone()),
            _ => {}
        }
    }
}
