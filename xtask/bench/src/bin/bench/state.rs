//! How state scales with what it holds and with how long a job runs.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::testing::TestJob;

use crate::digest::Total;
use crate::files::{running_totals, word_counts};
use crate::realtime::completed;
use crate::{SECOND, conf};
use xtask_bench::{descriptor_count, disk_kb, percentile, resident_mb, spread, thread_count};

fn count_with_timeout(
    keys: &DStream<u64>,
    timeout: Duration,
) -> microbeat::MapWithStateDStream<u64, u64, (u64, u64)> {
    let counts = keys.map(|key| (key, 1)).map_with_state(|key, one, count: &mut State<u64>| {
        *count.get_or_default() += one?;
        Some((*key, *count.get()?))
    });
    counts.timeout(timeout)
}

/// In microseconds.
fn batch_times(job: &TestJob, batches: usize) -> Result<Vec<f64>, microbeat::Error> {
    let time = |_| {
        let began = Instant::now();
        job.advance(1).map(|()| began.elapsed().as_secs_f64() * 1e6)
    };
    (0..batches).map(time).collect()
}

/// The time of a batch that touches 100 keys, in microseconds.
pub(crate) fn idle_keys(idle: u64) -> Result<String, BoxError> {
    let job = TestJob::new(conf(), SECOND)?;
    let counts = count_with_timeout(&job.rate_stream(100).map(|n| n % 100), 100_000 * SECOND);
    let total = Total::of(&counts.initial_state((100..100 + idle).map(|key| (key, 1))));
    job.advance(100)?;
    let times = batch_times(&job, 5000)?;
    Ok(format!("{} {}", spread(&times), total.get()))
}

/// The mean time of a slide once the window is full, over whole turns of it, in microseconds.
pub(crate) fn window_length(batches: u32) -> Result<String, BoxError> {
    let job = TestJob::new(conf(), SECOND)?;
    let total =
        Total::of(&job.rate_stream(10_000).map(|n| (n % 10_000, 1)).reduce_by_key_and_window(
            |a, b| a + b,
            batches * SECOND,
            SECOND,
        ));
    job.advance(600)?;
    let (before, times) = (total.get().sum, batch_times(&job, 1200)?);
    assert_eq!(total.get().sum - before, 1200 * 10_000 * u64::from(batches));
    Ok(format!("mean={:.1}", times.iter().sum::<f64>() / 1200.0))
}

/// Each batch has 100 keys that never come again.
pub(crate) fn ever_new_keys(operator: &str, batches: usize) -> Result<String, BoxError> {
    let (job, dir) = (TestJob::new(conf(), SECOND)?, tempfile::tempdir()?);
    let keys = job.rate_stream(100);
    Total::of(&match operator {
        "window" => {
            keys.map(|key| (key, 1)).reduce_by_key_and_window(|a, b| a + b, 30 * SECOND, SECOND)
        }
        _ => count_with_timeout(&keys, 30 * SECOND).into(),
    });
    (operator == "checkpoint").then(|| job.checkpoint(dir.path())).transpose()?;
    let tenth = |_| {
        let disk = (0..batches / 10)
            .map(|_| job.advance(1).map(|()| disk_kb(dir.path())))
            .collect::<Result<Vec<_>, _>>()?;
        Ok((resident_mb(), percentile(&disk, 1.0)))
    };
    let tenths = (0..10).map(tenth).collect::<Result<Vec<_>, BoxError>>()?;
    Ok(format!(
        "early_mb={:.1} late_mb={:.1} early_kb={:.0} late_kb={:.0}",
        tenths[1].0, tenths[9].0, tenths[1].1, tenths[9].1
    ))
}

/// Running totals of the words in `dir/in`, until they add up to `sum` in one run.
pub(crate) fn restart(dir: &Path, sum: u64) -> Result<String, BoxError> {
    let launch = Time::from_millis(std::env::var("LAUNCH_MS")?.parse()?);
    let ssc = StreamingContext::new(conf(), SECOND)?;
    ssc.checkpoint(dir.join("checkpoint"))?;
    let (total, batches) = (
        Total::of(&running_totals(&word_counts(&ssc.text_file_stream(dir.join("in"))))),
        completed(&ssc),
    );
    ssc.start()?;
    let first = batches.recv().map(|_| Time::from(std::time::SystemTime::now()).since(launch))?;
    while total.get().sum < sum {
        batches.recv()?;
    }
    ssc.stop_now()?;
    Ok(format!("first_batch_ms={} sum={}", first.as_millis(), total.get().sum))
}

/// Asks for the dashboard's data as an open page does, until the job is gone.
pub(crate) fn watch(address: std::net::SocketAddr, period: Duration) {
    let look = move || {
        let mut stream = std::net::TcpStream::connect(address)?;
        stream
            .write_all(b"GET /data.json HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_end(&mut Vec::new()))
    };
    std::thread::spawn(move || {
        while look().is_ok() {
            std::thread::sleep(period);
        }
    });
}

/// Windows, state, event time, checkpoints and the dashboard together. Each figure is the highest in
/// the second tenth of the run, and in the last.
pub(crate) fn soak(seconds: usize) -> Result<String, BoxError> {
    let (ssc, dir) = (StreamingContext::new(conf().ui(0), SECOND / 10)?, tempfile::tempdir()?);
    ssc.checkpoint(dir.path())?;
    let keys = ssc.rate_stream(20_000).map(|n| n / 4);
    Total::of(&keys.count_by_value_and_window(10 * SECOND, SECOND));
    Total::of(&count_with_timeout(&keys, 5 * SECOND));
    let events = keys
        .event_time(|&key| Time::from_micros(key as i64 * 200), SECOND)
        .key_by(|key| key % 1000);
    Total::of(
        &events
            .count_by_key(EventWindows::sliding(10 * SECOND, 2 * SECOND))
            .map(|(_, key, count)| (key, count)),
    );
    ssc.start()?;
    watch(ssc.ui_address().ok_or("the dashboard is on")?, SECOND);
    let sample = |_| {
        std::thread::sleep(SECOND);
        [resident_mb(), thread_count() as f64, descriptor_count() as f64, disk_kb(dir.path())]
    };
    let samples: Vec<_> = (0..seconds).map(sample).collect();
    ssc.stop_gracefully()?;
    let highest = |tenth: usize, figure: usize| {
        samples[tenth * seconds / 10..][..seconds / 10]
            .iter()
            .map(|sample| sample[figure])
            .fold(0.0, f64::max)
    };
    let figures = ["mb", "threads", "fds", "kb"].iter().enumerate().map(|(index, name)| {
        format!("early_{name}={:.1} late_{name}={:.1} ", highest(1, index), highest(9, index))
    });
    Ok(figures.collect())
}

/// The time of an empty batch with one shuffle, in microseconds. The cluster is in the environment.
pub(crate) fn empty_batches() -> Result<String, BoxError> {
    let job = TestJob::new(conf(), SECOND)?;
    Total::of(&job.rate_stream(0).count_by_value());
    job.start()?;
    if !job.keeps_the_clock() {
        return Ok(job.await_termination().map(|()| String::new())?);
    }
    Ok(spread(&batch_times(&job, 500)?))
}
