//! The model in Prometheus's text format.

use microbeat_dstream::Role;

use super::model::{Model, Stage};
use super::verdict::Status;

pub(super) fn render(model: &Model, status: Status) -> String {
    let mut page = Page::default();
    write_job(&mut page, model, status);
    write_sources(&mut page, model);
    write_stages(&mut page, model);
    write_outputs(&mut page, model);
    write_processes(&mut page, model);
    page.text
}

fn write_job(page: &mut Page, model: &Model, status: Status) {
    page.gauge("falling_behind", "Whether the job is falling behind.")
        .value(f64::from(status == Status::FallingBehind));
    page.gauge("failed", "Whether the job has failed.").value(f64::from(status == Status::Failed));
    page.gauge("batch_interval_seconds", "The batch interval.").value(seconds(model.interval_ms));
    page.counter("batches_total", "Batches that were committed.").value(model.batches as f64);
    page.counter("gaps_total", "Times that missed ticks were jumped.").value(model.gaps as f64);
    page.counter("scheduling_delay_seconds_total", "Time that batches waited after their ticks.")
        .value(model.total_scheduling_delay.as_secs_f64());
    page.counter("processing_seconds_total", "Time from the start of batches to their commit.")
        .value(model.total_processing_time.as_secs_f64());

    let last_batch = model.completed_batches().next();
    page.gauge("last_batch_delay_seconds", "Time from the last batch's tick to its commit.")
        .value(last_batch.map(|batch| seconds(batch.total_delay_ms())));
    page.gauge("last_batch_timestamp_seconds", "The time of the last batch.")
        .value(last_batch.map(|batch| seconds(batch.time_ms as f64)));
    page.gauge(
        "last_checkpoint_timestamp_seconds",
        "The time of the last batch in the checkpoint.",
    )
    .value(model.last_checkpoint_ms.map(|ms| seconds(ms as f64)));
}

fn write_sources(page: &mut Page, model: &Model) {
    let sources = StageGroup::with_role(model, Role::Source, "source");
    page.counter("source_records_total", "Records that a source gave.")
        .per_stage(&sources, |source| source.total.records_out as f64);
    page.gauge("source_lag", "Input left waiting by the last batch, in the source's own unit.")
        .per_stage(&sources, |source| source.lag as f64);
    page.gauge("source_throttled", "Whether the budget or a rate limit held a source back.")
        .per_stage(&sources, |source| f64::from(source.throttled));
}

fn write_stages(page: &mut Page, model: &Model) {
    let stages = StageGroup { label: "stage", stages: model.stages.iter().collect() };
    page.counter("stage_records_in_total", "Records that came into a stage.")
        .per_stage(&stages, |stage| stage.total.records_in as f64);
    page.counter("stage_records_out_total", "Records that left a stage.")
        .per_stage(&stages, |stage| stage.total.records_out as f64);
    page.counter("stage_bad_records_total", "Bad records that a stage met.")
        .per_stage(&stages, |stage| stage.total.bad as f64);
    page.counter("stage_late_records_total", "Records that were late for a stage.")
        .per_stage(&stages, |stage| stage.total.late as f64);
    page.counter("stage_busy_seconds_total", "Time spent in a stage.")
        .per_stage(&stages, |stage| seconds(stage.total.busy_ms));
    page.gauge("stage_state_entries", "Keys or records that a stage holds.")
        .per_stage(&stages, |stage| stage.state_size as f64);
    page.gauge("stage_watermark_timestamp_seconds", "A stage's watermark.")
        .per_stage(&stages, |stage| stage.watermark_ms.map(|ms| seconds(ms as f64)));
}

fn write_outputs(page: &mut Page, model: &Model) {
    let outputs = StageGroup::with_role(model, Role::Output, "output");
    page.counter("output_failures_total", "Attempts of an output that failed.")
        .per_stage(&outputs, |output| output.failures as f64);
}

fn write_processes(page: &mut Page, model: &Model) {
    let mut records = page.counter("process_records_total", "Records that a process read.");
    for (id, process) in model.processes.iter().enumerate() {
        records.sample(&labels("address", &process.address, id), process.total_records as f64);
    }
}

/// Stages that are reported together, with their names under one label.
struct StageGroup<'a> {
    label: &'static str,
    stages: Vec<&'a Stage>,
}

impl<'a> StageGroup<'a> {
    fn with_role(model: &'a Model, role: Role, label: &'static str) -> Self {
        Self { label, stages: model.stages.iter().filter(|stage| stage.role == role).collect() }
    }
}

#[derive(Default)]
struct Page {
    text: String,
}

impl Page {
    fn counter(&mut self, name: &'static str, help: &str) -> Metric<'_> {
        self.metric(name, "counter", help)
    }

    fn gauge(&mut self, name: &'static str, help: &str) -> Metric<'_> {
        self.metric(name, "gauge", help)
    }

    fn metric(&mut self, name: &'static str, kind: &str, help: &str) -> Metric<'_> {
        self.text += &format!("# HELP microbeat_{name} {help}\n");
        self.text += &format!("# TYPE microbeat_{name} {kind}\n");
        Metric { page: self, name }
    }
}

/// A metric whose header is written, and whose samples follow. A value of `None` has no sample.
struct Metric<'a> {
    page: &'a mut Page,
    name: &'static str,
}

impl Metric<'_> {
    fn value(mut self, value: impl Into<Option<f64>>) {
        self.sample("", value);
    }

    fn per_stage<V: Into<Option<f64>>>(mut self, group: &StageGroup, value: impl Fn(&Stage) -> V) {
        for stage in &group.stages {
            self.sample(&labels(group.label, &stage.name, stage.id), value(stage));
        }
    }

    fn sample(&mut self, labels: &str, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            self.page.text += &format!("microbeat_{}{labels} {value}\n", self.name);
        }
    }
}

/// The id tells apart stages that have the same name.
fn labels(label: &str, name: &str, id: usize) -> String {
    let escaped = name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!(r#"{{{label}="{escaped}",id="{id}"}}"#)
}

fn seconds(ms: f64) -> f64 {
    ms / 1e3
}
