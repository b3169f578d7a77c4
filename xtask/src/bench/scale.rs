//! The groups with more processes, more state, more time, or too much input.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::figures::Runs;
use super::lab::{CLOSE_RUNS, Lab, ZIPF, once, side_by_side};
use super::report::Target::{self, AtLeast, AtMost};
use super::report::{alone, ratio, times_less};
use crate::error::Result;
use crate::process::{Run, free_ports, fresh_secret, peers};

/// Runs a mode on a local cluster, and returns process 0's figures.
fn in_cluster(lab: &Lab, processes: usize, args: &[&str]) -> Result<Runs> {
    let peers = peers(&free_ports(processes));
    let secret = fresh_secret();
    let member = |index: usize| {
        let mut command = lab.ours(args);
        command
            .env("MICROBEAT_PEERS", &peers)
            .env("MICROBEAT_PROCESS", index.to_string())
            .env("MICROBEAT_SECRET", &secret)
            .stdout(Stdio::null());
        command
    };
    let mut others = Vec::new();
    for index in 1..processes {
        others.push(member(index).start()?);
    }
    let runs = once(member(0))?;
    for other in others {
        other.finish()?;
    }
    Ok(runs)
}

fn bytes_sent_on_loopback() -> Result<f64> {
    Ok(fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes")?.trim().parse()?)
}

fn kb_sent_per_batch(lab: &Lab, batches: usize) -> Result<f64> {
    let parts = lab.parts(ZIPF, batches)?;
    let before = bytes_sent_on_loopback()?;
    in_cluster(lab, 2, &["count:cluster", &parts])?;
    Ok((bytes_sent_on_loopback()? - before) / 1e3 / batches as f64)
}

pub(super) fn cluster(lab: &Lab) -> Result {
    let parts = lab.parts(ZIPF, 16)?;
    let mut two_processes = Runs::default();
    let mut one_process = Runs::default();
    for _ in 0..CLOSE_RUNS {
        two_processes.append(in_cluster(lab, 2, &["count:cluster", &parts])?);
        one_process.append(once(lab.ours(&["count:cluster", &parts]))?);
    }
    two_processes.check(&lab.answer(&parts, "per-batch")?)?;
    ratio(
        "Word count on 2 processes of one worker, M words/s",
        two_processes.rate(ZIPF.words)?,
        "One process of two",
        one_process.rate(ZIPF.words)?,
        AtLeast(0.75),
    );
    ratio(
        "kB sent for a batch of 44 M words, 100,000 distinct",
        kb_sent_per_batch(lab, 1)?,
        "2.75 M words, 97,000 distinct",
        kb_sent_per_batch(lab, 16)?,
        Target::None,
    );
    for processes in [2, 4, 8, 16] {
        let micros = in_cluster(lab, processes, &["empty-batches"])?.median("p50")?;
        alone(&format!("An empty batch on {processes} processes, µs"), micros, Target::None);
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Engine {
    Microbeat,
    Spark,
}

pub(super) fn restart(lab: &Lab) -> Result {
    let ours = restart_ms(lab, Engine::Microbeat)?;
    let spark = restart_ms(lab, Engine::Spark)?;
    let work = "From launch to the first batch with 1 M keys of state, ms";
    times_less(work, ours, "Spark", spark, AtLeast(10.0));
    Ok(())
}

/// The engine counts a million words, stops, and is started again to count them once more.
fn restart_ms(lab: &Lab, engine: Engine) -> Result<f64> {
    let words: String = (0..1_000_000).map(|n| format!("word{n}\n")).collect();
    let dir = tempfile::tempdir_in(&lab.dir)?;
    fs::create_dir(dir.path().join("in"))?;
    let count_to = |sum: &str| -> Result<Runs> {
        let input = match engine {
            Engine::Microbeat => format!("in/{sum}"),
            // Spark's program feeds itself from this file.
            Engine::Spark => "words".into(),
        };
        fs::write(dir.path().join(input), &words)?;
        // Both engines then have missed ticks to run, and need not wait for a new one.
        std::thread::sleep(Duration::from_secs(2));

        let args = ["restart", &dir.path().display().to_string(), sum];
        let mut command = match engine {
            Engine::Microbeat => lab.ours(&args),
            Engine::Spark => lab.jvm("spark", &args)?,
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        command.env("LAUNCH_MS", now.as_millis().to_string());
        let run = once(command)?;
        run.check(&format!("sum={sum}"))?;
        Ok(run)
    };
    count_to("1000000")?;
    count_to("2000000")?.median("first_batch_ms")
}

/// Reports how much a figure has grown between the early part of a run and its end.
fn report_drift(work: &str, runs: &Runs, figure: &str) -> Result {
    let late = runs.median(&format!("late_{figure}"))?;
    let early = runs.median(&format!("early_{figure}"))?;
    ratio(work, late, "After a fifth of that", early, AtMost(1.2));
    Ok(())
}

pub(super) fn growth(lab: &Lab) -> Result {
    let [few, many] =
        side_by_side([lab.ours(&["idle-keys", "10000"]), lab.ours(&["idle-keys", "10000000"])])?;
    many.check(&few.digest())?;
    let work = "A batch of 100 active keys among 10 M idle, µs";
    ratio(work, many.median("p50")?, "Among 10,000", few.median("p50")?, AtMost(2.0));

    let window = once(lab.ours(&["ever-new-keys", "window", "100000"]))?;
    report_drift("A window after 100,000 batches of new keys, MB", &window, "mb")?;
    let timeout = once(lab.ours(&["ever-new-keys", "timeout", "100000"]))?;
    report_drift("State with a timeout after the same, MB", &timeout, "mb")?;
    let checkpoint = once(lab.ours(&["ever-new-keys", "checkpoint", "10000"]))?;
    report_drift("The checkpoint's peak size after 10,000 batches, kB", &checkpoint, "kb")
}

pub(super) fn overload(lab: &Lab) -> Result {
    for (bytes, size) in [("100", "100-byte"), ("1000000", "1 MB")] {
        let run = once(lab.ours(&["overload", bytes, "45"]))?;
        run.check("lost=0")?;
        let work = format!("A sink ten times too slow, {size} records: peak MB");
        alone(&work, run.median("peak_mb")?, AtMost(512.0));
        let longest_delay = run.median("max_delay_ms")? / 1e3;
        alone("Its longest delay at 100 ms batches, s", longest_delay, Target::None);
    }

    let backlog = once(lab.ours(&["backlog", &lab.corpus(ZIPF)?, "38"]))?;
    backlog.check(&format!("sum={}", 38.0 * ZIPF.words / 10.0))?;
    let work = "A 10 GB backlog into `foreach_batch`: peak MB";
    alone(work, backlog.median("peak_mb")?, AtMost(512.0));

    let files = once(lab.ours(&["many-files", "100000"]))?;
    files.check("sum=500000")?;
    alone("A backlog of 100,000 files: peak MB", files.median("peak_mb")?, AtMost(512.0));
    alone("Then watching them, % of a core", files.median("cpu_percent")?, AtMost(5.0));
    Ok(())
}

pub(super) fn operators(_: &Lab) -> Result {
    Command::new(crate::examples::build("operators")?).run()
}

pub(super) fn soak(lab: &Lab) -> Result {
    let run = once(lab.ours(&["soak", "1200"]))?;
    report_drift("After a 20-minute soak: memory, MB", &run, "mb")?;
    report_drift("After a 20-minute soak: threads", &run, "threads")?;
    report_drift("After a 20-minute soak: file descriptors", &run, "fds")?;
    report_drift("After a 20-minute soak: checkpoint, kB", &run, "kb")
}
