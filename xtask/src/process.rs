//! Runs other programs.

use std::ffi::OsStr;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::error::Result;

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub(crate) fn metadata() -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&cargo(["metadata", "--no-deps", "--format-version", "1"]).read()?)?)
}

pub(crate) fn target_dir() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().ok_or("cargo names no target directory")?.into())
}

pub(crate) fn cargo(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // What `cargo run` set for xtask itself would make build scripts run again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command.current_dir(root()).args(args);
    command
}

pub(crate) trait Run {
    fn start(&mut self) -> Result<Running>;

    fn run(&mut self) -> Result {
        self.start()?.finish()
    }

    /// Runs it, and returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn start(&mut self) -> Result<Running> {
        let name = format!("{:?}", self.get_program());
        let child = self.spawn().map_err(|error| format!("cannot run {name}: {error}"))?;
        Ok(Running { child, name })
    }

    fn read(&mut self) -> Result<String> {
        let mut running = self.stdout(Stdio::piped()).start()?;
        let stdout = running.child.stdout.take().expect("standard output is piped");
        let text = std::io::read_to_string(stdout)?;
        running.finish()?;
        Ok(text)
    }
}

/// A child process, which is killed when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    name: String,
}

impl Running {
    pub(crate) fn finish(mut self) -> Result {
        let status = self.child.wait()?;
        if status.success() {
            Ok(())
        } else {
            Err(format!("{} ended with {status}", self.name).into())
        }
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result {
        Ok(rustix::process::kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub(crate) fn check_alive(&mut self) -> Result {
        match self.child.try_wait()? {
            Some(status) => Err(format!("{} ended by itself with {status}", self.name).into()),
            None => Ok(()),
        }
    }

    /// Returns once the process is gone.
    pub(crate) fn kill(&mut self) -> Result {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// Free ports below the range that the system hands out, so that none is taken before it is bound.
pub(crate) fn free_ports(count: usize) -> Vec<u16> {
    (fastrand::u16(10_000..30_000)..)
        .filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .take(count)
        .collect()
}

pub(crate) fn peers(ports: &[u16]) -> String {
    ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}

pub(crate) fn fresh_secret() -> String {
    let random = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    format!("{:x}{:x}", random(), random())
}

pub(crate) fn wait_for(what: &str, mut has_happened: impl FnMut() -> Result<bool>) -> Result {
    let began = Instant::now();
    while !has_happened()? {
        if began.elapsed() > Duration::from_secs(60) {
            return Err(format!("waited a minute for {what}").into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
