//! Jobs under the system's clock: throughput through a socket, delays, and the cost of doing nothing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::{BatchInfo, Clock, SystemClock};
use microbeat_timer::{RecurringTimer, Stop};
use xtask_bench::{cpu_percent, peak_mb, percentile, resident_mb, spread};

use crate::digest::Total;
use crate::jobs::{SECOND, completed_batches, conf, word_counts};

fn delay_ms(batch: &BatchInfo) -> f64 {
    batch.total_delay().as_secs_f64() * 1e3
}

/// Returns after the batch that brings the total to `sum`, or once the job has ended.
fn wait_for_sum(batches: &mpsc::Receiver<BatchInfo>, total: &Total, sum: u64) {
    while batches.recv().is_ok() {
        if total.get().sum >= sum {
            return;
        }
    }
}

/// A running word count at 1 s batches, and the other end of its socket.
struct SocketJob {
    ssc: StreamingContext,
    total: Total,
    client: TcpStream,
}

impl SocketJob {
    fn start() -> Result<Self, BoxError> {
        let ssc = StreamingContext::new(conf(), SECOND)?;
        let server = TcpListener::bind("127.0.0.1:0")?;
        let lines = ssc.socket_text_stream("127.0.0.1", server.local_addr()?.port());
        let total = Total::of(&word_counts(&lines));
        ssc.start()?;
        let (client, _) = server.accept()?;
        Ok(Self { ssc, total, client })
    }
}

/// As for Spark, the time runs until the batch that has the last word is complete.
pub(crate) fn socket(corpus: &str, copies: u64, words_per_copy: u64) -> Result<String, BoxError> {
    let SocketJob { ssc, total, mut client } = SocketJob::start()?;
    let batches = completed_batches(&ssc);
    let began = Instant::now();
    for _ in 0..copies {
        io::copy(&mut File::open(corpus)?, &mut client)?;
    }
    wait_for_sum(&batches, &total, copies * words_per_copy);
    let sum = total.get().sum;
    let secs = began.elapsed().as_secs_f64();
    Ok(format!("words_per_s={:.0} sum={sum} peak_mb={:.1}", sum as f64 / secs, peak_mb()))
}

/// Sends ten-word lines every 10 ms.
pub(crate) fn steady(
    corpus: &str,
    words_per_second: usize,
    seconds: usize,
) -> Result<String, BoxError> {
    let text = fs::read_to_string(corpus)?;
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let portions: Vec<_> = lines.chunks_exact(words_per_second / 1000).map(<[_]>::concat).collect();

    let SocketJob { ssc, total, mut client } = SocketJob::start()?;
    let batches = completed_batches(&ssc);
    let began = Instant::now();
    for (sent, portion) in (1..).zip(portions.iter().cycle().take(100 * seconds)) {
        client.write_all(portion.as_bytes())?;
        sleep((SECOND / 100 * sent).saturating_sub(began.elapsed()));
    }
    let delays: Vec<_> = batches.try_iter().skip(1).map(|batch| delay_ms(&batch)).collect();
    ssc.stop_gracefully()?;
    Ok(format!("{} sum={}", spread(&delays), total.get().sum))
}

pub(crate) fn latency(corpus: &str, interval_ms: u64, count: usize) -> Result<String, BoxError> {
    let lines: Vec<_> = fs::read_to_string(corpus)?.lines().take(100).map(Text::from).collect();
    let ssc = StreamingContext::new(conf(), Duration::from_millis(interval_ms))?;
    let batches = completed_batches(&ssc);
    let mut batches_left = count;
    word_counts(&ssc.queue_stream(vec![lines; count])).foreach_batch(move |_, counts| {
        let words: u64 = counts.iter().map(|(_, count)| count).sum();
        batches_left = batches_left.saturating_sub(1);
        if batches_left > 0 && words != 1000 {
            return Err(format!("a batch has {words} words").into());
        }
        Ok(())
    });

    ssc.start()?;
    let delays: Vec<_> = batches.iter().take(count).map(|batch| delay_ms(&batch)).collect();
    ssc.stop_now()?;
    let last_tenth = &delays[count - count / 10..];
    Ok(format!("{} last_tenth_p50={:.4}", spread(&delays), percentile(last_tenth, 0.5)))
}

pub(crate) fn timer() -> Result<String, BoxError> {
    let (sender, lateness_ms) = mpsc::channel();
    let timer = RecurringTimer::new(SystemClock, SECOND / 100, "lateness", move |tick| {
        let _ = sender.send(SystemClock.now().since(tick).as_secs_f64() * 1e3);
    })?;
    timer.start()?;
    let cpu = cpu_percent(10 * SECOND);
    timer.stop(Stop::Now)?;
    Ok(format!("{} cpu_percent={cpu:.3}", spread(&Vec::from_iter(lateness_ms))))
}

pub(crate) fn idle() -> Result<String, BoxError> {
    let _job = SocketJob::start()?;
    Ok(format!("cpu_percent={:.3} rss_mb={:.1}", cpu_percent(10 * SECOND), resident_mb()))
}

/// Drains `files` small files, and then watches them for a while.
pub(crate) fn many_files(files: u64) -> Result<String, BoxError> {
    let dir = tempfile::tempdir()?;
    for number in 0..files {
        fs::write(dir.path().join(number.to_string()), "five words on each line\n")?;
    }
    let ssc = StreamingContext::new(conf(), SECOND)?;
    let total = Total::of(&word_counts(&ssc.text_file_stream(dir.path())));
    let batches = completed_batches(&ssc);

    let began = Instant::now();
    ssc.start()?;
    wait_for_sum(&batches, &total, 5 * files);
    let secs = began.elapsed().as_secs_f64();
    sleep(20 * SECOND);
    let cpu = cpu_percent(40 * SECOND);
    let sum = total.get().sum;
    Ok(format!("secs={secs:.2} cpu_percent={cpu:.2} peak_mb={:.1} sum={sum}", peak_mb()))
}

/// Holds every line of some copies of the corpus for an output, under an hourly interval.
pub(crate) fn backlog(corpus: &str, copies: u64) -> Result<String, BoxError> {
    let beside_corpus = Path::new(corpus).parent().ok_or("the corpus is in no directory")?;
    let dir = tempfile::tempdir_in(beside_corpus)?;
    for number in 0..copies {
        fs::copy(corpus, dir.path().join(number.to_string()))?;
    }
    let ssc = StreamingContext::new(conf().drain(true), 3600 * SECOND)?;

    let began = Instant::now();
    let batches = completed_batches(&ssc);
    ssc.text_file_stream(dir.path()).foreach_batch(|_, _| Ok(()));
    ssc.start()?;
    ssc.await_termination()?;
    let secs = began.elapsed().as_secs_f64();
    let sum: u64 = batches.iter().map(|batch| batch.records).sum();
    Ok(format!("secs={secs:.2} peak_mb={:.1} sum={sum}", peak_mb()))
}

/// A source that could send 1 GB a second, and a sink that takes 100 MB.
pub(crate) fn overload(record_bytes: usize, seconds: u32) -> Result<String, BoxError> {
    let ssc = StreamingContext::new(conf(), SECOND / 10)?;
    let server = TcpListener::bind("127.0.0.1:0")?;
    let batches = completed_batches(&ssc);
    let lines = ssc.socket_text_stream("127.0.0.1", server.local_addr()?.port());
    lines.foreach_batch(move |_, records| {
        sleep(Duration::from_nanos(10 * (records.len() * record_bytes) as u64));
        Ok(())
    });
    ssc.start()?;

    let (mut client, _) = server.accept()?;
    let began = Instant::now();
    let records_per_megabyte = 1_000_000 / record_bytes;
    let megabyte = format!("{}\n", "x".repeat(record_bytes - 1)).repeat(records_per_megabyte);
    let mut sent = 0;
    while began.elapsed() < seconds * SECOND {
        client.write_all(megabyte.as_bytes())?;
        sent += records_per_megabyte as u64;
        sleep(SECOND / 2000);
    }
    drop(client);

    let mut received = 0;
    let mut delays = Vec::new();
    while received < sent {
        let batch = batches.recv_timeout(60 * SECOND)?;
        received += batch.records;
        delays.push(delay_ms(&batch));
    }
    let max_delay_ms = percentile(&delays, 1.0);
    let lost = sent as i64 - received as i64;
    Ok(format!("peak_mb={:.1} max_delay_ms={max_delay_ms:.0} lost={lost}", peak_mb()))
}
