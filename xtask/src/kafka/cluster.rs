//! Apache Kafka on loopback. Each node has a folder that is named by its number, from 1.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::jars::jars;
use crate::error::Result;
use crate::process::{Run, Running, free_ports, peers, wait_for};

const PROPERTIES_TEMPLATE: &str = include_str!("../../kafka/server.properties");
const TEST_PROPERTIES: &str = include_str!("../../kafka/test.properties");
const CLUSTER_ID: &str = "bWljcm9iZWF0LXRlc3RzMQ";

pub(crate) struct Cluster {
    /// These are dropped before `dir`, so the brokers are dead when their files are removed.
    nodes: Vec<Running>,
    dir: tempfile::TempDir,
    java_options: &'static [&'static str],
    jars: PathBuf,
    plain_ports: Vec<u16>,
    secure_ports: Vec<u16>,
}

impl Cluster {
    /// One broker that is set up for speed.
    pub(crate) fn single() -> Result<Self> {
        Self::start(1, "", &["-Xmx1g"])
    }

    /// Three brokers with replication, racks and access control, which start and fail over quickly.
    pub(super) fn for_tests() -> Result<Self> {
        Self::start(3, TEST_PROPERTIES, &["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
    }

    fn start(
        count: usize,
        more_properties: &str,
        java_options: &'static [&'static str],
    ) -> Result<Self> {
        let mut plain_ports = free_ports(3 * count);
        let controller_ports = plain_ports.split_off(2 * count);
        let secure_ports = plain_ports.split_off(count);
        let dir = tempfile::tempdir()?;
        make_certificate(dir.path())?;
        let jars = jars("broker")?;
        let mut cluster =
            Self { nodes: Vec::new(), dir, java_options, jars, plain_ports, secure_ports };

        let voters =
            (1..).zip(&controller_ports).map(|(id, port)| format!("{id}@127.0.0.1:{port}"));
        let voters = Vec::from_iter(voters).join(",");
        for (index, controller_port) in controller_ports.iter().enumerate() {
            let properties = format!("{PROPERTIES_TEMPLATE}\n{more_properties}")
                .replace("{id}", &(index + 1).to_string())
                .replace("{replicas}", &count.to_string())
                .replace("{majority}", &(count / 2 + 1).to_string())
                .replace("{voters}", &voters)
                .replace("{plain}", &cluster.plain_ports[index].to_string())
                .replace("{secure}", &cluster.secure_ports[index].to_string())
                .replace("{controller}", &controller_port.to_string());
            fs::create_dir(cluster.dir_of(index))?;
            fs::write(cluster.dir_of(index).join("server.properties"), properties)?;
        }
        match cluster.first_launch() {
            Ok(()) => Ok(cluster),
            Err(error) => {
                let log = fs::read_to_string(cluster.dir_of(0).join("log")).unwrap_or_default();
                Err(format!("{error}\n{log}").into())
            }
        }
    }

    pub(crate) fn address(&self) -> String {
        peers(&self.plain_ports)
    }

    pub(super) fn secure_address(&self) -> String {
        peers(&self.secure_ports)
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Starts the nodes that have died, except those whose folders have a file named `down`.
    pub(super) fn revive(&mut self) -> Result {
        for index in 0..self.nodes.len() {
            if self.nodes[index].check_alive().is_err() && !self.dir_of(index).join("down").exists()
            {
                self.nodes[index] = self.launch(index)?;
            }
        }
        Ok(())
    }

    fn dir_of(&self, index: usize) -> PathBuf {
        self.dir().join((index + 1).to_string())
    }

    /// Formats the storage, launches the nodes, and waits until they listen.
    fn first_launch(&mut self) -> Result {
        for index in 0..self.plain_ports.len() {
            self.java(index, "kafka.tools.StorageTool")?
                .args(["format", "--cluster-id", CLUSTER_ID, "--config", "server.properties"])
                .run()?;
            self.nodes.push(self.launch(index)?);
        }
        for (node, &port) in self.nodes.iter_mut().zip(&self.plain_ports) {
            wait_for("a broker", || {
                node.check_alive()?;
                Ok(TcpStream::connect(("127.0.0.1", port)).is_ok())
            })?;
        }
        Ok(())
    }

    fn launch(&self, index: usize) -> Result<Running> {
        let process = self.java(index, "kafka.Kafka")?.arg("server.properties").start()?;
        let partial = self.dir_of(index).join("pid.partial");
        fs::write(&partial, process.child.id().to_string())?;
        fs::rename(&partial, partial.with_extension(""))?;
        Ok(process)
    }

    fn java(&self, index: usize, main_class: &str) -> Result<Command> {
        let dir = self.dir_of(index);
        let log = File::options().create(true).append(true).open(dir.join("log"))?;
        let mut java = Command::new("java");
        java.args(self.java_options).arg("-cp").arg(self.jars.join("*")).arg(main_class);
        java.current_dir(dir).stdout(log.try_clone()?).stderr(log);
        Ok(java)
    }
}

/// Makes the brokers' key store, and `broker.pem` for clients to trust.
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
