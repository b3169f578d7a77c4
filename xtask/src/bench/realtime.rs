//! The groups that run under the system's clock.

use super::figures::Runs;
use super::lab::{Lab, ZIPF, once, side_by_side};
use super::report::Target::{AtLeast, AtMost};
use super::report::{alone, ratio, times_less};
use crate::error::Result;
use crate::process::Run;

pub(super) fn socket(lab: &Lab) -> Result {
    let corpus = lab.corpus(ZIPF)?;
    let spark = once(lab.jvm("spark", &["socket", &corpus, "3", "1"])?)?;
    spark.check(&format!("sum={}", 3.0 * ZIPF.words))?;
    let [ours, ceiling] = side_by_side([
        lab.ours(&["socket", &corpus, "24", &ZIPF.words.to_string()]),
        lab.ceiling(ZIPF)?,
    ])?;
    ours.check(&format!("sum={}", 24.0 * ZIPF.words))?;

    let work = "Socket word count, zipf, M words/s";
    let rate = |runs: &Runs| runs.median("words_per_s").map(|words| words / 1e6);
    ratio(work, rate(&ours)?, "Spark", rate(&spark)?, AtLeast(12.0));
    ratio(work, rate(&ours)?, "The ceiling", rate(&ceiling)?, AtLeast(0.4));
    alone("Its peak memory, MB", ours.median("peak_mb")?, AtMost(200.0));
    Ok(())
}

pub(super) fn latency(lab: &Lab) -> Result {
    let corpus = lab.corpus(ZIPF)?;
    // The first step only warms Spark up. The second has an interval that it holds.
    let mut spark = once(lab.jvm("spark", &["latency", &corpus, "20:1200", "50:400"])?)?;
    spark.each.remove(0);
    let ours = once(lab.ours(&["latency", &corpus, "50", "400"]))?;
    let work = "Total delay of 100-line batches, median ms";
    times_less(work, ours.median("p50")?, "Spark", spark.median("p50")?, AtLeast(30.0));

    let ours = once(lab.ours(&["latency", &corpus, "1", "10000"]))?;
    let work = "The same after 10,000 batches at a 1 ms interval";
    alone(work, ours.median("last_tenth_p50")?, AtMost(1.0));

    let steady = ["steady", &corpus, "5000000", "15"];
    let answer = "sum=75000000";
    let spark = once(lab.jvm("spark", &steady)?)?;
    spark.check(answer)?;
    let ours = once(lab.ours(&steady))?;
    ours.check(answer)?;
    let work = "Total delay at 5 M words/s in 1 s batches, median ms";
    times_less(work, ours.median("p50")?, "Spark", spark.median("p50")?, AtLeast(20.0));
    Ok(())
}

pub(super) fn timer(lab: &Lab) -> Result {
    let spark = once(lab.jvm("spark", &["timer"])?)?;
    let mut ours = Runs::default();
    for _ in 0..3 {
        ours.append(once(lab.ours(&["timer"]))?);
    }
    let work = "Timer lateness at 10 ms, median ms";
    times_less(work, ours.median("p50")?, "Spark", spark.median("p50")?, AtLeast(10.0));
    let work = "Timer lateness at 10 ms, p99 ms";
    times_less(work, ours.median("p99")?, "Spark", spark.median("p99")?, AtLeast(4.0));
    alone("Its share of a core, %", ours.median("cpu_percent")?, AtMost(2.0));
    Ok(())
}

pub(super) fn idle(lab: &Lab) -> Result {
    let ours = once(lab.ours(&["idle"]))?;
    let spark = lab.jvm("spark", &["startup", &lab.corpus(ZIPF)?])?.env("JVM", "-Xmx1g").read()?;
    let spark_kb: f64 =
        spark.split_whitespace().nth_back(1).ok_or("Spark told no size")?.parse()?;
    alone("Idle at 1 s batches, % of a core", ours.median("cpu_percent")?, AtMost(0.5));
    times_less(
        "Idle memory, MB",
        ours.median("rss_mb")?,
        "Spark",
        spark_kb / 1024.0,
        AtLeast(20.0),
    );
    Ok(())
}
