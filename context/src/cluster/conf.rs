use std::time::Duration;

use crate::{Error, StreamingConf};

#[derive(Clone)]
pub(crate) struct ClusterConf {
    pub(crate) peers: Vec<String>,
    pub(crate) index: usize,
    pub(super) secret: String,
    pub(super) join_timeout: Duration,
    pub(super) failure_timeout: Duration,
}

impl Default for ClusterConf {
    fn default() -> Self {
        let (join_timeout, failure_timeout) = (Duration::from_secs(60), Duration::from_secs(10));
        Self { peers: Vec::new(), index: 0, secret: String::new(), join_timeout, failure_timeout }
    }
}

impl ClusterConf {
    pub(crate) fn is_on(&self) -> bool {
        self.peers.len() > 1
    }

    pub(super) fn name(&self, process: usize) -> String {
        format!("process {process} at {}", self.peers[process])
    }

    /// Fills in from the environment what the program has left open.
    pub(crate) fn resolve(&mut self) -> Result<(), Error> {
        let (variable, refuse) =
            (|name| std::env::var(name).ok(), |problem: String| Err(Error::Conf(problem)));
        if self.peers.is_empty()
            && let Some(peers) = variable("MICROBEAT_PEERS")
        {
            self.peers = peers.split(',').map(|peer| peer.trim().to_owned()).collect();
            let Some(index) =
                variable("MICROBEAT_PROCESS").and_then(|index| index.trim().parse().ok())
            else {
                return refuse("MICROBEAT_PEERS is set, so MICROBEAT_PROCESS must be this process's index, from 0".into());
            };
            self.index = index;
        }
        if self.secret.is_empty() {
            // A secret that was read from a file often ends in a newline.
            self.secret = variable("MICROBEAT_SECRET").unwrap_or_default().trim().to_owned();
        }
        let has_port = |peer: &&String| {
            peer.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        if self.index >= self.peers.len().max(1) {
            refuse(format!(
                "there is no process {} among {} peers: they count from 0",
                self.index,
                self.peers.len()
            ))
        } else if let Some(peer) = self.peers.iter().find(|peer| !has_port(peer)) {
            refuse(format!("a peer's address must be HOST:PORT, not {peer:?}"))
        } else if self.is_on() && self.secret.is_empty() {
            refuse(
                "a cluster needs a shared secret: set MICROBEAT_SECRET to a long random text"
                    .into(),
            )
        } else if self.failure_timeout.is_zero() {
            refuse("the failure timeout must not be zero".into())
        } else {
            Ok(())
        }
    }
}

impl StreamingConf {
    /// Runs as process `index` of those at `peers`, each given as `HOST:PORT`. All must run the
    /// same graph with the same number of workers. By default these come from `MICROBEAT_PEERS`,
    /// with commas between them, and `MICROBEAT_PROCESS`.
    pub fn cluster(mut self, peers: impl IntoIterator<Item: ToString>, index: usize) -> Self {
        (self.cluster.peers, self.cluster.index) =
            (peers.into_iter().map(|peer| peer.to_string()).collect(), index);
        self
    }

    /// What the processes know each other by, and encrypt with. By default, `MICROBEAT_SECRET`.
    /// Make it long and random: whoever records a handshake can try guesses at leisure.
    pub fn cluster_secret(mut self, secret: impl Into<String>) -> Self {
        self.cluster.secret = secret.into();
        self
    }

    /// How long `start` waits for the other processes. By default, a minute.
    pub fn join_timeout(mut self, timeout: Duration) -> Self {
        self.cluster.join_timeout = timeout;
        self
    }

    /// A process that is silent for this long counts as lost. A busy one is not silent. By default,
    /// ten seconds.
    pub fn failure_timeout(mut self, timeout: Duration) -> Self {
        self.cluster.failure_timeout = timeout;
        self
    }
}
