use std::io::IsTerminal;
use std::path::PathBuf;

use microbeat::prelude::*;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every example")]
pub(crate) struct Flags {
    /// The batch interval, such as 50ms, 2s, 10m or 1h
    #[arg(long, value_name = "D", default_value = "1s", value_parser = duration)]
    batch: Duration,
    /// Worker threads in this process [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// Save every record in PREFIX-<batch time>/part-NNNNN instead of printing the first ten
    #[arg(long, value_name = "PREFIX")]
    pub(crate) out: Option<PathBuf>,
    /// Stop once the input is used up
    #[arg(long)]
    drain: bool,
    /// Keep checkpoints in DIR, and resume from them
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// Count and log bad and late records instead of stopping at the first
    #[arg(long)]
    skip_bad_records: bool,
    /// Serve the dashboard and /metrics there. Beyond loopback it needs MICROBEAT_UI_TOKEN
    #[cfg(feature = "ui")]
    #[arg(long, value_name = "ADDR")]
    ui: Option<String>,
    /// The addresses of all processes of a cluster. The shared secret is in MICROBEAT_SECRET
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "ADDR,ADDR,..", value_delimiter = ',', requires = "process")]
    peers: Vec<String>,
    /// Which of the peers this is, from 0
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "I", requires = "peers")]
    process: Option<usize>,
    /// How long a process of a cluster may be silent before it counts as lost
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration)]
    failure_timeout: Duration,
}

/// Parses a duration such as `50ms`, `2s`, `10m` or `1h`.
pub fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(text)
}

impl Flags {
    pub(crate) fn context(&self, name: &str) -> Result<StreamingContext, BoxError> {
        let mut conf = StreamingConf::new().app_name(name).stop_on_signals(true).drain(self.drain);
        if let Some(workers) = self.workers {
            conf = conf.workers(workers);
        }
        if self.skip_bad_records {
            conf = conf.on_bad_record(OnBadRecord::Skip);
        }
        #[cfg(feature = "ui")]
        if let Some(address) = &self.ui {
            conf = conf.ui(address);
        }
        #[cfg(feature = "cluster")]
        if let Some(process) = self.process {
            conf = conf.cluster(&self.peers, process).failure_timeout(self.failure_timeout);
        }
        let ssc = StreamingContext::new(conf, self.batch)?;
        if let Some(dir) = &self.checkpoint {
            ssc.checkpoint(dir)?;
        }
        if self.drain && std::io::stderr().is_terminal() {
            ssc.add_streaming_listener(crate::progress::Progress::new());
        }
        Ok(ssc)
    }
}
