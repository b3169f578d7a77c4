//! Jobs under the system's clock: throughput through a socket, delays, and the cost of doing nothing.

use std::io::Write;
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::{BatchInfo, Clock, SystemClock};
use microbeat_timer::{RecurringTimer, Stop};

use crate::digest::Total;
use crate::files::word_counts;
use crate::{SECOND, conf};
use xtask_bench::{cpu_percent, peak_mb, percentile, resident_mb, spread};

pub(crate) fn completed(ssc: &StreamingContext) -> mpsc::Receiver<BatchInfo> {
    let (send, batches) = mpsc::channel();
    ssc.add_streaming_listener(move |event: &Event| {
        if let Event::BatchCompleted(batch) = event {
            let _ = send.send(batch.clone());
        }
    });
    batches
}

pub(crate) fn delay_ms(batch: &BatchInfo) -> f64 {
    batch.total_delay().as_secs_f64() * 1e3
}

/// Word count at 1 s batches, and the other end of its socket.
fn socket_job() -> Result<(StreamingContext, Total, std::net::TcpStream), BoxError> {
    let (ssc, server) = (StreamingContext::new(conf(), SECOND)?, TcpListener::bind("127.0.0.1:0")?);
    let total =
        Total::of(&word_counts(&ssc.socket_text_stream("127.0.0.1", server.local_addr()?.port())));
    ssc.start()?;
    Ok((ssc, total, server.accept()?.0))
}

/// As for Spark, the time runs until the batch that has the last word is complete.
pub(crate) fn socket(corpus: &str, copies: u64, words_per_copy: u64) -> Result<String, BoxError> {
    let (ssc, total, mut client) = socket_job()?;
    let (batches, began) = (completed(&ssc), Instant::now());
    (0..copies).try_for_each(|_| {
        std::io::copy(&mut std::fs::File::open(corpus)?, &mut client).map(drop)
    })?;
    let words = copies * words_per_copy;
    batches.iter().find(|_| total.get().sum >= words);
    let (sum, secs) = (total.get().sum, began.elapsed().as_secs_f64());
    Ok(format!("words_per_s={:.0} sum={sum} peak_mb={:.1}", sum as f64 / secs, peak_mb()))
}

/// Sends ten-word lines every 10 ms.
pub(crate) fn steady(
    corpus: &str,
    words_per_second: usize,
    seconds: usize,
) -> Result<String, BoxError> {
    let text = std::fs::read_to_string(corpus)?;
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let portions: Vec<_> = lines.chunks_exact(words_per_second / 1000).map(<[_]>::concat).collect();
    let (ssc, total, mut client) = socket_job()?;
    let (batches, began) = (completed(&ssc), Instant::now());
    for (n, portion) in (1..).zip(portions.iter().cycle().take(100 * seconds)) {
        client.write_all(portion.as_bytes())?;
        std::thread::sleep((SECOND / 100 * n).saturating_sub(began.elapsed()));
    }
    let delays: Vec<_> = batches.try_iter().skip(1).map(|batch| delay_ms(&batch)).collect();
    ssc.stop_gracefully()?;
    Ok(format!("{} sum={}", spread(&delays), total.get().sum))
}

pub(crate) fn latency(corpus: &str, interval_ms: u64, count: usize) -> Result<String, BoxError> {
    let lines: Vec<_> =
        std::fs::read_to_string(corpus)?.lines().take(100).map(Text::from).collect();
    let ssc = StreamingContext::new(conf(), Duration::from_millis(interval_ms))?;
    let (batches, mut left) = (completed(&ssc), count);
    word_counts(&ssc.queue_stream(vec![lines; count])).foreach_batch(move |_, counts| {
        let words: u64 = counts.iter().map(|(_, count)| count).sum();
        left = left.saturating_sub(1);
        if left == 0 || words == 1000 {
            Ok(())
        } else {
            Err(format!("a batch has {words} words").into())
        }
    });
    ssc.start()?;
    let delays: Vec<_> = batches.iter().take(count).map(|batch| delay_ms(&batch)).collect();
    ssc.stop_now()?;
    Ok(format!(
        "{} last_tenth_p50={:.4}",
        spread(&delays),
        percentile(&delays[count - count / 10..], 0.5)
    ))
}

pub(crate) fn timer() -> Result<String, BoxError> {
    let (send, lateness) = mpsc::channel();
    let timer = RecurringTimer::new(SystemClock, SECOND / 100, "lateness", move |tick| {
        _ = send.send(SystemClock.now().since(tick).as_secs_f64() * 1e3)
    })?;
    timer.start()?;
    let cpu = cpu_percent(10 * SECOND);
    timer.stop(Stop::Now)?;
    Ok(format!("{} cpu_percent={cpu:.3}", spread(&Vec::from_iter(lateness))))
}

pub(crate) fn idle() -> Result<String, BoxError> {
    let _job = socket_job()?;
    Ok(format!("cpu_percent={:.3} rss_mb={:.1}", cpu_percent(10 * SECOND), resident_mb()))
}

/// Drains `files` small files, and then watches them for a while.
pub(crate) fn many_files(files: u64) -> Result<String, BoxError> {
    let (dir, ssc) = (tempfile::tempdir()?, StreamingContext::new(conf(), SECOND)?);
    (0..files).try_for_each(|n| {
        std::fs::write(dir.path().join(n.to_string()), "five words on each line\n")
    })?;
    let (total, batches, began) = (
        Total::of(&word_counts(&ssc.text_file_stream(dir.path()))),
        completed(&ssc),
        Instant::now(),
    );
    ssc.start()?;
    batches.iter().find(|_| total.get().sum >= 5 * files);
    let secs = began.elapsed().as_secs_f64();
    std::thread::sleep(20 * SECOND);
    Ok(format!(
        "secs={secs:.2} cpu_percent={:.2} peak_mb={:.1} sum={}",
        cpu_percent(40 * SECOND),
        peak_mb(),
        total.get().sum
    ))
}

/// Holds every line of some copies of the corpus for an output, under an hourly interval.
pub(crate) fn backlog(corpus: &str, copies: u64) -> Result<String, BoxError> {
    let dir = tempfile::tempdir_in(
        std::path::Path::new(corpus).parent().ok_or("the corpus is in a directory")?,
    )?;
    (0..copies)
        .try_for_each(|n| std::fs::copy(corpus, dir.path().join(n.to_string())).map(drop))?;
    let (ssc, began) = (StreamingContext::new(conf().drain(true), 3600 * SECOND)?, Instant::now());
    let batches = completed(&ssc);
    ssc.text_file_stream(dir.path()).foreach_batch(|_, _| Ok(()));
    ssc.start().and_then(|()| ssc.await_termination())?;
    Ok(format!(
        "secs={:.2} peak_mb={:.1} sum={}",
        began.elapsed().as_secs_f64(),
        peak_mb(),
        batches.iter().map(|batch| batch.records).sum::<u64>()
    ))
}

/// A source that could send 1 GB a second, and a sink that takes 100 MB.
pub(crate) fn overload(record_bytes: usize, seconds: u32) -> Result<String, BoxError> {
    let (ssc, server) =
        (StreamingContext::new(conf(), SECOND / 10)?, TcpListener::bind("127.0.0.1:0")?);
    let batches = completed(&ssc);
    ssc.socket_text_stream("127.0.0.1", server.local_addr()?.port()).foreach_batch(
        move |_, records| {
            std::thread::sleep(Duration::from_nanos(10 * (records.len() * record_bytes) as u64));
            Ok(())
        },
    );
    ssc.start()?;
    let (mut client, began, mut sent) = (server.accept()?.0, Instant::now(), 0);
    let megabyte = format!("{}\n", "x".repeat(record_bytes - 1)).repeat(1_000_000 / record_bytes);
    while began.elapsed() < seconds * SECOND {
        client.write_all(megabyte.as_bytes())?;
        sent += (1_000_000 / record_bytes) as u64;
        std::thread::sleep(SECOND / 2000);
    }
    drop(client);
    let (mut received, mut delays) = (0, Vec::new());
    while received < sent {
        let batch = batches.recv_timeout(60 * SECOND)?;
        received += batch.records;
        delays.push(delay_ms(&batch));
    }
    Ok(format!(
        "peak_mb={:.1} max_delay_ms={:.0} lost={}",
        peak_mb(),
        percentile(&delays, 1.0),
        sent as i64 - received as i64
    ))
}
