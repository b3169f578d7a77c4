//! Feeds an example without pause, and knows what its output must add up to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use fastrand::Rng;

use crate::error::Result;
use crate::process::Run;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Example {
    File,
    Stateful,
    Windowed,
    Events,
    Network,
}

impl Example {
    pub(super) const ALL: [Self; 5] =
        [Self::File, Self::Stateful, Self::Windowed, Self::Events, Self::Network];

    pub(super) fn name(self) -> &'static str {
        [
            "file_word_count",
            "stateful_word_count",
            "windowed_word_count",
            "event_counts",
            "network_word_count",
        ][self as usize]
    }
}

type Counts = BTreeMap<String, u64>;

pub(super) struct Workload {
    example: Example,
    dir: tempfile::TempDir,
    port: u16,
    stop: mpsc::Sender<()>,
    feeder: JoinHandle<Result<Counts>>,
}

fn event(second: u64, key: &str) -> String {
    format!(
        "{{\"time\":\"2020-01-{:02}T{:02}:{:02}:{:02}Z\",\"key\":\"{key}\"}}\n",
        1 + second / 86_400,
        second / 3600 % 24,
        second / 60 % 60,
        second % 60
    )
}

impl Workload {
    pub(super) fn start(example: Example, mut rng: Rng) -> Result<Self> {
        let (dir, (stop, stopped), server) =
            (tempfile::tempdir()?, mpsc::channel(), TcpListener::bind("127.0.0.1:0")?);
        let (log, port) = (dir.path().join("in/log"), server.local_addr()?.port());
        fs::create_dir(dir.path().join("in"))?;
        server.set_nonblocking(true)?;
        let feeder = std::thread::spawn(move || {
            let (mut counts, mut step, mut client) = (Counts::new(), 0, None::<TcpStream>);
            while stopped.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
                step += 1;
                let mut words: Vec<_> = (0..20).map(|_| format!("w{}", rng.u32(..500))).collect();
                words.push(format!("only{step}"));
                words.iter().for_each(|word| *counts.entry(word.clone()).or_default() += 1);
                let text = if example == Example::Events {
                    words.iter().map(|key| event(step, key)).collect()
                } else {
                    words.join(" ") + "\n"
                };
                if example == Example::Network {
                    client = server
                        .accept()
                        .ok()
                        .map(|(client, _)| client)
                        .or(client)
                        .filter(|mut client| client.write_all(text.as_bytes()).is_ok());
                    continue;
                }
                // In two writes, so that a look can fall in the middle of a line.
                let (mut file, halves) = (
                    File::options().create(true).append(true).open(&log)?,
                    text.split_at(rng.usize(..text.len())),
                );
                [halves.0, halves.1].iter().try_for_each(|half| file.write_all(half.as_bytes()))?;
                if rng.u32(..100) == 0 {
                    fs::rename(&log, log.with_extension(format!("{step:08}")))?;
                }
            }
            if example == Example::Events {
                fs::write(log.with_extension("last"), event(step + 1000, "closes every window"))?;
            }
            Ok(counts)
        });
        Ok(Self { example, dir, port, stop, feeder })
    }

    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.dir)
            .env("RUST_LOG", std::env::var("RUST_LOG").unwrap_or("error".into()));
        command.args(["--batch", "20ms", "--checkpoint", "checkpoint", "--out", "out/batch"]);
        match self.example {
            Example::Network => command.args(["127.0.0.1", &self.port.to_string()]),
            Example::Windowed => command.args(["in", "--window", "60ms", "--slide", "60ms"]),
            _ => command.arg("in"),
        };
        command
    }

    /// The saved batches, in order.
    pub(super) fn batches(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.dir.path().join("out")).into_iter().flatten().flatten();
        let mut batches: Vec<_> = entries
            .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
            .map(|entry| entry.path())
            .collect();
        batches.sort();
        Ok(batches)
    }

    /// Lets the example finish, and compares its output with what it was fed.
    pub(super) fn check(mut self, program: &Path) -> Result<String> {
        self.stop.send(())?;
        let idle = std::thread::spawn(|| Ok(Counts::new()));
        let fed = std::mem::replace(&mut self.feeder, idle)
            .join()
            .map_err(|_| "the feeder panicked")??;
        // Each drain closes a batch, and a window may need three to slide.
        for _ in (0..4).filter(|_| self.example != Example::Network) {
            self.command(program).arg("--drain").run()?;
        }
        let (mut saved, batches) = (Counts::new(), self.batches()?);
        for batch in &batches {
            for part in fs::read_dir(batch)? {
                for line in fs::read_to_string(part?.path())?.lines() {
                    let [.., word, count] = line.split('\t').collect::<Vec<_>>()[..] else {
                        return Err(format!("a torn line: {line:?}").into());
                    };
                    let (total, count) =
                        (saved.entry(word.to_owned()).or_default(), count.parse()?);
                    match self.example {
                        Example::Stateful if count <= *total => {
                            return Err(
                                format!("{word} was saved twice, in {}", batch.display()).into()
                            );
                        }
                        Example::Stateful => *total = count,
                        _ => *total += count,
                    }
                }
            }
        }
        // A socket cannot be read again, so what a kill finds not yet logged is lost.
        let may_lose = self.example == Example::Network && !saved.is_empty();
        let is_wrong = |word: &&String| {
            saved.get(*word) != fed.get(*word) && !(may_lose && saved.get(*word) < fed.get(*word))
        };
        if let Some(word) = fed.keys().chain(saved.keys()).find(is_wrong) {
            let (name, kept) = (self.example.name(), self.dir.keep());
            return Err(format!(
                "{name}: {word} was fed {:?} times and saved {:?} times; see {}",
                fed.get(word),
                saved.get(word),
                kept.display()
            )
            .into());
        }
        let verdict = if may_lose { "none twice" } else { "each once" };
        Ok(format!(
            "{} records in {} batches, {verdict}",
            saved.values().sum::<u64>(),
            batches.len()
        ))
    }
}
