//! A job inside a tokio service: tasks send to it, read from it and wait for it, and none blocks.

use clap::Parser;
use microbeat::prelude::*;

/// Counts made-up requests inside a tokio service
#[derive(clap::Parser)]
struct Args {
    /// Serve the dashboard and /metrics there
    #[cfg(feature = "ui")]
    #[arg(long, value_name = "ADDR")]
    ui: Option<String>,
}

impl Args {
    fn conf(self) -> StreamingConf {
        #[cfg(feature = "ui")]
        if let Some(address) = &self.ui {
            return StreamingConf::new().ui(address);
        }
        StreamingConf::new()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let conf = Args::parse().conf().drain(true);
    let ssc = StreamingContext::new(conf, Duration::from_millis(200))?;
    let (requests, paths) = ssc.channel_stream::<String>();
    let mut hits = paths.count_by_value().to_channel(4);
    // Starting can take a while, if there is a checkpoint to load.
    let starter = ssc.clone();
    tokio::task::spawn_blocking(move || starter.start()).await??;

    // The input ends when this task drops the sender, and then the job drains.
    let server = tokio::spawn(async move {
        for path in ["/", "/docs", "/", "/pricing"].iter().cycle().take(12) {
            requests.send_async(path.to_string()).await?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok::<(), BoxError>(())
    });

    while let Some((batch, counts)) = hits.next_async().await {
        println!("{}: {counts:?}", batch.time);
    }
    ssc.terminated().await?;
    server.await?
}
