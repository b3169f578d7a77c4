//! Under the system's clock.

use super::figures::Target::{AtLeast, AtMost};
use super::figures::{alone, fraction, ratio};
use super::lab::{Lab, ZIPF, once, side_by_side};
use crate::error::Result;
use crate::process::Run;

pub(super) fn socket(lab: &Lab) -> Result {
    let (corpus, sum) = (lab.corpus(ZIPF)?, |copies: f64| format!("sum={}", copies * ZIPF.words));
    let spark = once(lab.jvm("spark", &["socket", &corpus, "3", "1"])?)?.checked(&sum(3.0))?;
    let [ours, ceiling] = side_by_side([
        lab.ours(&["socket", &corpus, "24", &ZIPF.words.to_string()]),
        lab.ceiling(ZIPF)?,
    ])?;
    let (ours, work) = (ours.checked(&sum(24.0))?, "Socket word count, zipf, M words/s");
    for (peer, theirs, least) in [("Spark", spark, 12.0), ("The ceiling", ceiling, 0.4)] {
        ratio(
            work,
            ours.median("words_per_s")? / 1e6,
            peer,
            theirs.median("words_per_s")? / 1e6,
            AtLeast(least),
        );
    }
    alone("Its peak memory, MB", ours.median("peak_mb")?, AtMost(200.0));
    Ok(())
}

pub(super) fn latency(lab: &Lab) -> Result {
    let corpus = lab.corpus(ZIPF)?;
    // An interval that Spark holds, after a step to warm it up.
    let mut spark = once(lab.jvm("spark", &["latency", &corpus, "20:1200", "50:400"])?)?;
    spark.0.remove(0);
    fraction(
        "Total delay of 100-line batches, median ms",
        once(lab.ours(&["latency", &corpus, "50", "400"]))?.median("p50")?,
        "Spark",
        spark.median("p50")?,
        30.0,
    );
    alone(
        "The same after 10,000 batches at a 1 ms interval",
        once(lab.ours(&["latency", &corpus, "1", "10000"]))?.median("last_tenth_p50")?,
        AtMost(1.0),
    );
    let (steady, answer) = (["steady", &corpus, "5000000", "15"], "sum=75000000");
    let (spark, ours) = (
        once(lab.jvm("spark", &steady)?)?.checked(answer)?,
        once(lab.ours(&steady))?.checked(answer)?,
    );
    fraction(
        "Total delay at 5 M words/s in 1 s batches, median ms",
        ours.median("p50")?,
        "Spark",
        spark.median("p50")?,
        20.0,
    );
    Ok(())
}

pub(super) fn timer(lab: &Lab) -> Result {
    let (spark, mut ours) = (once(lab.jvm("spark", &["timer"])?)?, once(lab.ours(&["timer"]))?);
    (0..2).try_for_each(|_| once(lab.ours(&["timer"])).map(|run| ours.0.extend(run.0)))?;
    fraction(
        "Timer lateness at 10 ms, median ms",
        ours.median("p50")?,
        "Spark",
        spark.median("p50")?,
        10.0,
    );
    fraction(
        "Timer lateness at 10 ms, p99 ms",
        ours.median("p99")?,
        "Spark",
        spark.median("p99")?,
        4.0,
    );
    alone("Its share of a core, %", ours.median("cpu_percent")?, AtMost(2.0));
    Ok(())
}

pub(super) fn idle(lab: &Lab) -> Result {
    let (ours, spark) = (
        once(lab.ours(&["idle"]))?,
        lab.jvm("spark", &["startup", &lab.corpus(ZIPF)?])?.env("JVM", "-Xmx1g").read()?,
    );
    let spark_kb: f64 =
        spark.split_whitespace().nth_back(1).ok_or("Spark told no size")?.parse()?;
    alone("Idle at 1 s batches, % of a core", ours.median("cpu_percent")?, AtMost(0.5));
    fraction("Idle memory, MB", ours.median("rss_mb")?, "Spark", spark_kb / 1024.0, 20.0);
    Ok(())
}
