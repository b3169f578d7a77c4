//! The Kafka tests, and the servers that they need.

mod cluster;
mod jars;

use std::fs::File;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub(crate) use self::cluster::Cluster;
pub(crate) use self::jars::jars;
use crate::error::Result;
use crate::process::{Run, Running, cargo, free_ports, wait_for};

const CARGO_TEST: [&str; 5] = ["test", "--workspace", "--all-features", "--test", "kafka"];
const REGISTRY: &str = "apicurio-registry-app-2.3.1.Final";

/// Fetches and builds all that is needed, and then tests in a network that has only loopback. The
/// registry would otherwise report its errors to its makers.
pub(crate) fn test(filter: &[&str]) -> Result {
    cargo(CARGO_TEST).arg("--no-run").run()?;
    for profile in ["broker", "avro", "registry"] {
        jars(profile)?;
    }
    Command::new("unshare")
        .args(["--map-root-user", "--net", "--"])
        .arg(std::env::current_exe()?)
        .arg("kafka-test-offline")
        .args(filter)
        .run()
}

/// Runs every test program that is named `kafka`, one test at a time.
pub(crate) fn test_offline(filter: &[&str]) -> Result {
    Command::new("ip").args(["link", "set", "lo", "up"]).run()?;
    let mut cluster = Cluster::for_tests()?;
    let registry_port = free_ports(1)[0];
    let _registry = start_registry(cluster.dir(), registry_port)?;
    let mut tests = cargo(CARGO_TEST)
        .args(["--offline", "--no-fail-fast", "--", "--test-threads=1"])
        .args(filter)
        .env("KAFKA_DIR", cluster.dir())
        .env("KAFKA_PLAIN", cluster.address())
        .env("KAFKA_SECURE", cluster.secure_address())
        .env("KAFKA_JARS", jars("broker")?)
        .env("AVRO_JARS", jars("avro")?)
        .env("REGISTRY", format!("127.0.0.1:{registry_port}"))
        .start()?;
    // A test restarts a broker by killing the process in its file `pid`.
    while tests.check_alive().is_ok() {
        cluster.revive()?;
        std::thread::sleep(Duration::from_millis(100));
    }
    tests.finish()
}

/// Apicurio's schema registry, which keeps its schemas in memory.
fn start_registry(dir: &Path, port: u16) -> Result<Running> {
    let archive = jars("registry")?.join(format!("{REGISTRY}-all.tar.gz"));
    Command::new("tar").args(["--no-same-owner", "-xzf"]).arg(archive).current_dir(dir).run()?;
    let log = File::create(dir.join("registry.log"))?;
    let mut registry = Command::new("java")
        .args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"])
        .arg(format!("-Dquarkus.http.port={port}"))
        .args(["-jar", &format!("{REGISTRY}-runner.jar")])
        .current_dir(dir)
        .stdout(log.try_clone()?)
        .stderr(log)
        .start()?;
    wait_for("the schema registry", || {
        registry.check_alive()?;
        Ok(TcpStream::connect(("127.0.0.1", port)).is_ok())
    })?;
    Ok(registry)
}
