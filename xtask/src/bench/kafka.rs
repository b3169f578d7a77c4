//! The groups that read from a Kafka broker.

use super::figures::Runs;
use super::lab::{Lab, ZIPF, once, repeated, side_by_side};
use super::report::Target::{self, AtLeast};
use super::report::{ratio, times_less};
use crate::error::Result;
use crate::kafka::Cluster;
use crate::process::Run;

/// Each line of the corpus is a record, and has ten words.
const LINES: f64 = ZIPF.words / 10.0;

/// How many clicks the Kafka-to-Kafka job reads, unless the variable `CLICKS` says otherwise.
const DEFAULT_CLICKS: u64 = 4_000_000;

/// How often microbeat runs that job. Each JVM runs it once, after a warm-up.
const JSON_RUNS: usize = 5;

/// Word count against Flink.
pub(super) fn count(lab: &Lab) -> Result {
    let broker = Cluster::single()?;
    let address = broker.address();
    fill_corpus(lab, &address)?;
    let ours = repeated(lab.ours(&["kafka-count", &address]))?;
    let flink = once(lab.jvm("flink", &["kafka", &address, "3"])?)?;
    check_word_count(&ours)?;
    check_word_count(&flink)?;
    report_count(&ours, "Flink, combined by hand", &flink, AtLeast(2.0))
}

/// Word count against Spark, and against a consumer that only reads.
pub(super) fn count_others(lab: &Lab) -> Result {
    let broker = Cluster::single()?;
    let address = broker.address();
    fill_corpus(lab, &address)?;
    let [ours, bare] = side_by_side([
        lab.ours(&["kafka-count", &address]),
        lab.ours(&["kafka-bare", &address, &LINES.to_string()]),
    ])?;
    let spark = once(lab.jvm("spark", &["kafka", &address, "3"])?)?;
    check_word_count(&ours)?;
    check_word_count(&spark)?;
    report_count(&ours, "A bare `rdkafka` consumer", &bare, AtLeast(0.8))?;
    report_count(&ours, "Spark", &spark, AtLeast(2.0))
}

fn fill_corpus(lab: &Lab, address: &str) -> Result {
    lab.ours(&["kafka-fill", address, &lab.corpus(ZIPF)?]).read()?;
    Ok(())
}

fn check_word_count(runs: &Runs) -> Result {
    runs.check(&format!("sum={}", ZIPF.words))
}

fn report_count(ours: &Runs, peer: &str, theirs: &Runs, target: Target) -> Result {
    ratio("Kafka word count, M records/s", ours.rate(LINES)?, peer, theirs.rate(LINES)?, target);
    let work = "Its CPU time, ns a record";
    ratio(work, cpu_nanos(ours, LINES)?, peer, cpu_nanos(theirs, LINES)?, Target::None);
    Ok(())
}

/// The median CPU time for one of so many records.
fn cpu_nanos(runs: &Runs, records: f64) -> Result<f64> {
    Ok(runs.median("cpu_secs")? * 1e9 / records)
}

/// What one peer achieved in the Kafka-to-Kafka job.
struct PeerResult {
    name: &'static str,
    rate: f64,
    cpu_nanos: f64,
}

/// Exactly once from Kafka to Kafka with JSON values, against Flink and Kafka Streams.
pub(super) fn json(lab: &Lab) -> Result {
    let clicks = click_count()?;
    let records = clicks as f64;
    let broker = Cluster::single()?;
    let address = broker.address();
    let answer = fill_clicks(lab, &address, "clicks", clicks)?;
    fill_clicks(lab, &address, "clicks-warm-up", clicks / 2)?;
    let check = |output: &str| -> Result {
        let digest = once(lab.ours(&["kafka-json-digest", &address, output]))?;
        digest.check(&answer).map_err(|error| format!("the topic {output:?} has {error}").into())
    };

    let mut ours = Runs::default();
    let mut bare = Runs::default();
    for run in 0..JSON_RUNS {
        for (mode, runs) in [("kafka-json", &mut ours), ("kafka-json-bare", &mut bare)] {
            let output = format!("{mode}-{run}");
            runs.append(once(lab.ours(&[mode, &address, &output]))?);
            check(&output)?;
        }
    }

    let mut peers = Vec::new();
    for (name, engine, mode) in [
        ("Flink", "flink", "clicks"),
        ("Kafka Streams, in memory", "streams", "memory"),
        ("Kafka Streams, RocksDB", "streams", "rocksdb"),
    ] {
        let output = format!("{engine}-{mode}");
        let runs = once(lab.jvm(engine, &[mode, &address, &output])?)?;
        check(&output)?;
        let rate = runs.rate(records)?;
        peers.push(PeerResult { name, rate, cpu_nanos: cpu_nanos(&runs, records)? });
    }

    // The targets are set against the fastest peer.
    peers.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    let name = "A bare `rdkafka` loop, with no transactions";
    peers.push(PeerResult {
        name,
        rate: bare.rate(records)?,
        cpu_nanos: cpu_nanos(&bare, records)?,
    });
    for (place, peer) in peers.iter().enumerate() {
        let target = |times| if place == 0 { AtLeast(times) } else { Target::None };
        let work = "Kafka to Kafka, JSON, exactly once, M records/s";
        ratio(work, ours.rate(records)?, peer.name, peer.rate, target(2.0));
        let work = "Its CPU time, ns a record";
        times_less(work, cpu_nanos(&ours, records)?, peer.name, peer.cpu_nanos, target(3.0));
    }
    Ok(())
}

fn click_count() -> Result<u64> {
    let Ok(text) = std::env::var("CLICKS") else { return Ok(DEFAULT_CLICKS) };
    match text.parse() {
        Ok(clicks @ 1000..) => Ok(clicks),
        _ => Err(format!("CLICKS must be a whole number of at least 1000, not {text:?}").into()),
    }
}

/// Returns the digest that the job's output must have.
fn fill_clicks(lab: &Lab, address: &str, topic: &str, clicks: u64) -> Result<String> {
    lab.ours(&["kafka-json-fill", address, topic, &clicks.to_string()]).read()
}

/// Keeps a filled broker running, so that microbeat's side can be run alone under a profiler.
pub(super) fn serve(lab: &Lab) -> Result {
    let clicks = click_count()?;
    let broker = Cluster::single()?;
    let address = broker.address();
    fill_corpus(lab, &address)?;
    let answer = fill_clicks(lab, &address, "clicks", clicks)?;

    let program = lab.program.display();
    println!("Word count:\n  {program} kafka-count {address}");
    println!("Kafka to Kafka, into a new topic:\n  {program} kafka-json {address} out");
    println!("To check and delete that topic:\n  {program} kafka-json-digest {address} out");
    println!("Its digest must be {}", answer.trim());
    println!("Press Enter to stop the broker and remove its files.");
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}
