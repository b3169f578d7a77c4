//! With more processes, more state, more time, or too much input.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use super::figures::Target::{self, AtLeast, AtMost};
use super::figures::{Runs, alone, fraction, ratio};
use super::lab::{CLOSE_RUNS, Lab, ZIPF, once, side_by_side};
use crate::error::Result;
use crate::process::{Run, free_ports, fresh_secret, peers};

/// Process 0's figures, and all that crossed the loopback device meanwhile.
fn in_cluster(lab: &Lab, processes: usize, args: &[&str]) -> Result<(Runs, f64)> {
    let (peers, secret) = (peers(&free_ports(processes)), fresh_secret());
    let member = |index: usize| {
        let mut command = lab.ours(args);
        command
            .env("MICROBEAT_PEERS", &peers)
            .env("MICROBEAT_PROCESS", index.to_string())
            .env("MICROBEAT_SECRET", &secret)
            .stdout(Stdio::null());
        command
    };
    let sent = || -> Result<f64> {
        Ok(fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes")?.trim().parse()?)
    };
    let (before, others) =
        (sent()?, (1..processes).map(|index| member(index).start()).collect::<Result<Vec<_>>>()?);
    let runs = once(member(0))?;
    others.into_iter().try_for_each(|other| other.finish())?;
    Ok((runs, sent()? - before))
}

pub(super) fn cluster(lab: &Lab) -> Result {
    let (parts, mut two, mut one) = (lab.parts(ZIPF, 16)?, Runs::default(), Runs::default());
    for _ in 0..CLOSE_RUNS {
        two.0.extend(in_cluster(lab, 2, &["count:cluster", &parts])?.0.0);
        one.0.extend(once(lab.ours(&["count:cluster", &parts]))?.0);
    }
    let two = two.checked(&lab.answer(&parts, "per-batch")?)?;
    ratio(
        "Word count on 2 processes of one worker, M words/s",
        two.rate(ZIPF.words)?,
        "One process of two",
        one.rate(ZIPF.words)?,
        AtLeast(0.75),
    );
    let bytes_per_batch = |batches| {
        in_cluster(lab, 2, &["count:cluster", &lab.parts(ZIPF, batches)?])
            .map(|(_, bytes)| bytes / 1e3 / batches as f64)
    };
    ratio(
        "kB sent for a batch of 44 M words, 100,000 distinct",
        bytes_per_batch(1)?,
        "2.75 M words, 97,000 distinct",
        bytes_per_batch(16)?,
        Target::None,
    );
    for processes in [2, 4, 8, 16] {
        alone(
            &format!("An empty batch on {processes} processes, µs"),
            in_cluster(lab, processes, &["empty-batches"])?.0.median("p50")?,
            Target::None,
        );
    }
    Ok(())
}

/// Each engine counts a million words, stops, and is started again to count them once more.
pub(super) fn restart(lab: &Lab) -> Result {
    let words: String = (0..1_000_000).map(|n| format!("word{n}\n")).collect();
    let first_batch_ms = |command: &dyn Fn(&str, &str) -> Result<Command>, feeds_itself: bool| {
        let (dir, mut last) = (tempfile::tempdir_in(&lab.dir)?, Runs::default());
        fs::create_dir(dir.path().join("in"))?;
        for sum in ["1000000", "2000000"] {
            fs::write(
                dir.path().join(if feeds_itself { "words".into() } else { format!("in/{sum}") }),
                &words,
            )?;
            // Both then have missed ticks to run, and need not wait for a new one.
            std::thread::sleep(std::time::Duration::from_secs(2));
            let mut command = command(&dir.path().display().to_string(), sum)?;
            command.env(
                "LAUNCH_MS",
                SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().to_string(),
            );
            last = once(command)?.checked(&format!("sum={sum}"))?;
        }
        last.median("first_batch_ms")
    };
    let ours = first_batch_ms(&|dir, sum| Ok(lab.ours(&["restart", dir, sum])), false)?;
    fraction(
        "From launch to the first batch with 1 M keys of state, ms",
        ours,
        "Spark",
        first_batch_ms(&|dir, sum| lab.jvm("spark", &["restart", dir, sum]), true)?,
        10.0,
    );
    Ok(())
}

fn drift(work: &str, runs: &Runs, figure: &str) -> Result {
    ratio(
        work,
        runs.median(&format!("late_{figure}"))?,
        "After a fifth of that",
        runs.median(&format!("early_{figure}"))?,
        AtMost(1.2),
    );
    Ok(())
}

pub(super) fn growth(lab: &Lab) -> Result {
    let [few, many] =
        side_by_side([lab.ours(&["idle-keys", "10000"]), lab.ours(&["idle-keys", "10000000"])])?;
    ratio(
        "A batch of 100 active keys among 10 M idle, µs",
        many.checked(&few.digest())?.median("p50")?,
        "Among 10,000",
        few.median("p50")?,
        AtMost(2.0),
    );
    drift(
        "A window after 100,000 batches of new keys, MB",
        &once(lab.ours(&["ever-new-keys", "window", "100000"]))?,
        "mb",
    )?;
    drift(
        "State with a timeout after the same, MB",
        &once(lab.ours(&["ever-new-keys", "timeout", "100000"]))?,
        "mb",
    )?;
    drift(
        "The checkpoint's peak size after 10,000 batches, kB",
        &once(lab.ours(&["ever-new-keys", "checkpoint", "10000"]))?,
        "kb",
    )
}

pub(super) fn overload(lab: &Lab) -> Result {
    for (bytes, size) in [("100", "100-byte"), ("1000000", "1 MB")] {
        let run = once(lab.ours(&["overload", bytes, "45"]))?.checked("lost=0")?;
        alone(
            &format!("A sink ten times too slow, {size} records: peak MB"),
            run.median("peak_mb")?,
            AtMost(512.0),
        );
        alone(
            "Its longest delay at 100 ms batches, s",
            run.median("max_delay_ms")? / 1e3,
            Target::None,
        );
    }
    let backlog = once(lab.ours(&["backlog", &lab.corpus(ZIPF)?, "38"]))?
        .checked(&format!("sum={}", 38.0 * ZIPF.words / 10.0))?;
    alone(
        "A 10 GB backlog into `foreach_batch`: peak MB",
        backlog.median("peak_mb")?,
        AtMost(512.0),
    );
    let files = once(lab.ours(&["many-files", "100000"]))?.checked("sum=500000")?;
    alone("A backlog of 100,000 files: peak MB", files.median("peak_mb")?, AtMost(512.0));
    alone("Then watching them, % of a core", files.median("cpu_percent")?, AtMost(5.0));
    Ok(())
}

pub(super) fn operators(_: &Lab) -> Result {
    Command::new(crate::examples::build("operators")?).run()
}

pub(super) fn soak(lab: &Lab) -> Result {
    let run = once(lab.ours(&["soak", "1200"]))?;
    let figures = [
        ("memory, MB", "mb"),
        ("threads", "threads"),
        ("file descriptors", "fds"),
        ("checkpoint, kB", "kb"),
    ];
    figures.into_iter().try_for_each(|(what, figure)| {
        drift(&format!("After a 20-minute soak: {what}"), &run, figure)
    })
}
