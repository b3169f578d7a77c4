//! Running totals from topic to topic, while brokers, jobs and their processes are killed.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::process::{Child, Command};
use std::time::Duration;

use fastrand::Rng;
use rdkafka::producer::BaseProducer;
use tempfile::TempDir;

use crate::broker::*;

const LINE_PARTITIONS: i32 = 3;
const TOTAL_PARTITIONS: i32 = 4;

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Writes words, and counts them.
struct Feeder {
    topic: Topic,
    producer: BaseProducer,
    rng: Rng,
    expected: BTreeMap<String, u64>,
}

impl Feeder {
    fn new(topic: Topic) -> Self {
        let producer = client(&[("enable.idempotence", "true")]);
        Self { topic, producer, rng: Rng::with_seed(1), expected: BTreeMap::new() }
    }

    /// A later total would hide one that was lost, so some words come only once.
    fn feed(&mut self) {
        let mut words = Vec::from_iter((0..40).map(|_| format!("w{}", self.rng.u8(..40))));
        words.extend((0..10).map(|_| format!("once{}", self.rng.u64(..))));
        for word in &words {
            *self.expected.entry(word.clone()).or_default() += 1;
        }
        let rng = &mut self.rng;
        send(
            &self.producer,
            words.iter().map(|word| self.topic.record(rng.i32(0..LINE_PARTITIONS), word)),
        );
    }
}

/// `kafka_word_count`, as one or more processes.
struct Job {
    lines: Topic,
    totals: Topic,
    flags: &'static [&'static str],
    checkpoint: TempDir,
    /// Each with the command that started it.
    processes: Vec<(Command, KilledOnDrop)>,
}

impl Job {
    fn new(lines: Topic, totals: &'static str, flags: &'static [&'static str]) -> Self {
        let totals = Topic::new(totals, TOTAL_PARTITIONS, &[]);
        Self {
            lines,
            totals,
            flags,
            checkpoint: tempfile::tempdir().unwrap(),
            processes: Vec::new(),
        }
    }

    fn command(&self, workers: usize) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kafka_word_count"));
        command.arg(brokers()).args([self.lines.0, "--to", self.totals.0, "--batch", "50ms"]);
        command.args(self.flags).arg("--workers").arg(workers.to_string());
        command.arg("--checkpoint").arg(self.checkpoint.path());
        command.env("RUST_LOG", std::env::var("RUST_LOG").unwrap_or("off".into()));
        command.env("MICROBEAT_SECRET", "a secret for one test only");
        command
    }

    /// Kills all of it, and starts it in another size.
    fn restart(&mut self, processes: usize, workers: usize) {
        self.processes.clear();
        let ports =
            Vec::from_iter((0..processes).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let peers =
            Vec::from_iter(ports.into_iter().map(|port| port.local_addr().unwrap().to_string()));
        for index in 0..processes {
            let mut command = self.command(workers);
            if processes > 1 {
                command.args(["--peers", &peers.join(","), "--process", &index.to_string()]);
            }
            let child = KilledOnDrop(command.spawn().unwrap());
            self.processes.push((command, child));
        }
    }

    fn restart_process(&mut self, rng: &mut Rng) {
        let index = rng.usize(..self.processes.len());
        let (command, child) = &mut self.processes[index];
        child.0.kill().and_then(|()| child.0.wait()).unwrap();
        *child = KilledOnDrop(command.spawn().unwrap());
    }

    fn await_progress(&mut self, feeder: &mut Feeder) {
        let mut first_seen = None;
        eventually(|| {
            feeder.feed();
            for (_, child) in &mut self.processes {
                assert_eq!(
                    child.0.try_wait().unwrap(),
                    None,
                    "the job for {} has ended",
                    self.totals.0
                );
            }
            let Some(end) = self.totals.end(0) else { return false };
            // An abort alone moves the end by a little.
            end > *first_seen.get_or_insert(end) + 20
        });
    }

    fn drain_and_check(mut self, expected: &BTreeMap<String, u64>) {
        self.processes.clear();
        assert!(self.command(2).arg("--drain").status().unwrap().success());
        let mut seen = BTreeMap::new();
        for (word, total) in (0..TOTAL_PARTITIONS).flat_map(|partition| self.totals.read(partition))
        {
            let total: u64 = total.unwrap().parse().unwrap();
            assert!(seen.insert(word.clone(), total) < Some(total), "{word} came twice at {total}");
        }
        assert!(seen == *expected, "{} has other totals than were written", self.totals.0);
    }
}

#[test]
fn totals_are_exact_after_50_kills_of_the_job() {
    let mut feeder = Feeder::new(Topic::new("lines", LINE_PARTITIONS, &[]));
    let mut job = Job::new(feeder.topic, "totals", &[]);
    let mut rng = Rng::with_seed(1);
    for kill in 0..50 {
        job.restart(1, rng.usize(1..4));
        // Most runs live until they have committed something, and the others die while starting.
        if kill % 5 != 0 {
            job.await_progress(&mut feeder);
        }
        feeder.feed();
        std::thread::sleep(Duration::from_millis(rng.u64(..200)));
    }
    job.drain_and_check(&feeder.expected);
}

#[test]
fn totals_are_exact_after_30_rounds_of_killing_a_broker_the_job_or_one_of_its_processes() {
    let mut feeder = Feeder::new(Topic::new("round-lines", LINE_PARTITIONS, &[]));
    let mut jobs = [
        Job::new(feeder.topic, "from-one", &[]),
        Job::new(feeder.topic, "from-all-workers", &["--on-all-workers"]),
    ];
    let mut rng = Rng::with_seed(1);
    for round in 0..30 {
        println!("round {round}");
        let mut down = None;
        match round % 5 {
            0 | 3 => {
                for job in &mut jobs {
                    job.restart(rng.usize(1 + usize::from(round % 5 == 0)..4), rng.usize(1..3));
                }
            }
            2 => down = Some(NODES[round % NODES.len()].kill()),
            _ => {
                for job in &mut jobs {
                    job.restart_process(&mut rng);
                }
            }
        }
        for job in &mut jobs {
            job.await_progress(&mut feeder);
        }
        if down.take().is_some() {
            await_full_replication();
        }
        feeder.feed();
        std::thread::sleep(Duration::from_millis(rng.u64(..100)));
    }
    for job in jobs {
        job.drain_and_check(&feeder.expected);
    }
}
