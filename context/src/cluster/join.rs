//! Brings all processes together for one run.
//!
//! Everyone calls process 0, which checks that they match and gives the run its seed. The others then
//! call those below them, naming that seed so that no link of an earlier attempt is taken for a new
//! one. When all are ready, process 0 says go. If anything breaks on the way, all begin again.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use blake2::{Blake2s256, Digest};
use microbeat_dstream::Peers;
use serde::{Deserialize, Serialize};

use super::door::Door;
use super::link::Link;
use crate::Error;
use crate::driver::Job;

const RETRY: Duration = Duration::from_millis(50);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A refused handshake will be refused again, so it is not repeated as eagerly.
const AFTER_REFUSAL: Duration = Duration::from_secs(2);
const PROBE: &str = "shared-probe-";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    process: usize,
    /// When calling any process but the first.
    seed: Option<u64>,
    /// What all processes must agree on, by name.
    traits: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
enum Word {
    Welcome { seed: u64 },
    Ready,
    Go,
    Refused(String),
}

enum Setback {
    /// Trying again may help.
    Broken(String),
    Refused(String),
}

type Links = BTreeMap<usize, Link>;

pub(super) struct Joining<'a> {
    pub(super) job: &'a Job,
    pub(super) door: &'a Door,
    /// `None` when the job has run, and waits for a peer to return.
    pub(super) deadline: Option<Instant>,
}

impl Joining<'_> {
    /// The links and the seed of the run, or `None` if the job was stopped meanwhile.
    pub(super) fn join(&self, fresh_seed: impl Fn() -> u64) -> Result<Option<(Peers, u64)>, Error> {
        let conf = &self.job.conf.cluster;
        loop {
            match if conf.index == 0 { self.gather(fresh_seed()) } else { self.attend() } {
                Ok((links, seed)) => {
                    let open = |(process, link): (usize, Link)| microbeat_dstream::Link {
                        peer: conf.name(process),
                        reader: Box::new(link.reader),
                        writer: Box::new(link.writer),
                    };
                    return Ok(Some((
                        Peers { index: conf.index, links: links.into_iter().map(open).collect() },
                        seed,
                    )));
                }
                Err(_) if self.job.lifecycle.scheduler.requested_stop().is_some() => {
                    return Ok(None);
                }
                Err(Setback::Refused(why)) if conf.index > 0 || self.deadline.is_some() => {
                    return Err(Error::Cluster(why));
                }
                Err(Setback::Broken(why)) if self.gives_up() => {
                    return Err(Error::Cluster(format!(
                        "could not join the cluster within {:?}: {why}",
                        conf.join_timeout
                    )));
                }
                Err(Setback::Refused(why)) => log::warn!("{why}"),
                Err(Setback::Broken(why)) => log::debug!("joining again: {why}"),
            }
            std::thread::sleep(RETRY);
        }
    }

    fn gives_up(&self) -> bool {
        self.job.lifecycle.scheduler.requested_stop().is_some()
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn hello(&self, seed: Option<u64>) -> Hello {
        let Job { conf, plan, storage, .. } = self.job;
        let graph: String = Blake2s256::digest(plan.shape())
            .iter()
            .take(8)
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let traits = [
            ("version of microbeat", env!("CARGO_PKG_VERSION").to_owned()),
            ("number of processes", conf.cluster.peers.len().to_string()),
            ("number of workers", conf.engine.workers.to_string()),
            ("batch interval", format!("{:?}", plan.interval())),
            ("checkpoint setting", if storage.is_some() { "on" } else { "off" }.to_owned()),
            ("graph", graph),
        ];
        Hello {
            process: conf.cluster.index,
            seed,
            traits: traits.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        }
    }

    fn broken(&self, process: usize) -> impl Fn(io::Error) -> Setback {
        let peer = self.job.conf.cluster.name(process);
        move |error| Setback::Broken(format!("{peer}: {error}"))
    }

    /// Adds a link from each process above this one, unless `impatient` ends the wait.
    fn admit(
        &self,
        links: &mut Links,
        seed: Option<u64>,
        impatient: impl Fn() -> bool,
    ) -> Result<(), Setback> {
        let (conf, ours) = (&self.job.conf.cluster, self.hello(seed));
        let expected = conf.index + 1..conf.peers.len();
        while expected.clone().any(|process| !links.contains_key(&process)) {
            if self.gives_up() || impatient() {
                let missing: Vec<_> = expected
                    .filter(|process| !links.contains_key(process))
                    .map(|process| conf.name(process))
                    .collect();
                return Err(Setback::Broken(format!("{} never came", missing.join(" and "))));
            }
            let Ok((theirs, mut link)) = self.door.arrivals.recv_timeout(RETRY) else { continue };
            // The graph comes last, because another difference can show as one in the graph.
            let differences =
                ours.traits.iter().filter(|&(name, value)| theirs.traits.get(name) != Some(value));
            if let Some((name, value)) = differences.min_by_key(|(name, _)| *name == "graph") {
                let (process, other) =
                    (theirs.process, theirs.traits.get(name).map_or("none", String::as_str));
                let peer = if expected.contains(&process) {
                    conf.name(process)
                } else {
                    format!("process {process}")
                };
                let why = format!(
                    "{peer} has a different {name} from {}: {other}, not {value}",
                    conf.name(conf.index)
                );
                let _ = link.send(&Word::Refused(why.clone()));
                if self.deadline.is_some() {
                    return Err(Setback::Refused(why));
                }
                log::warn!("{why}");
            } else if theirs.seed == seed && expected.contains(&theirs.process) {
                links.insert(theirs.process, link);
            }
        }
        Ok(())
    }

    fn call(&self, process: usize, seed: Option<u64>) -> Result<Link, Setback> {
        let conf = &self.job.conf.cluster;
        let stream = crate::io::connect(&conf.peers[process], CONNECT_TIMEOUT)
            .map_err(self.broken(process))?;
        let mut link = Link::handshake(stream, &conf.secret, true, conf.failure_timeout).map_err(|error| {
            let why = format!("the handshake with {} failed, most likely because it has another secret: {error}", conf.name(process));
            log::warn!("{why}");
            std::thread::sleep(AFTER_REFUSAL.min(conf.failure_timeout));
            Setback::Broken(why)
        })?;
        link.send(&self.hello(seed)).map(|()| link).map_err(self.broken(process))
    }

    /// Process 0's part.
    fn gather(&self, seed: u64) -> Result<(Links, u64), Setback> {
        let mut links = Links::new();
        let outcome = self
            .admit(&mut links, None, || false)
            .and_then(|()| self.with_probe(seed, || self.start_all(&mut links, seed)));
        let failure = match &outcome {
            Err(Setback::Refused(why)) => Some(why).filter(|_| self.deadline.is_some()),
            Err(Setback::Broken(why)) => Some(why)
                .filter(|_| self.deadline.is_some_and(|deadline| Instant::now() >= deadline)),
            Ok(()) => None,
        };
        failure.into_iter().for_each(|why| {
            links.values_mut().for_each(|link| drop(link.send(&Word::Refused(why.clone()))))
        });
        outcome.map(|()| (links, seed))
    }

    fn start_all(&self, links: &mut Links, seed: u64) -> Result<(), Setback> {
        let tell_all = |links: &mut Links, word| {
            links
                .iter_mut()
                .try_for_each(|(&process, link)| link.send(&word).map_err(self.broken(process)))
        };
        tell_all(links, Word::Welcome { seed })?;
        for (&process, link) in links.iter_mut() {
            if let Word::Refused(why) = link.receive_soon().map_err(self.broken(process))? {
                return Err(Setback::Refused(why));
            }
        }
        tell_all(links, Word::Go)
    }

    /// Keeps a file in the checkpoint while `act` runs, for the others to look for.
    fn with_probe(
        &self,
        seed: u64,
        act: impl FnOnce() -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        let Some(storage) = &self.job.storage else { return act() };
        let unwritable =
            |error| Setback::Refused(format!("cannot write in {}: {error}", storage.locate("")));
        // Taking the lock makes the directory.
        storage
            .try_lock()
            .and_then(|_| storage.create(&format!("{PROBE}{seed}"), &[]))
            .map_err(unwritable)?;
        let outcome = act();
        let names = storage.list().map_err(unwritable)?;
        names
            .iter()
            .filter(|name| name.starts_with(PROBE))
            .try_for_each(|name| storage.delete(name))
            .map_err(unwritable)
            .and(outcome)
    }

    /// The part of every other process.
    fn attend(&self) -> Result<(Links, u64), Setback> {
        let conf = &self.job.conf.cluster;
        let mut first = self.call(0, None)?;
        let seed = match first.receive(|| self.gives_up()).map_err(self.broken(0))? {
            Word::Welcome { seed } => seed,
            Word::Refused(why) => return Err(Setback::Refused(why)),
            _ => return Err(Setback::Broken("process 0 spoke out of turn".into())),
        };
        if let Some(storage) = &self.job.storage
            && storage.read(&format!("{PROBE}{seed}")).is_err()
        {
            let why = format!(
                "the checkpoint {} is not shared: {} does not see what process 0 wrote there",
                storage.locate(""),
                conf.name(conf.index)
            );
            // Process 0 takes its probe away if the attempt fails, so only its answer is the verdict.
            first.send(&Word::Refused(why)).map_err(self.broken(0))?;
        } else {
            let mut links = (1..conf.index)
                .map(|process| Ok((process, self.call(process, Some(seed))?)))
                .collect::<Result<Links, _>>()?;
            let began = Instant::now();
            self.admit(&mut links, Some(seed), || began.elapsed() > conf.failure_timeout)?;
            first.send(&Word::Ready).map_err(self.broken(0))?;
            return self
                .await_go(first)
                .map(|first| (links.into_iter().chain([(0, first)]).collect(), seed));
        }
        self.await_go(first).and(Err(Setback::Broken("process 0 spoke out of turn".into())))
    }

    fn await_go(&self, mut first: Link) -> Result<Link, Setback> {
        match first.receive_soon().map_err(self.broken(0))? {
            Word::Refused(why) => Err(Setback::Refused(why)),
            _ => Ok(first),
        }
    }
}
