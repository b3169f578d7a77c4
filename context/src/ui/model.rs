//! What the dashboard knows of a job, from its events alone. It is also the form of `/data.json`.

use std::collections::VecDeque;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use microbeat_dstream::{Role, StageInfo, StageReport};
use microbeat_scheduler::{BatchInfo, Event, OutputInfo, StreamingListener};
use serde::Serialize;

use crate::conf::StreamingConf;

const RECENT_BATCHES: usize = 20;
const RECENT_NOTICES: usize = 10;
const TIMELINE_POINTS: usize = 300;
/// Shorter batches share a point of the timeline.
const POINT_MS: f64 = 1000.0;

pub(super) fn millis(duration: Duration) -> f64 {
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
    /// The newest batch is last, as in `notices` and `timeline`.
    pub(super) recent: VecDeque<RecentBatch>,
    pub(super) notices: VecDeque<String>,
    pub(super) timeline: VecDeque<Point>,
    #[serde(skip)]
    pub(super) total_scheduling_delay: Duration,
    #[serde(skip)]
    pub(super) total_processing_time: Duration,
    #[serde(skip)]
    pub(super) current_batch: Option<CurrentBatch>,
    /// How the job ended, once it has. An error is its message.
    #[serde(skip)]
    pub(super) outcome: Option<Result<(), String>>,
}

/// A batch that has started and is not complete.
#[derive(Clone, Copy)]
pub(super) struct CurrentBatch {
    pub(super) started: Instant,
    /// The stage of the output that the batch has reached, if any.
    pub(super) output: Option<usize>,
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
    /// The sources that still had input when the batch closed.
    #[serde(skip)]
    pub(super) lagging_sources: Vec<usize>,
}

#[derive(Clone, Serialize)]
pub(super) struct RecentOutput {
    pub(super) stage: usize,
    pub(super) name: String,
    pub(super) duration_ms: f64,
    pub(super) error: Option<String>,
}

/// A point of the timeline. Each delay is the longest among the batches that share the point.
#[derive(Clone, Default, Serialize)]
pub(super) struct Point {
    time_ms: i64,
    span_ms: f64,
    records: u64,
    scheduling_ms: f64,
    processing_ms: f64,
    total_ms: f64,
}

impl Model {
    pub(super) fn new(conf: &StreamingConf) -> Self {
        Self {
            app_name: conf.app_name.clone(),
            #[cfg(feature = "cluster")]
            processes: conf.cluster.peers.iter().map(|address| Process::at(address)).collect(),
            process: conf.process_index(),
            ..Self::default()
        }
    }

    pub(super) fn stage(&self, id: usize) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.id == id)
    }

    /// The stage that took the most time in the last batch.
    pub(super) fn busiest_stage(&self) -> Option<&Stage> {
        self.stages.iter().max_by(|a, b| a.last.busy_ms.total_cmp(&b.last.busy_ms))
    }

    /// The recent batches that are complete, newest first.
    pub(super) fn completed_batches(&self) -> impl Iterator<Item = &RecentBatch> {
        self.recent.iter().rev().filter(|batch| batch.is_complete)
    }

    fn start_batch(&mut self, batch: &BatchInfo) {
        self.current_batch = Some(CurrentBatch { started: Instant::now(), output: None });
        push_bounded(&mut self.recent, RECENT_BATCHES, RecentBatch::started(batch));
    }

    fn finish_output(&mut self, output: &OutputInfo) {
        if output.error.is_some()
            && let Some(stage) = self.stages.iter_mut().find(|stage| stage.id == output.stage)
        {
            stage.failures += 1;
        }
        if let Some(batch) = self.recent.back_mut() {
            // A retry replaces the earlier attempt.
            batch.outputs.retain(|attempt| attempt.stage != output.stage);
            batch.outputs.push(RecentOutput {
                stage: output.stage,
                name: output.name.clone(),
                duration_ms: millis(output.duration),
                error: output.error.clone(),
            });
        }
    }

    fn finish_batch(&mut self, batch: &BatchInfo) {
        self.current_batch = None;
        self.batches += 1;
        self.records += batch.records;
        self.total_scheduling_delay += batch.scheduling_delay;
        self.total_processing_time += batch.processing_time;
        for (stage, report) in self.stages.iter_mut().zip(&batch.stages) {
            stage.update(report, &batch.outputs);
        }
        for (process, &(records, busy)) in self.processes.iter_mut().zip(&batch.processes) {
            process.records = records;
            process.total_records += records;
            process.busy_ms = millis(busy);
        }
        if let Some(recent) = self.recent.back_mut() {
            recent.complete(batch);
        }
        self.add_to_timeline(batch);
    }

    fn add_to_timeline(&mut self, batch: &BatchInfo) {
        let unfilled = self.timeline.pop_back_if(|point| point.span_ms < POINT_MS);
        let mut point = unfilled.unwrap_or_default();
        point.time_ms = batch.time.as_millis();
        point.span_ms += self.interval_ms;
        point.records += batch.records;
        point.scheduling_ms = point.scheduling_ms.max(millis(batch.scheduling_delay));
        point.processing_ms = point.processing_ms.max(millis(batch.processing_time));
        point.total_ms = point.total_ms.max(millis(batch.total_delay()));
        push_bounded(&mut self.timeline, TIMELINE_POINTS, point);
    }

    fn add_notice(&mut self, notice: String) {
        push_bounded(&mut self.notices, RECENT_NOTICES, notice);
    }
}

impl StreamingListener for Model {
    fn on_event(&mut self, event: &Event) {
        match event {
            // A cluster starts again after each loss, and its totals carry on.
            Event::StreamingStarted { interval, stages } if self.stages.is_empty() => {
                self.interval_ms = millis(*interval);
                self.stages = stages.iter().map(Stage::new).collect();
            }
            Event::BatchStarted(batch) => self.start_batch(batch),
            Event::OutputOperationStarted(output) => {
                if let Some(batch) = &mut self.current_batch {
                    batch.output = Some(output.stage);
                }
            }
            Event::OutputOperationCompleted(output) => self.finish_output(output),
            Event::BatchCompleted(batch) => self.finish_batch(batch),
            Event::Checkpointed(time) => self.last_checkpoint_ms = Some(time.as_millis()),
            Event::Gap { first, last } => {
                self.gaps += 1;
                self.add_notice(format!("jumped the batch times from {first} to {last}"));
            }
            Event::Notice(notice) | Event::ReceiverError(notice) => {
                self.add_notice(notice.to_string());
            }
            Event::StreamingStopped { error: None } => self.outcome = Some(Ok(())),
            Event::StreamingStopped { error: Some(error) } => {
                self.outcome = Some(Err(error.clone()));
            }
            _ => {}
        }
    }
}

impl Stage {
    fn new(info: &StageInfo) -> Self {
        Self {
            id: info.id,
            name: info.name.clone(),
            label: info.label.clone(),
            role: info.role,
            parents: info.parents.clone(),
            last: Counts::default(),
            total: Counts::default(),
            state_size: 0,
            watermark_ms: None,
            lag: 0,
            throttled: false,
            failures: 0,
        }
    }

    fn update(&mut self, report: &StageReport, outputs: &[OutputInfo]) {
        // An output does its work after the reports are made, so its time is not in its report.
        let busy = match outputs.iter().find(|output| output.stage == self.id) {
            Some(output) => output.duration,
            None => report.busy,
        };
        self.last = Counts {
            records_in: report.records_in,
            records_out: report.records_out,
            bad: report.bad_records,
            late: report.late_records,
            busy_ms: millis(busy),
        };
        self.total += self.last;
        self.state_size = report.state_size;
        self.lag = report.backlog.amount;
        self.throttled = report.throttled;
        if let Some(watermark) = report.watermark {
            self.watermark_ms = Some(watermark.as_millis());
        }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.records_in += other.records_in;
        self.records_out += other.records_out;
        self.bad += other.bad;
        self.late += other.late;
        self.busy_ms += other.busy_ms;
    }
}

impl Process {
    #[cfg(feature = "cluster")]
    fn at(address: &str) -> Self {
        Self { address: address.to_owned(), ..Self::default() }
    }
}

impl RecentBatch {
    fn started(batch: &BatchInfo) -> Self {
        Self {
            time_ms: batch.time.as_millis(),
            records: 0,
            scheduling_ms: millis(batch.scheduling_delay),
            processing_ms: 0.0,
            is_complete: false,
            outputs: Vec::new(),
            lagging_sources: Vec::new(),
        }
    }

    fn complete(&mut self, batch: &BatchInfo) {
        self.is_complete = true;
        self.records = batch.records;
        self.processing_ms = millis(batch.processing_time);
        self.lagging_sources = batch
            .stages
            .iter()
            .filter(|report| report.throttled || !report.backlog.partitions.is_empty())
            .map(|report| report.id)
            .collect();
    }

    /// The time from the batch's tick to its commit.
    pub(super) fn total_delay_ms(&self) -> f64 {
        self.scheduling_ms + self.processing_ms
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, limit: usize, item: T) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(item);
}
