//! Saved files across restarts, with consumers and other jobs on the same prefix.

use std::fs;
use std::path::PathBuf;

use microbeat::{CheckpointError, Error};
use tempfile::TempDir;

use crate::*;
use microbeat_rig::files::append;

/// A job that copies the lines of `in` to `out/c`.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.path("in")).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn job(&self, conf: StreamingConf, checkpoint: &str, now: i64) -> (TestJob, DStream<Text>) {
        let job = resumed(conf, now, &self.path(checkpoint));
        let lines = job.text_file_stream(self.path("in"));
        lines.save_as_text_files(self.path("out/c"));
        (job, lines)
    }

    /// Adds a line to the input, and runs one batch.
    fn run(&self, checkpoint: &str, now: i64, line: &str) -> Result<(), Error> {
        append(self.path("in/log"), format!("{line}\n"));
        run_batches(&self.job(conf(2), checkpoint, now).0, 1)
    }

    /// Like `run`, but the job fails between publishing the batch and committing it.
    fn crash_after_publishing(&self, now: i64, line: &str) {
        append(self.path("in/log"), format!("{line}\n"));
        let (job, lines) = self.job(conf(2), "checkpoint", now);
        lines.foreach_batch(|_, _| Err("crash".into()));
        assert_says(run_batches(&job, 1).unwrap_err(), &["crash"]);
    }

    /// Takes the finished batches away, and returns their lines.
    fn consume(&self) -> Vec<String> {
        let mut taken = Vec::new();
        for (name, lines) in saved(&self.path("out")) {
            fs::remove_dir_all(self.path("out").join(name)).unwrap();
            taken.extend(lines);
        }
        taken
    }

    /// The name of the only marker.
    fn marker(&self) -> String {
        let mut markers = names(&self.path("out"));
        markers.retain(|name| name.starts_with(".c-saved-"));
        assert_eq!(markers.len(), 1, "{markers:?}");
        markers.remove(0)
    }

    /// Leaves the checkpoint as it was after its first start.
    fn lose_the_checkpoints_end(&self) {
        for name in names(&self.path("checkpoint")).iter().skip(1) {
            fs::remove_file(self.path("checkpoint").join(name)).unwrap();
        }
    }
}

#[test]
fn a_batch_that_a_consumer_took_is_not_published_again() {
    let site = Site::new();
    site.crash_after_publishing(0, "a");
    assert_eq!(site.consume(), ["a"]);
    site.run("checkpoint", 1, "b").unwrap();
    assert_eq!(site.consume(), ["b"]);
    assert_eq!(names(&site.path("out")), [site.marker()]);
}

#[test]
fn a_batch_that_was_marked_and_not_yet_renamed_is_published() {
    let site = Site::new();
    site.crash_after_publishing(0, "a");
    let ready = site.marker().replace("saved", "ready");
    fs::rename(site.path("out/c-1000"), site.path("out").join(ready)).unwrap();
    site.run("checkpoint", 1, "b").unwrap();
    assert_eq!(site.consume(), ["a", "b"]);
    assert_eq!(names(&site.path("out")), [site.marker()]);
}

#[test]
fn a_batch_that_a_release_without_markers_published_is_kept() {
    let site = Site::new();
    site.crash_after_publishing(0, "a");
    fs::remove_file(site.path("out").join(site.marker())).unwrap();
    site.run("checkpoint", 1, "b").unwrap();
    assert_eq!(site.consume(), ["a", "b"]);
}

#[test]
fn a_replay_does_not_take_another_jobs_batch_for_its_own() {
    let site = Site::new();
    append(site.path("in/log"), "a\n");
    let (job, _) = site.job(conf(1), "checkpoint", 0);
    job.start().unwrap();
    fs::create_dir(site.path("out/c-1000")).unwrap();
    assert_says(job.advance(1).unwrap_err(), &["c-1000", "exists already"]);
    assert_says(site.run("checkpoint", 1, "b").unwrap_err(), &["c-1000", "Move it away"]);

    fs::remove_dir(site.path("out/c-1000")).unwrap();
    site.run("checkpoint", 1, "c").unwrap();
    assert_eq!(site.consume(), ["a", "b", "c"]);
}

#[test]
fn a_checkpoint_that_is_behind_its_output_is_refused_until_the_marker_is_removed() {
    let site = Site::new();
    site.run("checkpoint", 0, "a").unwrap();
    assert_eq!(site.consume(), ["a"]);
    site.lose_the_checkpoints_end();

    let error = site.run("checkpoint", 5, "b").unwrap_err();
    assert!(matches!(error.checkpoint_error(), Some(CheckpointError::Behind { .. })));
    assert_says(error, &["lost its last files", &site.marker()]);

    fs::remove_file(site.path("out").join(site.marker())).unwrap();
    let (job, _) = site.job(conf(1), "checkpoint", 5);
    run_batches(&job, 1).unwrap();
    assert_eq!(site.consume(), ["a", "b"]);
}

#[test]
fn create_on_error_covers_a_checkpoint_that_is_behind_its_output() {
    let site = Site::new();
    site.run("checkpoint", 0, "a").unwrap();
    site.lose_the_checkpoints_end();
    let (job, _) = site.job(conf(1).create_on_error(true), "checkpoint", 5);
    run_batches(&job, 1).unwrap();
    assert_eq!(site.consume(), ["a", "a"]);
}

#[test]
fn checkpoints_can_take_turns_on_a_prefix() {
    let site = Site::new();
    site.run("first", 0, "a").unwrap();
    assert_eq!(site.consume(), ["a"]);
    site.run("second", 3, "b").unwrap();
    assert_eq!(site.consume(), ["a", "b"]);
    site.run("first", 6, "c").unwrap();
    assert_eq!(site.consume(), ["b", "c"]);
}

#[test]
fn a_second_job_on_a_prefix_is_refused_at_its_start() {
    let site = Site::new();
    append(site.path("in/log"), "a\n");
    let (first, _) = site.job(conf(1), "first", 0);
    first.start().unwrap();
    let (second, _) = site.job(conf(1), "second", 0);
    assert_says(second.start().unwrap_err(), &["another job", "c-*"]);
    first.advance(1).unwrap();
    assert_eq!(site.consume(), ["a"]);
}
