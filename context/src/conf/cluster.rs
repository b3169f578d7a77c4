//! The settings of a cluster.

use std::env;
use std::time::Duration;

use crate::error::Error;

#[derive(Clone)]
pub(crate) struct ClusterConf {
    /// The address of every process, this one included.
    pub(crate) peers: Vec<String>,
    /// This process's place in `peers`.
    pub(crate) index: usize,
    pub(crate) secret: String,
    pub(crate) join_timeout: Duration,
    pub(crate) failure_timeout: Duration,
}

impl Default for ClusterConf {
    fn default() -> Self {
        Self {
            peers: Vec::new(),
            index: 0,
            secret: String::new(),
            join_timeout: Duration::from_secs(60),
            failure_timeout: Duration::from_secs(10),
        }
    }
}

impl ClusterConf {
    pub(crate) fn is_enabled(&self) -> bool {
        self.peers.len() > 1
    }

    /// What messages call a process.
    pub(crate) fn describe(&self, process: usize) -> String {
        match self.peers.get(process) {
            Some(address) => format!("process {process} at {address}"),
            None => format!("process {process}"),
        }
    }

    /// Fills in from the environment what the program has left open, and checks the result.
    pub(super) fn resolve(&mut self) -> Result<(), Error> {
        if self.peers.is_empty()
            && let Ok(peers) = env::var("MICROBEAT_PEERS")
        {
            self.peers = peers.split(',').map(|peer| peer.trim().to_owned()).collect();
            self.index = index_from_environment()?;
        }
        if self.secret.is_empty()
            && let Ok(secret) = env::var("MICROBEAT_SECRET")
        {
            // A secret that was read from a file often ends in a newline.
            self.secret = secret.trim().to_owned();
        }
        self.check()
    }

    fn check(&self) -> Result<(), Error> {
        if self.index >= self.peers.len().max(1) {
            return Err(Error::Conf(format!(
                "there is no process {} among {} peers: they count from 0",
                self.index,
                self.peers.len()
            )));
        }
        if let Some(peer) = self.peers.iter().find(|peer| !has_port(peer)) {
            return Err(Error::Conf(format!("a peer's address must be HOST:PORT, not {peer:?}")));
        }
        if self.is_enabled() && self.secret.is_empty() {
            return Err(Error::Conf(
                "a cluster needs a shared secret: set MICROBEAT_SECRET to a long random text"
                    .into(),
            ));
        }
        if self.failure_timeout.is_zero() {
            return Err(Error::Conf("the failure timeout must not be zero".into()));
        }
        Ok(())
    }
}

fn index_from_environment() -> Result<usize, Error> {
    let index = env::var("MICROBEAT_PROCESS").unwrap_or_default();
    index.trim().parse().map_err(|_| {
        Error::Conf(
            "MICROBEAT_PEERS is set, so MICROBEAT_PROCESS must be this process's index, from 0"
                .into(),
        )
    })
}

fn has_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}
