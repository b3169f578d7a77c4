//! Builds the programs and the inputs, each when it is first needed, under `target/bench`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use super::figures::Runs;
use crate::error::Result;
use crate::kafka::jars;
use crate::process::{Run, cargo, root, target_dir};

/// How often a Rust program runs. A JVM warms up and then runs three times, or once if a run takes long.
const RUNS: usize = 7;

/// How often microbeat runs against itself, where a few percent matter.
pub(super) const CLOSE_RUNS: usize = 31;

const BUILD_PROGRAM: [&str; 7] =
    ["build", "--quiet", "--release", "--package", "xtask-bench", "--bin", "bench"];

pub(super) struct Lab {
    pub(super) dir: PathBuf,
    /// microbeat's side, as it was last built.
    pub(super) program: PathBuf,
}

#[derive(Clone, Copy)]
pub(super) struct Corpus {
    pub(super) name: &'static str,
    pub(super) words: f64,
}

pub(super) const ZIPF: Corpus = Corpus { name: "zipf", words: 44e6 };
pub(super) const WIDE: Corpus = Corpus { name: "wide", words: 34e6 };

/// Runs the commands in turn, `RUNS` times over, so that a noisy spell strikes all alike.
pub(super) fn side_by_side<const N: usize>(commands: [Command; N]) -> Result<[Runs; N]> {
    in_turn(RUNS, commands)
}

pub(super) fn in_turn<const N: usize>(
    times: usize,
    mut commands: [Command; N],
) -> Result<[Runs; N]> {
    let mut runs: [Runs; N] = std::array::from_fn(|_| Runs::default());
    for _ in 0..times {
        for (command, runs) in commands.iter_mut().zip(&mut runs) {
            runs.append(Runs::parse(&command.read()?));
        }
    }
    Ok(runs)
}

pub(super) fn repeated(command: Command) -> Result<Runs> {
    let [runs] = side_by_side([command])?;
    Ok(runs)
}

pub(super) fn once(mut command: Command) -> Result<Runs> {
    Ok(Runs::parse(&command.read()?))
}

impl Lab {
    pub(super) fn new() -> Result<Self> {
        let dir = target_dir()?.join("bench");
        fs::create_dir_all(&dir)?;
        Ok(Self { program: target_dir()?.join("release/bench"), dir })
    }

    /// Builds the program without librdkafka, which would add to its memory.
    pub(super) fn build(&self) -> Result {
        cargo(BUILD_PROGRAM).run()
    }

    /// Builds the program with its Kafka modes.
    pub(super) fn build_with_kafka(&self) -> Result {
        cargo(BUILD_PROGRAM).args(["--features", "kafka"]).run()
    }

    pub(super) fn ours(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args);
        command
    }

    /// The path of something that `make` fills in the first time.
    pub(super) fn cached(&self, name: &str, make: impl FnOnce(&Path) -> Result) -> Result<String> {
        let path = self.dir.join(name);
        if !path.exists() {
            let partial = self.dir.join(format!("{name}.partial"));
            make(&partial)?;
            fs::rename(partial, &path)?;
        }
        Ok(path.display().to_string())
    }

    pub(super) fn corpus(&self, corpus: Corpus) -> Result<String> {
        self.cached(corpus.name, |path| {
            Command::new("python3")
                .arg(root().join("xtask/peers/corpus.py"))
                .arg(corpus.name)
                .arg(path)
                .run()
        })
    }

    /// The corpus as two files for each batch.
    pub(super) fn parts(&self, corpus: Corpus, batches: usize) -> Result<String> {
        let whole = self.corpus(corpus)?;
        self.cached(&format!("{}-{batches}", corpus.name), |dir| {
            self.script(&["split", &whole, &batches.to_string()]).arg(dir).run()
        })
    }

    /// 3.2 M requests as JSON Lines, in 16 batches.
    pub(super) fn requests(&self) -> Result<String> {
        self.cached("requests", |dir| {
            fs::create_dir_all(dir)?;
            let mut rng = fastrand::Rng::with_seed(1);
            for part in 0..32 {
                let mut file = BufWriter::new(File::create(dir.join(format!("p{part:03}")))?);
                for _ in 0..100_000 {
                    writeln!(file, "{}", random_request(&mut rng))?;
                }
                file.flush()?;
            }
            Ok(())
        })
    }

    /// The digest that the single-threaded reference gives on the line that starts with `kind`.
    pub(super) fn answer(&self, parts: &str, kind: &str) -> Result<String> {
        let name = format!("{}.answers", parts.rsplit('/').next().unwrap_or(parts));
        let file = self.cached(&name, |path| {
            let answers = self.rust("reference", parts)?.read()?;
            Ok(fs::write(path, answers)?)
        })?;
        let answers = fs::read_to_string(file)?;
        let answer = answers.lines().find(|line| line.starts_with(kind));
        Ok(answer.ok_or("the reference has no such answer")?.to_owned())
    }

    pub(super) fn rust(&self, mode: &str, parts: &str) -> Result<Command> {
        self.script(&["build-rust", "mimalloc"]).env("CARGO_TERM_QUIET", "true").run()?;
        Ok(self.script(&["rust", "mimalloc", mode, parts]))
    }

    pub(super) fn ceiling(&self, corpus: Corpus) -> Result<Command> {
        self.script(&["build-limit"]).env("CARGO_TERM_QUIET", "true").run()?;
        let mut command = Command::new(self.dir.join("target/release/limit"));
        command.args([&self.corpus(corpus)?, "16"]);
        Ok(command)
    }

    /// `engine` is `spark`, `flink` or `streams`.
    pub(super) fn jvm(&self, engine: &str, args: &[&str]) -> Result<Command> {
        let paths = self.jar_folders(engine)?;
        let classes = self.dir.join(engine);
        let peers = root().join("xtask/peers");
        let sources_changed =
            last_change(&peers.join(engine)).max(last_change(&peers.join("clicks")));
        if last_change(&classes) < sources_changed {
            let _ = fs::remove_dir_all(classes);
            self.script(&[&format!("build-{engine}")]).envs(paths.clone()).run()?;
        }
        let mut command = self.script(&[&[engine], args].concat());
        command.envs(paths);
        Ok(command)
    }

    /// Fetches one engine's jars, and returns their folders under the names that `run.sh` reads.
    fn jar_folders(&self, engine: &str) -> Result<Vec<(&'static str, PathBuf)>> {
        match engine {
            "spark" => Ok(vec![
                ("SPARK_JARS", self.python_package("pyspark", "4.3.0")?.join("pyspark/jars")),
                ("SPARK_KAFKA_JARS", jars("spark")?),
            ]),
            "flink" => {
                let package = self.python_package("apache-flink-libraries", "2.3.0")?;
                Ok(vec![
                    ("FLINK_JARS", package.join("pyflink/lib")),
                    ("FLINK_KAFKA_JARS", jars("flink")?),
                    ("JACKSON_JARS", jars("jackson")?),
                ])
            }
            "streams" => {
                Ok(vec![("STREAMS_JARS", jars("streams")?), ("JACKSON_JARS", jars("jackson")?)])
            }
            _ => Err(format!("there is no engine {engine:?}").into()),
        }
    }

    fn python_package(&self, name: &str, version: &str) -> Result<PathBuf> {
        let dir = self.cached(&format!("{name}-{version}"), |dir| {
            Command::new("python3")
                .args(["-m", "pip", "install", "--quiet", "--no-deps"])
                .arg(format!("{name}=={version}"))
                .arg("--target")
                .arg(dir)
                .run()
        })?;
        Ok(dir.into())
    }

    fn script(&self, args: &[&str]) -> Command {
        let mut command = Command::new("bash");
        command.arg(root().join("xtask/peers/run.sh")).args(args).env("OUT", &self.dir);
        command
    }
}

fn random_request(rng: &mut fastrand::Rng) -> serde_json::Value {
    const STATUSES: [u16; 7] = [200, 200, 200, 304, 404, 500, 503];
    let path = format!("/items/{}", rng.u32(..50_000));
    let status = STATUSES[rng.usize(..STATUSES.len())];
    let bytes = rng.u32(..20_000);
    serde_json::json!({
        "method": "GET", "path": path, "status": status, "bytes": bytes, "agent": "curl/8.5.0"
    })
}

/// When a file in `dir` last changed, if it has any.
fn last_change(dir: &Path) -> Option<SystemTime> {
    let files = fs::read_dir(dir).ok()?.flatten();
    files.filter_map(|file| file.metadata().ok()?.modified().ok()).max()
}
