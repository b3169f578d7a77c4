//! How state scales with what it holds and with how long a job runs.

use std::path::Path;
use std::time::{Instant, SystemTime};

use microbeat::MapWithStateDStream;
use microbeat::prelude::*;
use microbeat::testing::TestJob;
use xtask_bench::{descriptor_count, disk_kb, resident_mb, spread, thread_count};

use crate::digest::Total;
use crate::jobs::{SECOND, completed_batches, conf, poll_dashboard, running_totals, word_counts};

fn count_with_timeout(
    keys: &DStream<u64>,
    timeout: Duration,
) -> MapWithStateDStream<u64, u64, (u64, u64)> {
    let counts = keys.map(|key| (key, 1)).map_with_state(|key, one, count: &mut State<u64>| {
        *count.get_or_default() += one?;
        Some((*key, *count.get()?))
    });
    counts.timeout(timeout)
}

/// Runs some batches, and returns how many microseconds each took.
fn batch_micros(job: &TestJob, batches: usize) -> Result<Vec<f64>, BoxError> {
    let mut micros = Vec::new();
    for _ in 0..batches {
        let began = Instant::now();
        job.advance(1)?;
        micros.push(began.elapsed().as_secs_f64() * 1e6);
    }
    Ok(micros)
}

/// The time of a batch that touches 100 keys, in microseconds.
pub(crate) fn idle_keys(idle: u64) -> Result<String, BoxError> {
    let job = TestJob::new(conf(), SECOND)?;
    let counts = count_with_timeout(&job.rate_stream(100).map(|n| n % 100), 100_000 * SECOND);
    let total = Total::of(&counts.initial_state((100..100 + idle).map(|key| (key, 1))));
    job.advance(100)?;
    let micros = batch_micros(&job, 5000)?;
    Ok(format!("{} {}", spread(&micros), total.get()))
}

/// The mean time of a slide once the window is full, over whole turns of it, in microseconds.
pub(crate) fn window_length(batches: u32) -> Result<String, BoxError> {
    let job = TestJob::new(conf(), SECOND)?;
    let ones = job.rate_stream(10_000).map(|n| (n % 10_000, 1));
    let total = Total::of(&ones.reduce_by_key_and_window(|a, b| a + b, batches * SECOND, SECOND));
    job.advance(600)?;
    let sum_before = total.get().sum;
    let micros = batch_micros(&job, 1200)?;
    assert_eq!(total.get().sum - sum_before, 1200 * 10_000 * u64::from(batches));
    Ok(format!("mean={:.1}", micros.iter().sum::<f64>() / 1200.0))
}

/// The two tenths of a long run that are compared. The first tenth is left for warming up.
const EARLY: usize = 1;
const LATE: usize = 9;

/// Each batch has 100 keys that never come again.
pub(crate) fn ever_new_keys(operator: &str, batches: usize) -> Result<String, BoxError> {
    let job = TestJob::new(conf(), SECOND)?;
    let dir = tempfile::tempdir()?;
    let keys = job.rate_stream(100);
    let counts = if operator == "window" {
        keys.map(|key| (key, 1)).reduce_by_key_and_window(|a, b| a + b, 30 * SECOND, SECOND)
    } else {
        count_with_timeout(&keys, 30 * SECOND).into()
    };
    Total::of(&counts);
    if operator == "checkpoint" {
        job.checkpoint(dir.path())?;
    }

    let mut final_mb = [0.0; 10];
    let mut peak_kb = [0.0_f64; 10];
    for tenth in 0..10 {
        for _ in 0..batches / 10 {
            job.advance(1)?;
            peak_kb[tenth] = peak_kb[tenth].max(disk_kb(dir.path()));
        }
        final_mb[tenth] = resident_mb();
    }
    Ok(format!(
        "early_mb={:.1} late_mb={:.1} early_kb={:.0} late_kb={:.0}",
        final_mb[EARLY], final_mb[LATE], peak_kb[EARLY], peak_kb[LATE]
    ))
}

/// Running totals of the words in `dir/in`, until they add up to `sum` in one run.
pub(crate) fn restart(dir: &Path, sum: u64) -> Result<String, BoxError> {
    let launch = Time::from_millis(std::env::var("LAUNCH_MS")?.parse()?);
    let ssc = StreamingContext::new(conf(), SECOND)?;
    ssc.checkpoint(dir.join("checkpoint"))?;
    let total = Total::of(&running_totals(&word_counts(&ssc.text_file_stream(dir.join("in")))));
    let batches = completed_batches(&ssc);

    ssc.start()?;
    batches.recv()?;
    let until_first_batch = Time::from(SystemTime::now()).since(launch);
    while total.get().sum < sum {
        batches.recv()?;
    }
    ssc.stop_now()?;
    Ok(format!("first_batch_ms={} sum={}", until_first_batch.as_millis(), total.get().sum))
}

/// Windows, state, event time, checkpoints and the dashboard together. Each figure is the highest in
/// the second tenth of the run, and in the last.
pub(crate) fn soak(seconds: usize) -> Result<String, BoxError> {
    let ssc = StreamingContext::new(conf().ui(0), SECOND / 10)?;
    let dir = tempfile::tempdir()?;
    ssc.checkpoint(dir.path())?;
    let keys = ssc.rate_stream(20_000).map(|n| n / 4);
    Total::of(&keys.count_by_value_and_window(10 * SECOND, SECOND));
    Total::of(&count_with_timeout(&keys, 5 * SECOND));
    let event_counts = keys
        .event_time(|&key| Time::from_micros(key as i64 * 200), SECOND)
        .key_by(|key| key % 1000)
        .count_by_key(EventWindows::sliding(10 * SECOND, 2 * SECOND))
        .map(|(_, key, count)| (key, count));
    Total::of(&event_counts);

    ssc.start()?;
    poll_dashboard(ssc.ui_address().ok_or("the dashboard has no address")?, SECOND);
    let mut memory = Vec::new();
    let mut threads = Vec::new();
    let mut descriptors = Vec::new();
    let mut disk = Vec::new();
    for _ in 0..seconds {
        std::thread::sleep(SECOND);
        memory.push(resident_mb());
        threads.push(thread_count() as f64);
        descriptors.push(descriptor_count() as f64);
        disk.push(disk_kb(dir.path()));
    }
    ssc.stop_gracefully()?;

    let mut figures = String::new();
    for (name, samples) in
        [("mb", memory), ("threads", threads), ("fds", descriptors), ("kb", disk)]
    {
        let early = highest_in_tenth(&samples, EARLY);
        let late = highest_in_tenth(&samples, LATE);
        figures += &format!("early_{name}={early:.1} late_{name}={late:.1} ");
    }
    Ok(figures)
}

fn highest_in_tenth(samples: &[f64], tenth: usize) -> f64 {
    let first = tenth * samples.len() / 10;
    samples[first..first + samples.len() / 10].iter().copied().fold(0.0, f64::max)
}

/// The time of an empty batch with one shuffle, in microseconds. The cluster is in the environment.
pub(crate) fn empty_batches() -> Result<String, BoxError> {
    let job = TestJob::new(conf(), SECOND)?;
    Total::of(&job.rate_stream(0).count_by_value());
    job.start()?;
    if !job.keeps_the_clock() {
        job.await_termination()?;
        return Ok(String::new());
    }
    Ok(spread(&batch_micros(&job, 500)?))
}
