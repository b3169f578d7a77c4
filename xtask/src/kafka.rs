//! One Apache Kafka node on loopback.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::Result;
use crate::process::{Run, Running, cargo, free_ports, root, target_dir, wait_for};

/// Fetches the jars of one profile of `kafka/pom.xml`, unless they are there.
pub(crate) fn jars(profile: &str) -> Result<PathBuf> {
    let dir = target_dir()?.join("jars").join(profile);
    if !dir.exists() {
        let partial = dir.with_extension("partial");
        let mut maven = Command::new("mvn");
        maven.args([
            "--quiet",
            "--batch-mode",
            "dependency:copy-dependencies",
            "-DincludeScope=runtime",
            "-P",
            profile,
            "--file",
        ]);
        maven
            .arg(root().join("xtask/kafka/pom.xml"))
            .arg(format!("-DoutputDirectory={}", partial.display()))
            .stdout(std::io::stderr())
            .run()?;
        fs::rename(partial, &dir)?;
    }
    Ok(dir)
}

pub(crate) struct Broker {
    process: Running,
    dir: tempfile::TempDir,
    ports: Vec<u16>,
}

fn java(dir: &Path, args: &[&str]) -> Result<Command> {
    let (mut java, log) =
        (Command::new("java"), File::options().create(true).append(true).open(dir.join("log"))?);
    java.args(["-Xmx1g", "-cp"])
        .arg(jars("broker")?.join("*"))
        .args(args)
        .current_dir(dir)
        .stdout(log.try_clone()?)
        .stderr(log);
    Ok(java)
}

fn launch(dir: &Path) -> Result<Running> {
    let process = java(dir, &["kafka.Kafka", "server.properties"])?.start()?;
    fs::write(dir.join("pid"), process.child.id().to_string())?;
    Ok(process)
}

impl Broker {
    pub(crate) fn start() -> Result<Self> {
        let (dir, ports) = (tempfile::tempdir()?, free_ports(3));
        let values = ports.iter().map(u16::to_string).chain([dir.path().display().to_string()]);
        let template = include_str!("../kafka/server.properties").to_owned();
        let properties = ["{plain}", "{secure}", "{controller}", "{dir}"]
            .into_iter()
            .zip(values)
            .fold(template, |text, (name, value)| text.replace(name, &value));
        fs::write(dir.path().join("server.properties"), properties)?;
        for step in [
            "-genkeypair -keyalg EC -dname CN=127.0.0.1 -ext san=ip:127.0.0.1",
            "-exportcert -rfc -file broker.pem",
        ] {
            let store = ["-keystore", "broker.p12", "-storepass", "throwaway"];
            Command::new("keytool")
                .args(step.split(' '))
                .args(store)
                .current_dir(&dir)
                .stderr(Stdio::null())
                .run()?;
        }
        let format = [
            "kafka.tools.StorageTool",
            "format",
            "--cluster-id",
            "bWljcm9iZWF0LXRlc3RzMQ",
            "--config",
            "server.properties",
        ];
        let with_log = |error| {
            format!("{error}\n{}", fs::read_to_string(dir.path().join("log")).unwrap_or_default())
        };
        java(dir.path(), &format)?.run().map_err(with_log)?;
        let mut process = launch(dir.path())?;
        wait_for("the broker", || {
            process.check_alive().map(|()| TcpStream::connect(("127.0.0.1", ports[0])).is_ok())
        })
        .map_err(with_log)?;
        Ok(Self { process, dir, ports })
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }
}

/// A test restarts the broker by killing the process in the file `pid`.
pub(crate) fn test(filter: &[&str]) -> Result {
    let mut tests = cargo(["test", "--workspace", "--all-features", "--test", "kafka"]);
    cargo(tests.get_args()).arg("--no-run").run()?;
    let mut broker = Broker::start()?;
    tests.args(["--", "--test-threads=1"]).args(filter).env("KAFKA_DIR", broker.dir.path());
    let mut tests = tests
        .env("KAFKA_PLAIN", broker.address())
        .env("KAFKA_SECURE", format!("127.0.0.1:{}", broker.ports[1]))
        .start()?;
    while tests.check_alive().is_ok() {
        if broker.process.check_alive().is_err() {
            broker.process = launch(broker.dir.path())?;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    tests.finish()
}
