//! One Apache Kafka node on loopback.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::error::Result;
use crate::process::{Run, Running, cargo, free_ports, root, target_dir, wait_for};

const PROPERTIES_TEMPLATE: &str = include_str!("../kafka/server.properties");
const CLUSTER_ID: &str = "bWljcm9iZWF0LXRlc3RzMQ";

/// Fetches the jars of one profile of `kafka/pom.xml`, unless they are there.
pub(crate) fn jars(profile: &str) -> Result<PathBuf> {
    let dir = target_dir()?.join("jars").join(profile);
    if dir.exists() {
        return Ok(dir);
    }
    // A download that is interrupted must not look complete.
    let partial = dir.with_extension("partial");
    Command::new("mvn")
        .args(["--quiet", "--batch-mode", "dependency:copy-dependencies"])
        .args(["-DincludeScope=runtime", "-P", profile])
        .arg("--file")
        .arg(root().join("xtask/kafka/pom.xml"))
        .arg(format!("-DoutputDirectory={}", partial.display()))
        .stdout(std::io::stderr())
        .run()?;
    fs::rename(partial, &dir)?;
    Ok(dir)
}

pub(crate) struct Broker {
    /// This is dropped before `dir`, so the broker is dead when its files are removed.
    process: Running,
    dir: tempfile::TempDir,
    plain_port: u16,
    secure_port: u16,
}

impl Broker {
    pub(crate) fn start() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let ports = free_ports(3);
        let [plain_port, secure_port, controller_port] = ports[..] else {
            unreachable!("three ports were asked for")
        };
        let properties = PROPERTIES_TEMPLATE
            .replace("{plain}", &plain_port.to_string())
            .replace("{secure}", &secure_port.to_string())
            .replace("{controller}", &controller_port.to_string())
            .replace("{dir}", &dir.path().display().to_string());
        fs::write(dir.path().join("server.properties"), properties)?;
        make_certificate(dir.path())?;
        match first_launch(dir.path(), plain_port) {
            Ok(process) => Ok(Self { process, dir, plain_port, secure_port }),
            Err(error) => {
                let log = fs::read_to_string(dir.path().join("log")).unwrap_or_default();
                Err(format!("{error}\n{log}").into())
            }
        }
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.plain_port)
    }
}

/// Makes the broker's key store, and `broker.pem` for clients to trust.
fn make_certificate(dir: &Path) -> Result {
    let keytool = |args: &str| {
        Command::new("keytool")
            .args(args.split(' '))
            .args(["-keystore", "broker.p12", "-storepass", "throwaway"])
            .current_dir(dir)
            .stderr(Stdio::null())
            .run()
    };
    keytool("-genkeypair -keyalg EC -dname CN=127.0.0.1 -ext san=ip:127.0.0.1")?;
    keytool("-exportcert -rfc -file broker.pem")
}

/// Formats the broker's storage, launches it, and waits until it listens on `port`.
fn first_launch(dir: &Path, port: u16) -> Result<Running> {
    java(dir, "kafka.tools.StorageTool")?
        .args(["format", "--cluster-id", CLUSTER_ID, "--config", "server.properties"])
        .run()?;
    let mut process = launch(dir)?;
    wait_for("the broker", || {
        process.check_alive()?;
        Ok(TcpStream::connect(("127.0.0.1", port)).is_ok())
    })?;
    Ok(process)
}

fn launch(dir: &Path) -> Result<Running> {
    let process = java(dir, "kafka.Kafka")?.arg("server.properties").start()?;
    fs::write(dir.join("pid"), process.child.id().to_string())?;
    Ok(process)
}

fn java(dir: &Path, main_class: &str) -> Result<Command> {
    let log = File::options().create(true).append(true).open(dir.join("log"))?;
    let mut java = Command::new("java");
    java.args(["-Xmx1g", "-cp"]).arg(jars("broker")?.join("*")).arg(main_class);
    java.current_dir(dir).stdout(log.try_clone()?).stderr(log);
    Ok(java)
}

/// Runs every test program that is named `kafka`, one test at a time.
pub(crate) fn test(filter: &[&str]) -> Result {
    let cargo_test = ["test", "--workspace", "--all-features", "--test", "kafka"];
    cargo(cargo_test).arg("--no-run").run()?;
    let mut broker = Broker::start()?;
    let mut tests = cargo(cargo_test)
        .args(["--no-fail-fast", "--", "--test-threads=1"])
        .args(filter)
        .env("KAFKA_DIR", broker.dir.path())
        .env("KAFKA_PLAIN", broker.address())
        .env("KAFKA_SECURE", format!("127.0.0.1:{}", broker.secure_port))
        .start()?;
    // A test restarts the broker by killing the process in the file `pid`.
    while tests.check_alive().is_ok() {
        if broker.process.check_alive().is_err() {
            broker.process = launch(broker.dir.path())?;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    tests.finish()
}
