//! Feeds an example without pause, and counts what it was fed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use fastrand::Rng;

use super::example::Example;
use super::logs::Logs;
use crate::error::Result;

const STEP: Duration = Duration::from_millis(2);

/// How often each word occurs.
pub(super) type Counts = BTreeMap<String, u64>;

pub(super) struct Feeder {
    /// Where the example that reads a socket connects.
    pub(super) port: u16,
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<Result<Counts>>>,
}

impl Feeder {
    /// The examples that read files are fed through rotating logs in `dir`.
    pub(super) fn start(example: Example, dir: &Path, rng: Rng) -> Result<Self> {
        fs::create_dir(dir)?;
        let server = TcpListener::bind("127.0.0.1:0")?;
        server.set_nonblocking(true)?;
        let port = server.local_addr()?.port();
        let feed = Feed {
            example,
            rng,
            step: 0,
            log: dir.join("log"),
            logs: Logs::new(dir),
            server,
            client: None,
        };
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || feed.run(&stopped));
        Ok(Self { port, stop, thread: Some(thread) })
    }

    /// Returns all that was fed.
    pub(super) fn stop(&mut self) -> Result<Counts> {
        let thread = self.thread.take().ok_or("the feeder was stopped before")?;
        // If the feeder has failed, the join tells why.
        let _ = self.stop.send(());
        thread.join().map_err(|_| "the feeder panicked")?
    }
}

/// What the feeder's thread owns.
struct Feed {
    example: Example,
    rng: Rng,
    step: u64,
    /// Events go to one log, since a silent one would hold the watermark.
    log: PathBuf,
    logs: Logs,
    server: TcpListener,
    client: Option<TcpStream>,
}

impl Feed {
    fn run(mut self, stopped: &mpsc::Receiver<()>) -> Result<Counts> {
        let mut counts = Counts::new();
        while stopped.recv_timeout(STEP) == Err(RecvTimeoutError::Timeout) {
            self.step += 1;
            let mut words: Vec<_> = (0..20).map(|_| format!("w{}", self.rng.u32(..500))).collect();
            words.push(format!("only{}", self.step));
            self.feed(&words)?;
            for word in words {
                *counts.entry(word).or_default() += 1;
            }
        }
        if self.example == Example::Events {
            let last = event(self.step + 1000, "closes every window");
            // The watermark waits for each file.
            for entry in fs::read_dir(self.log.parent().expect("the log is in a folder"))? {
                File::options().append(true).open(entry?.path())?.write_all(last.as_bytes())?;
            }
        }
        Ok(counts)
    }

    fn feed(&mut self, words: &[String]) -> Result {
        let text = if self.example == Example::Events {
            words.iter().map(|key| event(self.step, key)).collect()
        } else {
            words.join(" ") + "\n"
        };
        if self.example == Example::Network {
            self.send(&text);
            return Ok(());
        }
        self.append_to_log(&text)
    }

    /// Sends to the latest client, if there is one that is still alive.
    fn send(&mut self, text: &str) {
        if let Ok((client, _)) = self.server.accept() {
            self.client = Some(client);
        }
        if let Some(client) = &mut self.client
            && client.write_all(text.as_bytes()).is_err()
        {
            self.client = None;
        }
    }

    fn append_to_log(&mut self, text: &str) -> Result {
        let is_event = self.example == Example::Events;
        let log = if is_event { self.log.clone() } else { self.logs.current() };
        let mut file = File::options().create(true).append(true).open(log)?;
        // Two writes let the example find the file ending in the middle of a line.
        let (head, tail) = text.split_at(self.rng.usize(..text.len()));
        file.write_all(head.as_bytes())?;
        file.write_all(tail.as_bytes())?;
        if self.rng.u32(..100) > 0 {
            Ok(())
        } else if is_event {
            Ok(fs::rename(&self.log, self.log.with_extension(format!("{:08}", self.step)))?)
        } else {
            self.logs.rotate(&mut self.rng)
        }
    }
}

/// A line of JSON for an event so many seconds into 2020.
fn event(second: u64, key: &str) -> String {
    format!(
        "{{\"time\":\"2020-01-{:02}T{:02}:{:02}:{:02}Z\",\"key\":\"{key}\"}}\n",
        1 + second / 86_400,
        second / 3600 % 24,
        second / 60 % 60,
        second % 60
    )
}
