//! Records a second over files and Kafka.

use super::figures::Target::{AtLeast, AtMost};
use super::figures::{Runs, Target, alone, ratio};
use super::lab::{CLOSE_RUNS, Lab, WIDE, ZIPF, in_turn, once, side_by_side};
use crate::error::Result;
use crate::process::Run;

/// Reports two engines' rates, once each has given the right answer.
fn race(
    work: &str,
    items: f64,
    answer: &str,
    ours: &Runs,
    (peer, theirs): (&str, Runs),
    target: Target,
) -> Result {
    ratio(
        work,
        ours.clone().checked(answer)?.rate(items)?,
        peer,
        theirs.checked(answer)?.rate(items)?,
        target,
    );
    Ok(())
}

pub(super) fn count(lab: &Lab) -> Result {
    for (corpus, jvm_runs) in [(ZIPF, "3"), (WIDE, "1")] {
        let (parts, work) =
            (lab.parts(corpus, 16)?, format!("File word count, {}, M words/s", corpus.name));
        let answer = lab.answer(&parts, "per-batch")?;
        let [ours, ceiling, timely, renoir] = side_by_side([
            lab.ours(&["count", &parts]),
            lab.ceiling(corpus)?,
            lab.rust("timely-preagg", &parts)?,
            lab.rust("renoir-fold", &parts)?,
        ])?;
        let ceiling =
            ceiling.checked(&format!("words={}", corpus.words))?.median("words_per_s")? / 1e6;
        ratio(&work, ours.rate(corpus.words)?, "The ceiling", ceiling, AtLeast(0.65));
        let race = |peer, target| race(&work, corpus.words, &answer, &ours, peer, target);
        race(("timely by hand", timely), AtLeast(2.0))?;
        race(("Renoir, folded by hand", renoir), AtLeast(2.0))?;
        race(
            (
                "Flink, combined by hand",
                once(lab.jvm("flink", &["preagg", &parts, "4", jvm_runs])?)?,
            ),
            AtLeast(2.0),
        )?;
        let spark = once(lab.jvm("spark", &["count", &parts, "4", jvm_runs])?)?;
        race(("Spark", spark.clone()), AtLeast(20.0))?;
        let [strings] = side_by_side([lab.ours(&["count-string", &parts])])?;
        self::race(
            "The same with `String`",
            corpus.words,
            &answer,
            &strings,
            ("Spark", spark),
            AtLeast(2.0),
        )?;
    }
    Ok(())
}

pub(super) fn state(lab: &Lab) -> Result {
    let parts = lab.parts(ZIPF, 16)?;
    let (answer, spark) = (
        lab.answer(&parts, "changed-totals")?,
        once(lab.jvm("spark", &["map-state", &parts, "4", "3"])?)?,
    );
    let ours = |mode| lab.ours(&[mode, &parts]);
    let [plain, durable] = in_turn(CLOSE_RUNS, [ours("map-state"), ours("map-state:checkpoint")])?;
    let [differential] = side_by_side([lab.rust("differential", &parts)?])?;
    let race =
        |work, ours, peer, least| race(work, ZIPF.words, &answer, ours, peer, AtLeast(least));
    race("Running totals, M words/s", &plain, ("Spark `mapWithState`", spark.clone()), 10.0)?;
    race("Running totals, M words/s", &plain, ("differential dataflow", differential), 3.0)?;
    race("The same with checkpoints", &durable, ("Spark, with checkpoints", spark), 10.0)?;
    race("The same with checkpoints", &durable, ("microbeat without", plain.clone()), 0.7)
}

pub(super) fn window(lab: &Lab) -> Result {
    let parts = lab.parts(ZIPF, 128)?;
    let (answer, spark) = (
        lab.answer(&parts, "window-30")?,
        once(lab.jvm("spark", &["window-inverse", &parts, "32", "1"])?)?,
    );
    let [plain, inverse] =
        side_by_side([lab.ours(&["window:30", &parts]), lab.ours(&["window-inverse:30", &parts])])?;
    race(
        "30-batch sliding count, M words/s",
        ZIPF.words,
        &answer,
        &inverse,
        ("Spark, with an inverse", spark.clone()),
        AtLeast(20.0),
    )?;
    race(
        "The same with no inverse",
        ZIPF.words,
        &answer,
        &plain,
        ("Spark, with an inverse", spark),
        AtLeast(20.0),
    )?;
    let [short, long] =
        side_by_side([lab.ours(&["window-length", "30"]), lab.ours(&["window-length", "300"])])?;
    ratio(
        "A slide of 300 batches over 10,000 keys, no inverse, µs",
        long.median("mean")?,
        "30 batches",
        short.median("mean")?,
        AtMost(1.5),
    );
    Ok(())
}

/// A mode whose answer is checked against Spark's.
fn against_spark(lab: &Lab, work: &str, mode: &str, jvm_runs: &str) -> Result {
    let parts = lab.parts(ZIPF, 16)?;
    let (spark, [ours]) = (
        once(lab.jvm("spark", &[mode, &parts, "4", jvm_runs])?)?,
        side_by_side([lab.ours(&[mode, &parts])])?,
    );
    race(work, ZIPF.words, &spark.digest(), &ours, ("Spark", spark), AtLeast(10.0))
}

pub(super) fn shuffle(lab: &Lab) -> Result {
    against_spark(lab, "`group_by_key`, M words/s", "group", "1")?;
    against_spark(lab, "`join` of words with their counts, M words/s", "join", "1")
}

pub(super) fn io(lab: &Lab) -> Result {
    let parts = lab.requests()?;
    let [ours, plain] =
        side_by_side([lab.ours(&["json", &parts]), lab.ours(&["json-loop", &parts])])?;
    race(
        "JSON Lines: parse, filter, count, M records/s",
        3.2e6,
        &plain.digest(),
        &ours,
        ("Two threads of `serde_json`", plain),
        AtLeast(0.7),
    )?;
    against_spark(lab, "Filter and save, M words/s", "save", "3")
}

pub(super) fn nexmark(lab: &Lab) -> Result {
    let parts = lab.made("nexmark", |dir| {
        std::fs::create_dir_all(dir)?;
        lab.ours(&["nexmark-events", &dir.display().to_string(), "16000000"]).read().map(drop)
    })?;
    for query in [5, 8, 11] {
        let mode = format!("nexmark:{query}");
        let (flink, [ours]) = (
            once(lab.jvm("flink", &[&mode, &parts, "4", "3"])?)?,
            side_by_side([lab.ours(&[&mode, &parts])])?,
        );
        race(
            &format!("Nexmark query {query}, M events/s"),
            16e6,
            &flink.digest(),
            &ours,
            ("Flink", flink),
            AtLeast(5.0),
        )?;
    }
    Ok(())
}

pub(super) fn kafka(lab: &Lab) -> Result {
    lab.add_kafka()?;
    let (broker, records, answer) =
        (crate::kafka::Broker::start()?, ZIPF.words / 10.0, format!("sum={}", ZIPF.words));
    let address = broker.address();
    lab.ours(&["kafka-fill", &address, &lab.corpus(ZIPF)?]).read()?;
    let [ours, bare] = side_by_side([
        lab.ours(&["kafka-count", &address]),
        lab.ours(&["kafka-bare", &address, &records.to_string()]),
    ])?;
    let (ours, jvm) = (ours.checked(&answer)?, |engine| {
        once(lab.jvm(engine, &["kafka", &address, "3"])?)?.checked(&answer)
    });
    let cpu = |runs: &Runs| runs.median("cpu_secs").map(|secs| secs * 1e9 / records);
    for (peer, theirs, least) in [
        ("A bare `rdkafka` consumer", bare, 0.8),
        ("Spark", jvm("spark")?, 2.0),
        ("Flink, combined by hand", jvm("flink")?, 2.0),
    ] {
        ratio(
            "Kafka word count, M records/s",
            ours.rate(records)?,
            peer,
            theirs.rate(records)?,
            AtLeast(least),
        );
        ratio("Its CPU time, ns a record", cpu(&ours)?, peer, cpu(&theirs)?, Target::None);
    }
    Ok(())
}

pub(super) fn dashboard(lab: &Lab) -> Result {
    let (parts, mut losses) = (lab.parts(ZIPF, 16)?, Vec::new());
    // The difference is smaller than the noise, so it takes more runs, compared in pairs.
    for _ in 0..5 {
        let [watched, plain] =
            side_by_side([lab.ours(&["count:watched", &parts]), lab.ours(&["count", &parts])])?;
        for (watched, plain) in
            watched.checked(&lab.answer(&parts, "per-batch")?)?.0.into_iter().zip(plain.0)
        {
            losses.push(
                100.0
                    * (1.0
                        - Runs(vec![plain]).median("secs")?
                            / Runs(vec![watched]).median("secs")?),
            );
        }
    }
    losses.sort_by(f64::total_cmp);
    alone(
        "Word count's loss while the dashboard is polled ten times a second, %",
        losses[losses.len() / 2],
        AtMost(3.0),
    );
    Ok(())
}
