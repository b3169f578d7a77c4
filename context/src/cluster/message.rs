//! What processes say to each other while they join.

use std::collections::BTreeMap;

use blake2::{Blake2s256, Digest};
use serde::{Deserialize, Serialize};

use crate::job::Job;

/// The first message on a link, from the process that called.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) process: usize,
    /// The seed of the run. A call to process 0 has none, since process 0 chooses it.
    pub(super) seed: Option<u64>,
    pub(super) profile: Profile,
}

/// What passes between process 0, the leader, and each follower after its [`Hello`], in this order.
#[derive(Serialize, Deserialize)]
pub(super) enum JoinMessage {
    /// From the leader: all processes have called, and it is opening the checkpoint.
    AllPresent,
    /// From the leader: the followers may call each other.
    Welcome { seed: u64 },
    /// From a follower: it has a link to every process.
    Ready,
    /// From the leader: the run begins.
    Go,
    /// From either side, in place of any other message: why the run cannot begin.
    Refused(String),
}

/// What all processes of a cluster must have in common.
#[derive(Serialize, Deserialize)]
pub(super) struct Profile {
    /// The settings are kept by name, so that another version can still read and compare them.
    settings: BTreeMap<String, String>,
    graph_digest: String,
}

/// One thing in which two profiles differ.
pub(super) struct Mismatch<'a> {
    pub(super) name: &'a str,
    pub(super) ours: &'a str,
    pub(super) theirs: &'a str,
}

impl Profile {
    pub(super) fn of(job: &Job) -> Self {
        let checkpoint = if job.storage.is_some() { "on" } else { "off" };
        let settings = BTreeMap::from([
            ("version of microbeat".into(), env!("CARGO_PKG_VERSION").into()),
            ("number of processes".into(), job.conf.cluster.peers.len().to_string()),
            ("number of workers".into(), job.conf.engine.workers.to_string()),
            ("batch interval".into(), format!("{:?}", job.graph.plan().interval())),
            ("checkpoint setting".into(), checkpoint.into()),
        ]);
        let digest = Blake2s256::digest(job.graph.plan().shape());
        let graph_digest = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { settings, graph_digest }
    }

    pub(super) fn first_mismatch<'a>(&'a self, other: &'a Self) -> Option<Mismatch<'a>> {
        for (name, ours) in &self.settings {
            let theirs = other.settings.get(name).map_or("none", String::as_str);
            if theirs != ours {
                return Some(Mismatch { name, ours, theirs });
            }
        }
        // The graph comes last, because a different setting can show as a different graph too.
        if self.graph_digest != other.graph_digest {
            return Some(Mismatch {
                name: "graph",
                ours: &self.graph_digest,
                theirs: &other.graph_digest,
            });
        }
        None
    }
}
