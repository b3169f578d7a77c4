//! The settings, pipelines and observers that several modes share.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;

use microbeat::prelude::*;
use microbeat::{BatchInfo, Key};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Two workers, or one in each process of a cluster.
pub(crate) fn conf() -> StreamingConf {
    let is_in_cluster = std::env::var_os("MICROBEAT_PEERS").is_some();
    StreamingConf::new().workers(if is_in_cluster { 1 } else { 2 })
}

pub(crate) fn word_counts(lines: &DStream<Text>) -> DStream<(Text, u64)> {
    lines.flat_map(|line| line.words()).map(|word| (word, 1u64)).reduce_by_key(|a, b| a + b)
}

pub(crate) fn running_totals<K: Key>(counts: &DStream<(K, u64)>) -> DStream<(K, u64)> {
    let totals = counts.map_with_state(|key, count, total: &mut State<u64>| {
        *total.get_or_default() += count?;
        Some((key.clone(), *total.get()?))
    });
    totals.into()
}

pub(crate) fn completed_batches(ssc: &StreamingContext) -> mpsc::Receiver<BatchInfo> {
    let (sender, batches) = mpsc::channel();
    ssc.on_event(move |event| {
        if let Event::BatchCompleted(batch) = event {
            let _ = sender.send(batch.clone());
        }
    });
    batches
}

/// Asks for the dashboard's data as an open page does, until the job is gone.
pub(crate) fn poll_dashboard(address: SocketAddr, period: Duration) {
    std::thread::spawn(move || {
        while fetch_dashboard_data(address).is_ok() {
            std::thread::sleep(period);
        }
    });
}

fn fetch_dashboard_data(address: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /data.json HTTP/1.0\r\n\r\n")?;
    stream.read_to_end(&mut Vec::new())?;
    Ok(())
}
