//! The model in Prometheus's text format.

use super::model::{Model, Stage};
use super::verdict::Status;
use crate::Role;

struct Page(String);

impl Page {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP microbeat_{name} {help}\n# TYPE microbeat_{name} {kind}\n");
        self.0.extend(
            samples
                .into_iter()
                .map(|(labels, value)| format!("microbeat_{name}{labels} {value}\n")),
        );
    }

    fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.family(name, help, value.map(|value| (String::new(), value)));
    }
}

/// The id tells apart stages of one name.
fn labels(label: &str, name: &str, id: usize) -> String {
    format!(
        "{{{label}=\"{}\",id=\"{id}\"}}",
        name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
    )
}

pub(super) fn render(model: &Model, status: Status) -> String {
    let (mut page, last) =
        (Page(String::new()), model.recent.iter().rfind(|batch| batch.is_complete));
    let flag = |is: bool| f64::from(u8::from(is));
    for (name, help, value) in [
        (
            "falling_behind",
            "Whether the job is falling behind.",
            Some(flag(status == Status::FallingBehind)),
        ),
        ("failed", "Whether the job has failed.", Some(flag(status == Status::Failed))),
        ("batch_interval_seconds", "The batch interval.", Some(model.interval_ms / 1e3)),
        ("batches_total", "Batches that were committed.", Some(model.batches as f64)),
        ("gaps_total", "Times that missed ticks were jumped.", Some(model.gaps as f64)),
        (
            "scheduling_delay_seconds_total",
            "Time that batches waited after their ticks.",
            Some(model.totals[0].as_secs_f64()),
        ),
        (
            "processing_seconds_total",
            "Time from the start of batches to their commit.",
            Some(model.totals[1].as_secs_f64()),
        ),
        (
            "last_batch_delay_seconds",
            "Time from the last batch's tick to its commit.",
            last.map(|batch| (batch.scheduling_ms + batch.processing_ms) / 1e3),
        ),
        (
            "last_batch_timestamp_seconds",
            "The time of the last batch.",
            last.map(|batch| batch.time_ms as f64 / 1e3),
        ),
        (
            "last_checkpoint_timestamp_seconds",
            "The time of the last batch in the checkpoint.",
            model.last_checkpoint_ms.map(|ms| ms as f64 / 1e3),
        ),
    ] {
        page.single(name, help, value);
    }
    let mut of_stages = |role: Option<Role>,
                         name: &str,
                         help,
                         value: &dyn Fn(&Stage) -> Option<f64>| {
        let (label, _) = name.split_once('_').unwrap_or_default();
        let stages = model.stages.iter().filter(|stage| role.is_none_or(|role| role == stage.role));
        page.family(
            name,
            help,
            stages.filter_map(|stage| Some((labels(label, &stage.name, stage.id), value(stage)?))),
        );
    };
    let (source, output) = (Some(Role::Source), Some(Role::Output));
    of_stages(source, "source_records_total", "Records that a source gave.", &|stage| {
        Some(stage.total.records_out as f64)
    });
    of_stages(
        source,
        "source_lag",
        "Input left waiting by the last batch, in the source's own unit.",
        &|stage| Some(stage.lag as f64),
    );
    of_stages(
        source,
        "source_throttled",
        "Whether the budget or a rate limit held a source back.",
        &|stage| Some(flag(stage.throttled)),
    );
    of_stages(None, "stage_records_in_total", "Records that came into a stage.", &|stage| {
        Some(stage.total.records_in as f64)
    });
    of_stages(None, "stage_records_out_total", "Records that left a stage.", &|stage| {
        Some(stage.total.records_out as f64)
    });
    of_stages(None, "stage_bad_records_total", "Bad records that a stage met.", &|stage| {
        Some(stage.total.bad as f64)
    });
    of_stages(None, "stage_late_records_total", "Records that were late for a stage.", &|stage| {
        Some(stage.total.late as f64)
    });
    of_stages(None, "stage_busy_seconds_total", "Time spent in a stage.", &|stage| {
        Some(stage.total.busy_ms / 1e3)
    });
    of_stages(None, "stage_state_entries", "Keys or records that a stage holds.", &|stage| {
        Some(stage.state_size as f64)
    });
    of_stages(None, "stage_watermark_timestamp_seconds", "A stage's watermark.", &|stage| {
        Some(stage.watermark_ms? as f64 / 1e3)
    });
    of_stages(output, "output_failures_total", "Attempts of an output that failed.", &|stage| {
        Some(stage.failures as f64)
    });
    let processes = model.processes.iter().enumerate();
    page.family(
        "process_records_total",
        "Records that a process read.",
        processes.map(|(id, process)| {
            (labels("address", &process.address, id), process.total_records as f64)
        }),
    );
    page.0
}
