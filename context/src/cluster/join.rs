//! Brings all processes together for one run.
//!
//! Every follower calls process 0, the leader. The leader checks that they match, locks the
//! checkpoint, and gives the run its seed. Each follower then calls the followers below it, naming
//! that seed so that no link of an earlier attempt is taken for a new one. When all are ready, the
//! leader says go. If anything breaks on the way, all begin again.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use microbeat_dstream::{Peers, Settings};
use microbeat_scheduler::{Checkpoint, Storage};

use super::acceptor::{Acceptor, Caller};
use super::link::{Link, Side};
use super::message::{Hello, JoinMessage, Mismatch, Profile};
use super::probe;
use crate::conf::ClusterConf;
use crate::error::Error;
use crate::job::{Job, Run};

const LEADER: usize = 0;
const BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).without_max_times();
/// How often a process that waits for callers checks whether it should give up.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A handshake that failed will most likely fail again, so it is not repeated as eagerly.
const DELAY_AFTER_FAILED_HANDSHAKE: Duration = Duration::from_secs(2);

/// Why an attempt to join failed.
#[derive(Debug, thiserror::Error)]
enum JoinError {
    /// A process is missing or a link broke, so trying again may help.
    #[error("{0}")]
    Unreachable(String),
    /// The processes do not fit together.
    #[error("{0}")]
    Refused(String),
    /// The leader cannot open the checkpoint.
    #[error(transparent)]
    Checkpoint(Error),
}

/// The links to other processes, by their index.
type Links = BTreeMap<usize, Link>;

pub(super) struct Joiner<'a> {
    job: &'a Job,
    conf: &'a ClusterConf,
    acceptor: &'a Acceptor,
    /// Whether the cluster has formed before, and waits for a lost process to return.
    is_rejoining: bool,
    deadline: Cell<Option<Instant>>,
}

impl<'a> Joiner<'a> {
    /// Waits for the other processes for up to the join timeout.
    pub(super) fn at_start(job: &'a Job, acceptor: &'a Acceptor) -> Self {
        let conf = &job.conf.cluster;
        let deadline = Cell::new(Instant::now().checked_add(conf.join_timeout));
        Self { job, conf, acceptor, is_rejoining: false, deadline }
    }

    /// Waits for the other processes for as long as it takes.
    pub(super) fn after_loss(job: &'a Job, acceptor: &'a Acceptor) -> Self {
        let conf = &job.conf.cluster;
        Self { job, conf, acceptor, is_rejoining: true, deadline: Cell::new(None) }
    }

    /// Returns `None` if the job was stopped meanwhile.
    pub(super) fn join(&self) -> Result<Option<Run>, Error> {
        let attempt = || match self.conf.index {
            LEADER => self.join_as_leader(),
            _ => self.join_as_follower(),
        };
        let outcome = attempt
            .retry(BACKOFF)
            .when(|error| !self.is_final(error) && !self.is_stopping())
            .notify(|error, _delay| match error {
                JoinError::Refused(reason) => log::warn!("{reason}"),
                _ => log::debug!("joining again: {error}"),
            })
            .call();
        match outcome {
            Ok(run) => Ok(Some(run)),
            Err(JoinError::Checkpoint(error)) => Err(error),
            Err(_) if self.is_stopping() => Ok(None),
            Err(JoinError::Refused(reason)) => Err(Error::Cluster(reason)),
            Err(JoinError::Unreachable(reason)) => Err(Error::Cluster(format!(
                "could not join the cluster within {:?}: {reason}",
                self.conf.join_timeout
            ))),
        }
    }

    fn is_final(&self, error: &JoinError) -> bool {
        match error {
            JoinError::Unreachable(_) => self.is_overdue(),
            // A newcomer that does not fit must not end a job that waits for the right process.
            JoinError::Refused(_) => self.conf.index != LEADER || !self.is_rejoining,
            JoinError::Checkpoint(_) => true,
        }
    }

    fn join_as_leader(&self) -> Result<Run, JoinError> {
        let mut links = Links::new();
        let seed = Settings::random_seed();
        match self.assemble_followers(&mut links, seed) {
            Ok(checkpoint) => Ok(Run { peers: self.peers(links), seed, checkpoint }),
            Err(error) => {
                if self.is_final(&error) {
                    for link in links.values_mut() {
                        let _ = link.send(&JoinMessage::Refused(error.to_string()));
                    }
                }
                Err(error)
            }
        }
    }

    /// Returns the checkpoint still locked, so that no other job can take it before the run begins.
    fn assemble_followers(
        &self,
        links: &mut Links,
        seed: u64,
    ) -> Result<Option<Checkpoint>, JoinError> {
        self.accept_higher_processes(links, None, Duration::MAX)?;
        self.broadcast(links, &JoinMessage::AllPresent)?;
        let checkpoint = self
            .with_deadline_paused(|| self.job.open_checkpoint())
            .map_err(JoinError::Checkpoint)?;
        if let Some(storage) = self.job.storage.as_deref()
            && let Some(checkpoint) = &checkpoint
        {
            probe::write(storage, checkpoint, seed).map_err(unwritable(storage))?;
            let outcome = self.start_followers(links, seed);
            probe::remove_all(storage, checkpoint).map_err(unwritable(storage))?;
            outcome?;
        } else {
            self.start_followers(links, seed)?;
        }
        Ok(checkpoint)
    }

    fn start_followers(&self, links: &mut Links, seed: u64) -> Result<(), JoinError> {
        self.broadcast(links, &JoinMessage::Welcome { seed })?;
        for (&process, link) in links.iter_mut() {
            match link.receive_soon().map_err(self.unreachable(process))? {
                JoinMessage::Ready => {}
                other => return Err(unexpected(process, other)),
            }
        }
        self.broadcast(links, &JoinMessage::Go)
    }

    fn broadcast(&self, links: &mut Links, message: &JoinMessage) -> Result<(), JoinError> {
        for (&process, link) in links {
            link.send(message).map_err(self.unreachable(process))?;
        }
        Ok(())
    }

    fn join_as_follower(&self) -> Result<Run, JoinError> {
        let mut leader = self.call(LEADER, None)?;
        let seed = self.await_welcome(&mut leader)?;
        if let Some(storage) = self.job.storage.as_deref()
            && !probe::is_visible(storage, seed)
        {
            let reason = format!(
                "the checkpoint {} is not shared: {} does not see what process 0 wrote there",
                storage.locate(""),
                self.conf.describe(self.conf.index)
            );
            // The leader also removes its probe when an attempt breaks, so only its answer counts.
            leader.send(&JoinMessage::Refused(reason)).map_err(self.unreachable(LEADER))?;
            let answer = leader.receive_soon().map_err(self.unreachable(LEADER))?;
            return Err(unexpected(LEADER, answer));
        }

        let mut links = Links::new();
        for process in LEADER + 1..self.conf.index {
            links.insert(process, self.call(process, Some(seed))?);
        }
        self.accept_higher_processes(&mut links, Some(seed), self.conf.failure_timeout)?;

        leader.send(&JoinMessage::Ready).map_err(self.unreachable(LEADER))?;
        match leader.receive_soon().map_err(self.unreachable(LEADER))? {
            JoinMessage::Go => {}
            other => return Err(unexpected(LEADER, other)),
        }
        links.insert(LEADER, leader);
        Ok(Run { peers: self.peers(links), seed, checkpoint: None })
    }

    /// Returns the seed of the run.
    fn await_welcome(&self, leader: &mut Link) -> Result<u64, JoinError> {
        match leader.receive(|| self.should_give_up()).map_err(self.unreachable(LEADER))? {
            JoinMessage::AllPresent => {}
            other => return Err(unexpected(LEADER, other)),
        }
        let message = self.with_deadline_paused(|| leader.receive(|| self.is_stopping()));
        match message.map_err(self.unreachable(LEADER))? {
            JoinMessage::Welcome { seed } => Ok(seed),
            other => Err(unexpected(LEADER, other)),
        }
    }

    fn call(&self, process: usize, seed: Option<u64>) -> Result<Link, JoinError> {
        let conf = self.conf;
        let stream = connect(&conf.peers[process]).map_err(self.unreachable(process))?;
        let mut link =
            match Link::handshake(stream, Side::Caller, &conf.secret, conf.failure_timeout) {
                Ok(link) => link,
                Err(error) => {
                    let reason = format!(
                        "the handshake with {} failed, most likely because it has another \
                         secret: {error}",
                        conf.describe(process)
                    );
                    log::warn!("{reason}");
                    std::thread::sleep(DELAY_AFTER_FAILED_HANDSHAKE.min(conf.failure_timeout));
                    return Err(JoinError::Unreachable(reason));
                }
            };
        let hello = Hello { process: conf.index, seed, profile: Profile::of(self.job) };
        link.send(&hello).map_err(self.unreachable(process))?;
        Ok(link)
    }

    /// Adds a link from each process above this one. Only callers that name `seed` count.
    fn accept_higher_processes(
        &self,
        links: &mut Links,
        seed: Option<u64>,
        timeout: Duration,
    ) -> Result<(), JoinError> {
        let began = Instant::now();
        let profile = Profile::of(self.job);
        let expected = self.conf.index + 1..self.conf.peers.len();
        loop {
            let missing: Vec<String> = expected
                .clone()
                .filter(|process| !links.contains_key(process))
                .map(|process| self.conf.describe(process))
                .collect();
            if missing.is_empty() {
                return Ok(());
            }
            if self.should_give_up() || began.elapsed() > timeout {
                let missing = missing.join(" and ");
                return Err(JoinError::Unreachable(format!("{missing} never came")));
            }
            let Some(Caller { hello, link }) = self.acceptor.next_caller(POLL_INTERVAL) else {
                continue;
            };
            if let Some(mismatch) = profile.first_mismatch(&hello.profile) {
                self.refuse(hello.process, link, mismatch)?;
            } else if hello.seed == seed && expected.contains(&hello.process) {
                links.insert(hello.process, link);
            }
        }
    }

    /// Tells a caller why it does not fit. That fails a first start, but not a wait after a loss.
    fn refuse(&self, process: usize, mut link: Link, mismatch: Mismatch) -> Result<(), JoinError> {
        let Mismatch { name, ours, theirs } = mismatch;
        let reason = format!(
            "{} has a different {name} from {}: {theirs}, not {ours}",
            self.conf.describe(process),
            self.conf.describe(self.conf.index)
        );
        let _ = link.send(&JoinMessage::Refused(reason.clone()));
        if !self.is_rejoining {
            return Err(JoinError::Refused(reason));
        }
        log::warn!("{reason}");
        Ok(())
    }

    fn peers(&self, links: Links) -> Peers {
        let links = links.into_iter().map(|(process, link)| microbeat_dstream::Link {
            peer: self.conf.describe(process),
            reader: Box::new(link.reader),
            writer: Box::new(link.writer),
        });
        Peers { index: self.conf.index, links: links.collect() }
    }

    /// Opening the checkpoint does not count against the join timeout: `wait_for_checkpoint` may
    /// allow far longer.
    fn with_deadline_paused<T>(&self, wait: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = wait();
        if let Some(deadline) = self.deadline.get() {
            self.deadline.set(deadline.checked_add(began.elapsed()));
        }
        outcome
    }

    fn should_give_up(&self) -> bool {
        self.is_stopping() || self.is_overdue()
    }

    fn is_stopping(&self) -> bool {
        self.job.lifecycle.control().requested_stop().is_some()
    }

    fn is_overdue(&self) -> bool {
        self.deadline.get().is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn unreachable(&self, process: usize) -> impl FnOnce(io::Error) -> JoinError {
        move |error| JoinError::Unreachable(format!("{}: {error}", self.conf.describe(process)))
    }
}

fn unwritable(storage: &dyn Storage) -> impl FnOnce(io::Error) -> JoinError {
    move |error| JoinError::Refused(format!("cannot write in {}: {error}", storage.locate("")))
}

/// The error for a message from `process` that is not the next one of the protocol.
fn unexpected(process: usize, message: JoinMessage) -> JoinError {
    match message {
        JoinMessage::Refused(reason) => JoinError::Refused(reason),
        _ => JoinError::Unreachable(format!("process {process} spoke out of turn")),
    }
}

/// Tries each address that the name resolves to.
fn connect(name: &str) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("the name has no address");
    for address in name.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}
