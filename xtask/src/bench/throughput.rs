//! The groups that measure records a second, over files.

use super::figures::{Runs, median};
use super::lab::{CLOSE_RUNS, Lab, WIDE, ZIPF, in_turn, once, repeated, side_by_side};
use super::report::Target::{self, AtLeast, AtMost};
use super::report::{alone, ratio};
use crate::error::Result;
use crate::process::Run;

/// Work that microbeat and its peers all do.
struct Race {
    /// How many words, records or events go in.
    items: f64,
    /// The figures that every run must print.
    answer: String,
}

impl Race {
    /// Reports two engines' rates, once each has given the right answer.
    fn report(&self, work: &str, ours: &Runs, peer: &str, theirs: &Runs, target: Target) -> Result {
        ours.check(&self.answer)?;
        theirs.check(&self.answer)?;
        ratio(work, ours.rate(self.items)?, peer, theirs.rate(self.items)?, target);
        Ok(())
    }
}

pub(super) fn count(lab: &Lab) -> Result {
    for (corpus, jvm_runs) in [(ZIPF, "3"), (WIDE, "1")] {
        let parts = lab.parts(corpus, 16)?;
        let race = Race { items: corpus.words, answer: lab.answer(&parts, "per-batch")? };
        let work = format!("File word count, {}, M words/s", corpus.name);

        let [ours, ceiling, timely, renoir] = side_by_side([
            lab.ours(&["count", &parts]),
            lab.ceiling(corpus)?,
            lab.rust("timely-preagg", &parts)?,
            lab.rust("renoir-fold", &parts)?,
        ])?;
        ceiling.check(&format!("words={}", corpus.words))?;
        let ceiling_rate = ceiling.median("words_per_s")? / 1e6;
        ratio(&work, ours.rate(corpus.words)?, "The ceiling", ceiling_rate, AtLeast(0.65));
        race.report(&work, &ours, "timely by hand", &timely, AtLeast(2.0))?;
        race.report(&work, &ours, "Renoir, folded by hand", &renoir, AtLeast(2.0))?;

        let flink = once(lab.jvm("flink", &["preagg", &parts, "4", jvm_runs])?)?;
        race.report(&work, &ours, "Flink, combined by hand", &flink, AtLeast(2.0))?;
        let spark = once(lab.jvm("spark", &["count", &parts, "4", jvm_runs])?)?;
        race.report(&work, &ours, "Spark", &spark, AtLeast(20.0))?;
        let strings = repeated(lab.ours(&["count-string", &parts]))?;
        race.report("The same with `String`", &strings, "Spark", &spark, AtLeast(2.0))?;
    }
    Ok(())
}

pub(super) fn state(lab: &Lab) -> Result {
    let parts = lab.parts(ZIPF, 16)?;
    let race = Race { items: ZIPF.words, answer: lab.answer(&parts, "changed-totals")? };
    let spark = once(lab.jvm("spark", &["map-state", &parts, "4", "3"])?)?;
    let [plain, durable] = in_turn(
        CLOSE_RUNS,
        [lab.ours(&["map-state", &parts]), lab.ours(&["map-state:checkpoint", &parts])],
    )?;
    let differential = repeated(lab.rust("differential", &parts)?)?;

    let work = "Running totals, M words/s";
    race.report(work, &plain, "Spark `mapWithState`", &spark, AtLeast(10.0))?;
    race.report(work, &plain, "differential dataflow", &differential, AtLeast(3.0))?;
    let work = "The same with checkpoints";
    race.report(work, &durable, "Spark, with checkpoints", &spark, AtLeast(10.0))?;
    race.report(work, &durable, "microbeat without", &plain, AtLeast(0.7))
}

pub(super) fn window(lab: &Lab) -> Result {
    let parts = lab.parts(ZIPF, 128)?;
    let race = Race { items: ZIPF.words, answer: lab.answer(&parts, "window-30")? };
    let spark = once(lab.jvm("spark", &["window-inverse", &parts, "32", "1"])?)?;
    let [plain, inverse] =
        side_by_side([lab.ours(&["window:30", &parts]), lab.ours(&["window-inverse:30", &parts])])?;
    let peer = "Spark, with an inverse";
    race.report("30-batch sliding count, M words/s", &inverse, peer, &spark, AtLeast(20.0))?;
    race.report("The same with no inverse", &plain, peer, &spark, AtLeast(20.0))?;

    let [short, long] =
        side_by_side([lab.ours(&["window-length", "30"]), lab.ours(&["window-length", "300"])])?;
    let work = "A slide of 300 batches over 10,000 keys, no inverse, µs";
    ratio(work, long.median("mean")?, "30 batches", short.median("mean")?, AtMost(1.5));
    Ok(())
}

/// Reports a mode whose answer is checked against Spark's.
fn against_spark(lab: &Lab, work: &str, mode: &str, jvm_runs: &str) -> Result {
    let parts = lab.parts(ZIPF, 16)?;
    let spark = once(lab.jvm("spark", &[mode, &parts, "4", jvm_runs])?)?;
    let ours = repeated(lab.ours(&[mode, &parts]))?;
    let race = Race { items: ZIPF.words, answer: spark.digest() };
    race.report(work, &ours, "Spark", &spark, AtLeast(10.0))
}

pub(super) fn shuffle(lab: &Lab) -> Result {
    against_spark(lab, "`group_by_key`, M words/s", "group", "1")?;
    against_spark(lab, "`join` of words with their counts, M words/s", "join", "1")
}

pub(super) fn io(lab: &Lab) -> Result {
    let parts = lab.requests()?;
    let [ours, plain] =
        side_by_side([lab.ours(&["json", &parts]), lab.ours(&["json-loop", &parts])])?;
    let race = Race { items: 3.2e6, answer: plain.digest() };
    let work = "JSON Lines: parse, filter, count, M records/s";
    race.report(work, &ours, "Two threads of `serde_json`", &plain, AtLeast(0.7))?;
    against_spark(lab, "Filter and save, M words/s", "save", "3")
}

pub(super) fn nexmark(lab: &Lab) -> Result {
    let parts = lab.cached("nexmark", |dir| {
        std::fs::create_dir_all(dir)?;
        lab.ours(&["nexmark-events", &dir.display().to_string(), "16000000"]).read()?;
        Ok(())
    })?;
    for query in [5, 8, 11] {
        let mode = format!("nexmark:{query}");
        let flink = once(lab.jvm("flink", &[&mode, &parts, "4", "3"])?)?;
        let ours = repeated(lab.ours(&[&mode, &parts]))?;
        let race = Race { items: 16e6, answer: flink.digest() };
        let work = format!("Nexmark query {query}, M events/s");
        race.report(&work, &ours, "Flink", &flink, AtLeast(5.0))?;
    }
    Ok(())
}

pub(super) fn dashboard(lab: &Lab) -> Result {
    let parts = lab.parts(ZIPF, 16)?;
    let mut losses = Vec::new();
    // The difference is smaller than the noise, so it takes more runs, compared in pairs.
    for _ in 0..5 {
        let [watched, plain] =
            side_by_side([lab.ours(&["count:watched", &parts]), lab.ours(&["count", &parts])])?;
        watched.check(&lab.answer(&parts, "per-batch")?)?;
        for (watched, plain) in watched.each.iter().zip(&plain.each) {
            let watched_secs = watched.number("secs").ok_or("a run told no time")?;
            let plain_secs = plain.number("secs").ok_or("a run told no time")?;
            losses.push(100.0 * (1.0 - plain_secs / watched_secs));
        }
    }
    let work = "Word count's loss while the dashboard is polled ten times a second, %";
    alone(work, median(losses).ok_or("there was no run")?, AtMost(3.0));
    Ok(())
}
